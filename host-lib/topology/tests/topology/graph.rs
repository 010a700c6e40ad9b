//! The topology model and the built-in shapes.

use pioneer_protocol::PortId;
use pioneer_topology::files::{LoadOptions, load};
use pioneer_topology::{Builtin, End, SwitchId, TopologyBuilder};

#[test]
fn built_ins_have_the_right_counts_and_no_spare_ports() {
    for (spec, switches, hosts, cables, ports) in [
        ("switch:16", 1, 16, 16, 16),
        ("switch:256", 1, 256, 256, 256),
        ("ring:1", 1, 1, 1, 1),
        ("ring:2", 2, 2, 3, 2),
        ("ring:5", 5, 5, 10, 3),
        ("torus:4x4x2", 32, 32, 112, 6),
        ("fattree:4x2", 6, 8, 16, 4),
        ("fattree:8x3", 80, 128, 384, 8),
    ] {
        let t = spec.parse::<Builtin>().unwrap().build(None).unwrap();
        assert_eq!(
            (t.switches().len(), t.hosts().len(), t.cables().len()),
            (switches, hosts, cables)
        );
        for switch in t.switches() {
            assert_eq!(
                (switch.port_span(), switch.cables().count()),
                (ports, ports),
                "{spec}"
            );
        }
    }
}

#[test]
fn hosts_fill_the_fewest_places_on_each_switch() {
    let hosts = |spec: &str, wanted| {
        let mut options = LoadOptions::default();
        options.min_hosts = Some(wanted);
        load(spec, &options).map(|topology| topology.hosts().len())
    };
    assert_eq!(
        [0, 5, 6].map(|wanted| hosts("ring:5", wanted)),
        [Ok(5), Ok(5), Ok(10)]
    );
    let error = hosts("fattree:4x2", 9).unwrap_err();
    assert_eq!(
        error.to_string(),
        "topology \"fattree:4x2\": it has room for 8 hosts, not 9"
    );
    let ring: Builtin = "ring:5".parse().unwrap();
    assert!(ring.build(Some(0)).is_err() && ring.build(Some(255)).is_err());
}

#[test]
fn absurd_specs_are_refused_with_the_right_form() {
    for (spec, hint) in [
        ("cube:3", "no such shape"),
        ("ring:0", "ring:5"),
        ("ring:-3", "ring:5"),
        ("ring:99999999999999999999999", "over the limit"),
        ("switch:257", "1 to 256 ports"),
        ("torus:2x2x2x2", "one to three sizes"),
        ("torus:4x", "one to three sizes"),
        ("torus:4294967296x4294967296x2", "over the limit"),
        ("fattree:7x3", "even radix"),
        ("fattree:256x8", "over the limit"),
    ] {
        let error = spec.parse::<Builtin>().unwrap_err().to_string();
        assert!(
            Builtin::is_spec(spec) && error.contains(spec) && error.contains(hint),
            "{error}"
        );
    }
}

#[test]
fn hosts_are_numbered_by_switch_and_port_and_a_port_takes_one_cable() {
    let mut builder = TopologyBuilder::new();
    let [a, b] = ["twin", "twin"].map(|name| builder.add_switch(name));
    builder.set_guid(b, 0xb);
    let adapter = builder.add_adapter("dual");
    let on = |switch: SwitchId, port| End::new(switch, PortId(port));
    builder
        .connect(on(b, 1), End::new(adapter, PortId(1)), None)
        .unwrap();
    builder
        .connect(on(a, 255), End::new(adapter, PortId(2)), None)
        .unwrap();
    let loopback = builder.connect(on(a, 3), on(a, 4), None).unwrap();
    assert_eq!(builder.connect(on(a, 4), on(a, 3), None), Ok(loopback));
    let twice = builder.connect(on(b, 9), on(a, 4), None).unwrap_err();
    assert_eq!(twice.to_string(), "port 4 of \"twin\" is cabled twice");
    assert!(builder.connect(on(b, 9), on(b, 9), None).is_err());

    let topology = builder.build();
    let hosts: Vec<_> = topology
        .hosts()
        .iter()
        .map(|h| (h.switch, h.adapter_port.0))
        .collect();
    assert_eq!(hosts, [(a, 2), (b, 1)]);
    assert_eq!(
        topology.cables_between(a, a).collect::<Vec<_>>(),
        [loopback]
    );
    assert_eq!(
        topology.describe(b).to_string(),
        "\"twin\" (0x000000000000000b)"
    );
}

#[test]
fn a_cut_splits_between_names_that_hold_hyphens_and_never_guesses() {
    let mut builder = TopologyBuilder::new();
    let leaf = builder.add_switch("leaf-1");
    let cables = [
        (0, "node-2"),
        (1, "twin"),
        (2, "twin"),
        (3, "leaf"),
        (4, "1-leaf"),
    ]
    .map(|(port, name)| {
        let adapter = End::new(builder.add_adapter(name), PortId(1));
        builder
            .connect(End::new(leaf, PortId(port)), adapter, None)
            .unwrap()
    });
    let topology = builder.build();
    assert_eq!(topology.cables_named("leaf-1-node-2"), Ok(vec![cables[0]]));
    for (between, cause) in [
        ("leaf-1-node-3", "does not name two nodes"),
        ("leaf-1-twin", "several nodes are called \"twin\""),
        ("leaf-1-leaf", "more than one pair of names"),
        ("leaf-node-2", "no cable joins \"leaf\" to \"node-2\""),
    ] {
        let error = topology.cables_named(between).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
