//! The checker's report, and forwarding tables.

use pioneer_fabric::failures::{Failures, PartKind};
use pioneer_fabric::{
    End, Engine, LftError, RouteOptions, Routes, SwitchId, TopologyBuilder, write_lfts,
};
use pioneer_protocol::{HostId, PortId};

use crate::fabrics::{Sketch, builtin, judge, report, routes, walk};
use crate::files::read_saved;

#[test]
fn shortest_paths_loop_on_a_ring_of_five_but_not_of_three() {
    for (spec, loops) in [
        ("ring:3", false),
        ("ring:5", true),
        ("ring:6", true),
        ("fattree:4x3", false),
    ] {
        let topology = builtin(spec);
        assert_eq!(
            judge(&topology, &routes(&topology, Engine::MinHop, 1)).credit_loop,
            loops,
            "{spec}"
        );
    }
}

#[test]
fn a_loop_names_its_links_and_pairs_that_really_wait_along_it() {
    let torus = builtin("torus:5x4");
    let routes = routes(&torus, Engine::MinHop, 1);
    let cycle = report(&torus, &routes).cycle.unwrap();
    let host = |name: &str| HostId(name[1..].parse().unwrap());
    for (hop, next) in cycle.hops.iter().zip(cycle.hops.iter().cycle().skip(1)) {
        let exits = walk(
            &torus,
            &routes,
            host(&hop.source.name),
            host(&hop.destination.name),
        )
        .unwrap();
        assert!(
            exits
                .windows(2)
                .any(|turn| [turn[0].0, turn[1].0] == [hop.from.end, next.from.end])
        );
    }
    assert!(!report(&torus, &crate::fabrics::routes(&torus, cycle.avoided_by, 1)).credit_loop);
}

#[test]
fn the_report_reads_as_text_and_has_its_json_keys() {
    let ring = builtin("ring:5");
    let report = report(&ring, &routes(&ring, Engine::MinHop, 1));
    let text = report.to_string();
    let hop = "\"s0\" port 1 -> \"s1\" port 1, held by \"h0\" port 0 sending to \"h2\" port 0";
    assert!(
        text.contains(hop) && text.contains("The engine updown avoids it"),
        "{text}"
    );

    let json = serde_json::to_value(&report).unwrap();
    let keys = [
        "credit_loop",
        "unreachable_pairs",
        "max_paths_per_link",
        "unused_links",
        "max_hops",
        "mean_hops",
    ];
    assert_eq!(
        keys.map(|key| json[key].to_string()),
        ["true", "0", "3", "0", "4", "3.5"]
    );
}

#[test]
fn random_tables_get_the_verdict_of_walking_every_pair() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let topology = Sketch::random(&mut rng).build();
        let mut routes = routes(&topology, Engine::Layered, 8);
        for host in topology.host_ids() {
            let switch = SwitchId(rng.u32(..topology.switches().len() as u32));
            routes.set_port(switch, host, PortId(rng.u8(..6)));
        }
        let verdict = judge(&topology, &routes);
        let examples = report(&topology, &routes).unreachable_examples;
        assert_eq!(
            examples.is_empty(),
            verdict.unreachable_pairs == 0,
            "seed {seed}"
        );
    }
}

#[test]
fn unreachable_pairs_come_with_their_causes() {
    let topology = Sketch::new(&[1, 1, 1, 1], &[(0, 1), (1, 2)]).build();
    let mut routes = routes(&topology, Engine::Auto, 1);
    routes.set_port(SwitchId(1), HostId(2), PortId(1));
    routes.set_port(SwitchId(2), HostId(1), PortId(2));
    let report = report(&topology, &routes);
    assert_eq!(report.unreachable_pairs, 9);
    let text = report.to_string();
    for cause in [
        "no cables connect them",
        "the table of \"s2\" has no entry",
        "comes back to \"s0\"",
    ] {
        assert!(text.contains(cause), "{text}");
    }
}

#[test]
fn an_adapter_with_no_switch_reaches_only_its_neighbour() {
    let mut builder = TopologyBuilder::new();
    let [a, b, _] = ["a", "b", "alone"].map(|name| builder.add_adapter(name));
    builder
        .connect(End::new(a, PortId(1)), End::new(b, PortId(1)), None)
        .unwrap();
    let topology = builder.build();
    assert_eq!(
        report(&topology, &Routes::empty(&topology)).unreachable_pairs,
        4
    );
}

#[test]
fn unused_and_slow_cables_are_warnings() {
    let mut sketch = Sketch::new(&[4, 4], &[(0, 1), (0, 1), (0, 1), (0, 1), (1, 1)]);
    let rates = ["4xEDR", "4xFDR", "1xEDR", "4xEDR", "4xEDR"].map(|rate| rate.parse().unwrap());
    sketch.rates.extend(rates.into_iter().enumerate());
    let topology = sketch.build();
    let report = report(&topology, &routes(&topology, Engine::Auto, 8));
    assert!(!report.has_findings() && report.slow_cables.len() == 2);
    let text = report.to_string();
    for line in [
        "4xFDR, slower than 4xEDR",
        "1xEDR, narrower than 4xEDR",
        "\"s1\" port 5 -> \"s1\" port 6",
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn tables_are_written_as_opensm_dumps_them() {
    let topology = Sketch::new(&[1, 0], &[(0, 1)]).build();
    let mut text = Vec::new();
    write_lfts(&topology, &routes(&topology, Engine::Auto, 1), &mut text).unwrap();
    let expected = "\
Unicast lids [0-3] of switch Lid 1 guid 0x0000000000000100 ('s0'):
0x0001 000 # Switch portguid 0x0000000000000100: 's0'
0x0002 001 # Switch portguid 0x0000000000000101: 's1'
0x0003 002 # Channel Adapter portguid 0x0200000200000000: 'h0'
3 lids dumped
Unicast lids [0-3] of switch Lid 2 guid 0x0000000000000101 ('s1'):
0x0001 001 # Switch portguid 0x0000000000000100: 's0'
0x0002 000 # Switch portguid 0x0000000000000101: 's1'
0x0003 001 # Channel Adapter portguid 0x0200000200000000: 'h0'
3 lids dumped
";
    assert_eq!(String::from_utf8(text).unwrap(), expected);
}

#[test]
fn routes_that_change_class_are_not_written_as_tables() {
    let (ring, mut text) = (builtin("ring:5"), Vec::new());
    let result = write_lfts(&ring, &routes(&ring, Engine::Torus, 8), &mut text);
    assert!(matches!(result, Err(LftError::Classes(2))) && text.is_empty());
}

#[test]
fn exported_tables_have_no_loop_on_any_lid_of_any_fabric() {
    for seed in 0..200 {
        let mut topology = Sketch::random(&mut fastrand::Rng::with_seed(seed)).build();
        topology.set_lmc(seed as u8 % 3);
        let routes = Routes::for_tables(&topology, &RouteOptions::default(), &mut |_| {}).unwrap();
        let mut text = Vec::new();
        write_lfts(&topology, &routes, &mut text).unwrap();
        let read = read_saved(&[("f", &text)], |path| {
            pioneer_fabric::files::read_tables(path, &topology, &mut |_| {})
        });
        let read = report(&topology, &read.unwrap());
        assert!(
            !read.credit_loop && read.switch_cycle.is_none(),
            "seed {seed}: {read}"
        );
        assert_eq!(
            read.unreachable_pairs,
            judge(&topology, &routes).unreachable_pairs,
            "seed {seed}"
        );
    }
}

#[test]
fn the_hosts_that_each_failure_cuts_off_are_those_that_a_check_finds() {
    for seed in 0..60 {
        let topology = Sketch::random(&mut fastrand::Rng::with_seed(seed)).build();
        let routes = routes(&topology, Engine::UpDown, 1);
        if report(&topology, &routes).hosts_cut_off > 0 {
            continue;
        }
        let all = Failures::new(
            &topology,
            &RouteOptions::new(Engine::UpDown, 1),
            &mut |_| {},
        )
        .unwrap();
        for failure in all
            .failures
            .iter()
            .filter(|failure| failure.kind != PartKind::HostCable)
        {
            let down = topology.cables_of_part(&failure.fails).unwrap();
            let kept = routes.clone().without(&topology, &down);
            let cut_off = report(&topology, &kept).hosts_cut_off as u64;
            assert_eq!(
                failure.hosts_cut_off, cut_off,
                "seed {seed}: {}",
                failure.fails
            );
            judge(&topology, &kept);
        }
    }
}
