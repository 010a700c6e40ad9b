//! Asking boards about themselves over the fabric, beside boards with the released image.

use std::fs;

use pioneer_fabric::managed::{Boards, Config};
use pioneer_hil::{Setup, Topology, Trunks, topology};
use pioneer_rig::{
    Bench, Emulation, Emulator, Image, LiveNetwork, LogPosition, LogReader, RemoteBoard,
};

use crate::support::{cabling, row, send_random};

/// Boards in QEMU, of which one has the released image, which `cargo xtask setup` builds.
fn mixed_bench(topology: &Topology, released: &str) -> Bench {
    let current = Emulation::of_default_image(Emulator::Qemu).unwrap();
    let path = Image::find().unwrap().with_file_name("released.elf");
    let old = Emulation::new(Emulator::Qemu, Some(Image::open(&path).unwrap()));
    let choose = |name: &str| {
        if name == released {
            old.clone()
        } else {
            current.clone()
        }
    };
    let bench = Bench::start(topology, Trunks::Direct, choose).unwrap();
    fs::write(bench.folder().join("rig.toml"), bench.rig_file()).unwrap();
    bench
}

fn connect(bench: &Bench, topology: Topology) -> LiveNetwork {
    let mut config = Config::new(topology);
    config.boards = Boards::Rig(bench.folder().join("rig.toml"));
    config.hosts = 1;
    let mut live = LiveNetwork::start(config).unwrap();
    let limit = std::time::Duration::from_secs(120);
    assert!(
        live.run_until(limit, |network| network.control().all_up())
            .unwrap()
    );
    live
}

#[test]
fn released_board_carries_traffic_and_is_mapped_between_new_ones() {
    let bench = mixed_bench(&row(), "s1");
    let mut rig = Setup::new(row())
        .rig_file(bench.folder().join("rig.toml"))
        .start();
    send_random(&mut rig, 0, 1, 4000);
    send_random(&mut rig, 1, 0, 4000);
    rig.deliver();
    let map = rig.discover();
    assert_eq!(cabling(map.topology()), cabling(&row()));
    assert!(map.switches()[1].relay.frames >= 16);
    assert_eq!(rig.stats().retransmits, 0);
    // The rig file has no `log` command.
    assert!(rig.log("s2")[0].contains("INFO switch s2 started"));
}

#[test]
fn board_is_read_through_other_switches_and_round_a_released_one() {
    let bench = mixed_bench(&topology("ring:4"), "s1");
    let mut live = connect(&bench, topology("ring:4"));
    let image = Image::open(&Image::find().unwrap()).unwrap();

    let mut board = RemoteBoard::find(&mut live, "s2").unwrap();
    let status = board.status().unwrap();
    assert_eq!((Some(status.build), status.has_key), (image.build(), false));
    assert_eq!(board.crash().unwrap(), None);
    assert_eq!(board.uarts().unwrap().len(), 6);
    let mut position = LogPosition::default();
    let frames = board.log(status.start_id, &mut position).unwrap().unwrap();
    let lines = LogReader::new(&image).unwrap().decode(&frames);
    assert!(lines[0].contains("INFO switch s2 started"), "{lines:?}");
    assert_eq!(board.log(!status.start_id, &mut position).unwrap(), None);

    let error = RemoteBoard::find(&mut live, "s1")
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.starts_with("board s1: its image is too old"),
        "{error}"
    );
}
