//! The path to real boards: a rig file and serial ports, here pseudo-terminals to QEMU.

use std::fs;
use std::os::fd::AsFd;

use pioneer_fabric::{End, TopologyBuilder};
use pioneer_hil::{SerialBench, Setup, Trunks, topology};
use pioneer_protocol::PortId;
use pioneer_rig::{BoardSource, RigMapper};

use crate::support::{cabling, send_random};

#[test]
fn every_byte_value_crosses_serial_ports_and_a_reset_by_command() {
    let bench = SerialBench::start(&topology("ring:2"), Trunks::ThroughThisMachine);
    let mut rig = Setup::new(topology("ring:2"))
        .rig_file(bench.rig_file())
        .start();
    let every_value: Vec<u8> = (0..=u8::MAX).collect();
    rig.send(0, 1, &every_value);
    rig.send(1, 0, &every_value);
    rig.deliver();
    assert_eq!(rig.stats().retransmits, 0, "a terminal changed some byte");

    rig.reset("s1");
    rig.wait_until("the board has restarted", |rig| {
        let links = rig.stats().links;
        links.iter().any(|link| link.from == "h1" && link.downs > 0)
    });
    send_random(&mut rig, 0, 1, 1000);
    rig.deliver();
}

/// Only `s0` has a host, so the rest is learnt through it. Two cables join the same two boards.
#[test]
fn unknown_wiring_is_mapped_and_a_wrong_rig_file_pointed_out() {
    let mut builder = TopologyBuilder::new();
    let [s0, s1] = ["s0", "s1"].map(|name| builder.add_switch(name));
    let host = End::new(builder.add_adapter("h0"), PortId(1));
    let end = |switch, port| End::new(switch, PortId(port));
    for (near, far) in [
        (end(s0, 3), host),
        (end(s0, 4), end(s1, 5)),
        (end(s0, 5), end(s1, 0)),
        (end(s1, 3), end(s1, 4)),
    ] {
        builder.connect(near, far, None).unwrap();
    }
    let wiring = builder.build();
    let bench = SerialBench::start(&wiring, Trunks::Direct);
    let text = fs::read_to_string(bench.rig_file()).unwrap();
    fs::write(bench.rig_file(), text.replace("ports.3", "ports.2")).unwrap();

    let source = BoardSource::rig(&bench.rig_file()).unwrap();
    let mut mapper = RigMapper::connect(&bench.rig_file()).unwrap();
    assert_eq!(
        mapper.wiring_mistakes().unwrap(),
        ["the rig file's port 2 of s0 leads to port 3 of s0"]
    );
    let in_use = source.start("s0").unwrap_err().to_string();
    assert!(in_use.ends_with("it is already in use"), "{in_use}");
    assert_eq!(cabling(mapper.map().unwrap().topology()), cabling(&wiring));
}

#[test]
fn closed_port_opens_again_while_a_starting_child_still_has_a_copy() {
    let bench = SerialBench::start(&topology("switch:1"), Trunks::Direct);
    let source = BoardSource::rig(&bench.rig_file()).unwrap();
    let (_, port) = source.start("s0").unwrap().take_ports().remove(0);
    let _copy = port.as_fd().try_clone_to_owned().unwrap();
    drop(port);
    assert_eq!(source.start("s0").unwrap().take_ports().len(), 1);
}
