//! Telling a fabric of several planes from one that has fallen apart.

use serde_json::Value;

use super::dumps::{Dump, Folder};
use super::{fields, json};

/// The exit status of a check, and each plane's pairs and unreachable pairs. Our own format must
/// give the same.
fn verdict(dump: &Dump) -> (i32, Value) {
    let folder = Folder::with(dump);
    folder.write("toml", folder.text("info f --toml"));
    let [direct, converted] = ["check f", "check toml"].map(|line| {
        let (status, report) = folder.json(line);
        let planes = report["planes"].as_array().unwrap().iter();
        (
            status,
            planes
                .map(|plane| fields(plane, "pairs unreachable_pairs"))
                .collect(),
        )
    });
    assert_eq!(converted, direct);
    direct
}

/// A second tree for the four machines of `Dump::tree(2, _, 2)`, under `b-top`.
fn add_rail(dump: &mut Dump) {
    for switch in ["b1", "b2", "b-top"] {
        dump.add("Switch", switch);
    }
    for host in 1..=4_usize {
        dump.attach(
            "Ca",
            &format!("n{host} mlx5_1"),
            &format!("b{}", host.div_ceil(2)),
        );
    }
    ["b1", "b2"]
        .iter()
        .for_each(|leaf| dump.join(leaf, "b-top"));
}

/// Gives the nodes from `first` on the LIDs of those before, as another subnet manager would.
fn number_anew(dump: &mut Dump, first: usize) {
    for (node, number) in dump.nodes[first..].iter_mut().zip(1..) {
        node.lid = 4 * number;
    }
}

#[test]
fn planes_are_checked_and_simulated_one_by_one() {
    let mut dump = Dump::tree(2, 1, 2);
    add_rail(&mut dump);
    let doubt = "may be one subnet that has come apart";
    assert!(Folder::with(&dump).text("check f").contains(doubt));
    number_anew(&mut dump, 7);
    let folder = Folder::with(&dump);
    assert_eq!(verdict(&dump), (0, json!([[12, 0], [12, 0]])));
    assert_eq!(folder.findings("check f --strict"), (0, vec![]));
    assert!(!folder.text("check f").contains(doubt));
    assert_eq!(folder.json("info f").1["planes"], 2);
    let (status, outcome) = folder.json("sim f");
    assert_eq!((status, &outcome["messages_delivered"]), (0, &json!(800)));

    dump.cut("b2", "b-top");
    assert_eq!(verdict(&dump), (1, json!([[12, 0], [12, 8]])));
}

#[test]
fn names_that_were_never_set_do_not_make_one_machine() {
    for names in [
        ["HCA-1"; 4],
        ["HCA-1", "mlx5_0", "HCA-1", "mlx5_0"],
        ["ubuntu"; 4],
        ["ubuntu mlx5_0"; 4],
        [
            "ubuntu mlx5_0",
            "ubuntu mlx5_0",
            "ubuntu mlx5_1",
            "ubuntu mlx5_2",
        ],
    ] {
        let mut dump = Dump::tree(2, 0, 2);
        for (node, name) in dump.nodes[2..].iter_mut().zip(names) {
            node.name = name.into();
        }
        assert_eq!(verdict(&dump), (1, json!([[12, 8]])), "{names:?}");
    }
}

#[test]
fn a_leaf_or_a_rail_that_has_broken_off_is_no_plane() {
    let mut dump = Dump::tree(3, 1, 2);
    dump.attach("Ca", "n1 mlx5_1", "leaf3");
    dump.cut("leaf3", "spine1");
    assert_eq!(verdict(&dump), (1, json!([[42, 24]])));

    // Every machine has a port on every leaf.
    for (rails, counts) in [(2, [30, 18]), (4, [132, 54])] {
        let mut dump = Dump::tree(rails, 1, 0);
        for (rail, host) in (1..=rails).flat_map(|rail| (1..=3).map(move |host| (rail, host))) {
            dump.attach(
                "Ca",
                &format!("n{host} mlx5_{rail}"),
                &format!("leaf{rail}"),
            );
        }
        dump.cut("leaf1", "spine1");
        assert_eq!(verdict(&dump), (1, json!([counts])));
    }

    // A rail with a spine of its own has lost the core, and two others have not.
    let mut dump = Dump::tree(2, 1, 2);
    (1..=4).for_each(|host| dump.attach("Ca", &format!("n{host} mlx5_2"), "leaf1"));
    add_rail(&mut dump);
    assert_eq!(verdict(&dump), (1, json!([[132, 64]])));
}

#[test]
fn a_router_joins_subnets_but_not_the_pieces_of_one() {
    let mut dump = Dump::tree(2, 0, 2);
    dump.attach("Rt", "gateway", "leaf1");
    dump.join("leaf2", "gateway");
    assert_eq!(verdict(&dump), (1, json!([[12, 8]])));

    let mut dump = Dump::tree(2, 1, 2);
    add_rail(&mut dump);
    dump.nodes[10..]
        .iter_mut()
        .for_each(|node| node.name.insert(0, 'x'));
    dump.attach("Rt", "gateway", "spine1");
    dump.join("b-top", "gateway");
    number_anew(&mut dump, 7);
    assert_eq!(verdict(&dump), (0, json!([[12, 0], [12, 0]])));
}

#[test]
fn a_dead_switchs_table_stays_out_of_the_other_plane() {
    for name in ["b-spare", "spine1"] {
        let mut dump = Dump::tree(2, 1, 2);
        add_rail(&mut dump);
        dump.add("Switch", "b-spare");
        dump.join("b-top", "b-spare");
        number_anew(&mut dump, 7);
        dump.node("b-spare").name = name.into();
        // Our tables number all planes together, so each is routed as its subnet manager would.
        let tables = |nodes| {
            let folder = Folder::with(dump.part(nodes));
            folder.text("route f --lfts-out tables");
            folder.read("tables")
        };
        let (first, second) = (tables(0..7), tables(7..15));
        let (live, dead) = second.split_at(second.rfind("Unicast").unwrap());
        let folder = Folder::with(dump.part(0..14));
        folder.write("tables", [dead, &first, live].concat());
        let found = folder.findings("check f --lfts tables");
        assert_eq!(found, (0, vec![format!("missing-switch: {name}")]));
    }
}
