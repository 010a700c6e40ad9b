//! The files that go with a topology: forwarding tables, roots and torus configurations.

use pioneer_fabric::files::{LoadOptions, load, read_roots, read_tables, read_torus_config};
use pioneer_fabric::{RouteOptions, Routes, SwitchId, Topology, check, write_lfts};

use crate::files::{NOISE, clean, fixture, read_saved, resaved};

const DUMPS: [&str; 3] = ["lab-lfts.dump", "lab-ibroute.txt", "lab.fdbs"];
/// For each switch of the lab, its port toward each host.
const LAB_PORTS: [[u8; 5]; 2] = [[1, 2, 5, 5, 5], [5, 5, 1, 3, 4]];

fn tables(bytes: impl AsRef<[u8]>, topology: &Topology) -> Result<Routes, String> {
    read_saved(&[("f", bytes.as_ref())], |path| {
        read_tables(path, topology, &mut |_| {})
    })
}

fn ports(topology: &Topology, routes: &Routes) -> Vec<Vec<u8>> {
    let port = |switch, host| routes.port(switch, host).map_or(255, |port| port.0);
    let row = |switch| topology.host_ids().map(|host| port(switch, host)).collect();
    topology.switch_ids().map(row).collect()
}

/// The text in every encoding, and amid a terminal's noise.
fn as_people_save(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let mut variants = resaved(text);
    variants.push((
        "noise",
        format!("{NOISE}{}", text.replace('\n', &format!("\n{NOISE}"))).into(),
    ));
    variants
}

#[test]
fn every_dump_of_tables_gives_the_same_routes() {
    let lab = clean("lab.txt");
    for name in DUMPS {
        for (change, bytes) in as_people_save(&fixture(name)) {
            let routes = tables(bytes, &lab).unwrap();
            assert_eq!(ports(&lab, &routes), LAB_PORTS, "{name}, {change}");
            assert_eq!(routes.notes(), [""; 0], "{name}, {change}");
        }
    }
}

#[test]
fn tables_find_their_hosts_when_lids_or_guids_have_changed() {
    let unassigned = fixture("lab.txt").replace("lid ", "lid 0 was ");
    let unassigned = read_saved(&[("f", unassigned.as_bytes())], |path| {
        load(path, &LoadOptions::default())
    })
    .unwrap();
    let routes = tables(fixture("lab.fdbs"), &unassigned).unwrap();
    assert_eq!(ports(&unassigned, &routes), LAB_PORTS);

    // ibsim makes up port GUIDs, and may give one adapter another's.
    let lab = clean("lab.txt");
    let renumbered = fixture("lab-lfts.dump")
        .replace("a21", "a11")
        .replace("a31", "b00");
    assert_eq!(ports(&lab, &tables(renumbered, &lab).unwrap()), LAB_PORTS);
}

#[test]
fn tables_from_ibsim_fit_a_net_that_has_no_addresses() {
    let pair = clean("pair.net");
    let dump = "dump_ucast_routes: Switch 0x200001\n0x0002 : 003\n0x0004 : 001\n\
                dump_ucast_routes: Switch 0x200000\n0x0002 : 001\n0x0004 : 003\n";
    assert_eq!(
        ports(&pair, &tables(dump, &pair).unwrap()),
        [[1, 3], [3, 1]]
    );
}

#[test]
fn a_wrong_entry_is_kept_for_the_check_to_find() {
    let lab = clean("lab.txt");
    for (name, right, wrong) in [
        ("lab-lfts.dump", "06 003", "06 004"),
        ("lab.fdbs", "06 : 003", "06 : 004"),
    ] {
        let routes = tables(fixture(name).replace(right, wrong), &lab).unwrap();
        assert_eq!(
            check(&lab, &routes, &mut |_| {}).unreachable_pairs,
            4,
            "{name}"
        );
    }
}

#[test]
fn the_tables_that_we_write_read_back() {
    let tree = load("fattree:4x3", &LoadOptions::default()).unwrap();
    for topology in [tree, clean("towers.topo"), clean("lab.txt")] {
        let routes = Routes::compute(&topology, &RouteOptions::default()).unwrap();
        let mut dump = Vec::new();
        write_lfts(&topology, &routes, &mut dump).unwrap();
        assert_eq!(
            ports(&topology, &tables(dump, &topology).unwrap()),
            ports(&topology, &routes)
        );
    }
}

#[test]
fn broken_tables_get_the_line_and_the_cause() {
    let lab = clean("lab.txt");
    let cut = |name, marker| fixture(name).split(marker).next().unwrap().to_owned();
    for (text, message) in [
        (fixture("lab.txt"), "f: no forwarding tables found"),
        (
            cut("lab-lfts.dump", "0x0006 003"),
            "f:15: the table of \"MF0;west:SW/U1\" stops short",
        ),
        (
            cut("lab.fdbs", "0x0006 : 003"),
            "f:17: the table of \"MF0;west:SW/U1\" stops short",
        ),
        (cut("lab.fdbs", "003"), "f:5: the line is cut off"),
        (
            fixture("lab.fdbs").repeat(2),
            "f:21: \"MF0;east:SW/U1\" has two tables (first on line 1)",
        ),
    ] {
        let error = tables(text, &lab).expect_err(message);
        assert!(
            error.starts_with(message),
            "{error:?} should start {message:?}"
        );
    }
    let half = tables(
        cut("lab-lfts.dump", "Unicast lids [0-7] of switch Lid 2"),
        &lab,
    )
    .unwrap();
    assert_eq!(
        half.notes(),
        ["switches with no table in the file, which may be cut off: 1"]
    );
}

#[test]
fn roots_are_guids_of_switches_or_of_their_adapters_or_names() {
    let lab = clean("lab.txt");
    let roots = |bytes: &[u8]| read_saved(&[("f", bytes)], |path| read_roots(path, &lab));
    for text in [
        "0x200 # west\n",
        "0000000000000200\n",
        "0xa31\n",
        "lid:2\n",
        "west\n",
        "MF0;west:SW/U1\n",
    ] {
        for (change, bytes) in as_people_save(text) {
            assert_eq!(roots(&bytes), Ok(vec![SwitchId(1)]), "{text}, {change}");
        }
    }
    assert_eq!(
        roots(b"0x100\n0x999\n").unwrap_err(),
        "f:2: the topology has no switch 0x999"
    );
    assert_eq!(
        roots(b"0x100\nMF0;west:SW/U1 b\n").unwrap_err(),
        "f:2: the topology has no switch MF0;west:SW/U1 b"
    );
    assert!(
        roots(b"# none\n")
            .unwrap_err()
            .starts_with("f: no roots found")
    );
}

#[test]
fn a_roots_name_may_hold_a_hash() {
    let text = fixture("lab.txt").replace("MF0;west:SW/U1", "Vendor 4036 # rack-A");
    let lab = read_saved(&[("f", text.as_bytes())], |path| {
        load(path, &LoadOptions::default())
    })
    .unwrap();
    for line in ["Vendor 4036 # rack-A", "Vendor 4036 # rack-A # the top"] {
        let roots = read_saved(&[("f", line.as_bytes())], |path| read_roots(path, &lab));
        assert_eq!(roots, Ok(vec![SwitchId(1)]));
    }
}

#[test]
fn a_torus_configuration_keeps_its_shape_seeds_and_datelines() {
    let config = |bytes: &[u8]| read_saved(&[("f", bytes)], |path| read_torus_config(path));
    let text = "mesh 3T 4 1\nxp_link 0x10 0x11 # east\nym_link 0x10 0x19\nnext_seed\n\
                yp_link 0x14 0x17\ny_dateline -1\nport_order 2 1\nportgroup_max_ports 20\n";
    let read = config(text.as_bytes()).unwrap();
    let written = "torus 3 4m 1m\nxp_link 0x10 0x11\nym_link 0x10 0x19\nnext_seed\n\
        yp_link 0x14 0x17\ny_dateline -1\nportgroup_max_ports 20\n";
    assert_eq!(read.to_string(), written);
    assert_eq!(config(written.as_bytes()).as_ref(), Ok(&read));
    for (change, bytes) in as_people_save(text) {
        assert_eq!(config(&bytes).as_ref(), Ok(&read), "{change}");
    }
    for (text, message) in [
        ("xp_link 1 2", "f: no shape found"),
        ("torus 4 4", "f:1: expected three sizes"),
        ("torus 4 4 0", "f:1: expected three sizes"),
        (
            "torus 4 4 1\nxp_link 0x10",
            "f:2: expected two switch GUIDs",
        ),
        ("torus 4 4 1\nxp_lnk 1 2", "f:2: unknown keyword xp_lnk"),
    ] {
        let error = config(text.as_bytes()).expect_err(message);
        assert!(
            error.starts_with(message),
            "{error:?} should start {message:?}"
        );
    }
}

#[test]
fn tables_too_large_to_hold_are_refused_before_they_are_read() {
    let mut options = LoadOptions::default();
    options.hosts_per_switch = Some(3);
    let error = tables("", &load("ring:16384", &options).unwrap()).unwrap_err();
    assert!(
        error.starts_with("f: 16384 switches times 49152 hosts is over the limit"),
        "{error}"
    );
}
