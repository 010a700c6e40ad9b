//! Pictures: what they hold, and that no box hides another.

use pioneer_fabric::{Drawing, End, Engine, Topology, TopologyBuilder};
use pioneer_protocol::PortId;

use crate::fabrics::{Sketch, builtin, report, routes};
use crate::files::clean;

fn routed(topology: &Topology, engine: Engine) -> Drawing<'_> {
    let report = report(topology, &routes(topology, engine, 8));
    let hops = report.cycle.iter().flat_map(|cycle| &cycle.hops);
    Drawing::new(topology)
        .loads(report.link_loads())
        .credit_loop(hops.map(|hop| hop.from.end))
}

/// Each box of an SVG as its centre and its size.
fn boxes(svg: &str) -> Vec<([f64; 2], [f64; 2])> {
    let parse = |line: &str| {
        let between = |open, close| {
            line.split_once(open)
                .unwrap()
                .1
                .split_once(close)
                .unwrap()
                .0
        };
        let (x, y) = between("translate(", ")").split_once(' ').unwrap();
        let mut size = [" width=\"", " height=\""].map(|key| between(key, "\"").parse().unwrap());
        if line.contains("rotate") {
            size.reverse();
        }
        ([x, y].map(|number| number.parse().unwrap()), size)
    };
    svg.lines()
        .filter(|line| line.contains("</title><rect"))
        .map(parse)
        .collect()
}

/// Switches whose cabling has no shape, with a name that needs escaping.
fn tangle() -> Topology {
    let mut builder = TopologyBuilder::new();
    let switches: Vec<_> = (0..41)
        .map(|n| builder.add_switch(format!("<\"{n}\"&>")))
        .collect();
    for (number, &switch) in switches.iter().enumerate() {
        for (port, far) in [(0, number + 1), (2, number * 7)] {
            let far = End::new(switches[far % 41], PortId(port + 1));
            builder
                .connect(End::new(switch, PortId(port)), far, None)
                .unwrap();
        }
    }
    builder.build()
}

#[test]
fn every_switch_has_a_box_of_its_own_in_any_shape() {
    let builtins = [
        "switch:4",
        "ring:2",
        "ring:17",
        "torus:4x3x3",
        "fattree:8x3",
    ]
    .map(builtin);
    for topology in builtins
        .into_iter()
        .chain([clean("lab.txt"), clean("towers.topo"), tangle()])
    {
        let svg = Drawing::new(&topology).svg().to_string();
        let boxes = boxes(&svg);
        assert_eq!(boxes.len(), topology.switches().len());
        assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
        for (number, (centre, size)) in boxes.iter().enumerate() {
            for (other, other_size) in &boxes[..number] {
                let is_apart = |axis: usize| {
                    2.0 * (centre[axis] - other[axis]).abs() >= size[axis] + other_size[axis]
                };
                assert!(is_apart(0) || is_apart(1), "{centre:?} overlaps {other:?}");
            }
        }
    }
}

#[test]
fn a_torus_reads_across_and_then_down() {
    let boxes = boxes(&Drawing::new(&builtin("torus:5x3")).svg().to_string());
    let in_reading_order = boxes.iter().map(|([x, y], _)| (*y, *x));
    assert!(in_reading_order.is_sorted(), "{boxes:?}");
}

#[test]
fn a_credit_loop_and_the_load_are_marked() {
    let ring = builtin("ring:5");
    let (looping, sound) = (routed(&ring, Engine::MinHop), routed(&ring, Engine::Auto));
    for (with, without) in [
        (looping.svg().to_string(), sound.svg().to_string()),
        (looping.graphviz().to_string(), sound.graphviz().to_string()),
    ] {
        assert_eq!(with.matches("on the credit loop").count(), 5);
        assert!(!without.contains("credit loop"));
        assert!(without.contains("s0 to s1: 1 cable, at most 3 paths on a link"));
    }
}

#[test]
fn a_large_tree_is_drawn_by_pods_unless_told_otherwise() {
    let tree = builtin("fattree:12x3");
    let pods = Drawing::new(&tree).svg().to_string();
    assert_eq!(boxes(&pods).len(), 12 + 12 + 1);
    assert_eq!(pods.matches("6 switches, 36 hosts").count(), 12);
    assert_eq!(
        boxes(&Drawing::new(&tree).every_switch(true).svg().to_string()).len(),
        180
    );
}

#[test]
fn names_are_escaped() {
    let tangle = tangle();
    assert!(
        Drawing::new(&tangle)
            .svg()
            .to_string()
            .contains(">&lt;\"7\"&amp;&gt;<")
    );
    assert!(
        Drawing::new(&tangle)
            .graphviz()
            .to_string()
            .contains(r#"label="<\"7\"&>""#)
    );
}

#[test]
fn leaves_with_no_hosts_are_in_the_bottom_row() {
    let whole = Sketch::of("fattree:4x3");
    let leaves: Vec<_> = (0..whole.hosts.len())
        .filter(|&switch| whole.hosts[switch] > 0)
        .collect();
    // One leaf, and then a whole pod.
    for empty in [1, 2] {
        let mut sketch = whole.clone();
        leaves[..empty]
            .iter()
            .for_each(|&leaf| sketch.hosts[leaf] = 0);
        let boxes = boxes(&Drawing::new(&sketch.build()).svg().to_string());
        let bottom = boxes.iter().map(|([_, y], _)| *y).fold(f64::MIN, f64::max);
        let lowest: Vec<_> = (0..boxes.len())
            .filter(|&switch| boxes[switch].0[1] == bottom)
            .collect();
        assert_eq!(lowest, leaves);
    }
}

/// The labels in a picture of a tree of 180 switches, whose names `name` gives by their numbers.
fn labels(every_switch: bool, name: impl Fn(usize) -> String) -> Vec<String> {
    let (tree, mut builder) = (builtin("fattree:12x3"), TopologyBuilder::new());
    for number in 0..tree.switches().len() {
        let switch = builder.add_switch(name(number));
        builder.set_guid(switch, 0xaa00_0000 + number as u64);
    }
    tree.adapters()
        .iter()
        .for_each(|host| _ = builder.add_adapter(host.name()));
    for [a, b] in tree.cables().iter().map(|cable| cable.ends()) {
        builder.connect(a, b, None).unwrap();
    }
    let dot = Drawing::new(&builder.build())
        .every_switch(every_switch)
        .graphviz()
        .to_string();
    let label = |line: &str| {
        Some(
            line.split_once(" [label=\"")?
                .1
                .split(['\\', '"'])
                .next()?
                .to_owned(),
        )
    };
    dot.lines().filter_map(label).collect()
}

#[test]
fn labels_differ_and_ranges_run_forwards() {
    let unnamed = labels(true, |_| "Quantum Mellanox Technologies".to_owned());
    assert_eq!(unnamed[..2], ["Quantum …000000", "Quantum …000001"]);
    let backwards = labels(false, |number| format!("sw{}", 180 - number));
    assert!(
        backwards.contains(&"sw1 … sw36".to_owned()),
        "{backwards:?}"
    );
}

#[test]
fn a_core_above_spines_that_overlap_is_not_taken_for_an_empty_leaf() {
    let cables =
        (0..6).flat_map(|leaf| [(leaf, 6 + leaf), (leaf, 6 + (leaf + 1) % 6), (6 + leaf, 12)]);
    let hosts = [[2; 6].as_slice(), &[0; 7]].concat();
    let boxes = boxes(
        &Drawing::new(&Sketch::new(&hosts, &cables.collect::<Vec<_>>()).build())
            .svg()
            .to_string(),
    );
    assert!(boxes[12].0[1] < boxes[6].0[1] && boxes[6].0[1] < boxes[0].0[1]);
}
