//! Topology files: clean, as people save them, and broken.

use std::fs;
use std::path::{Path, PathBuf};

use pioneer_fabric::files::{LoadOptions, load, to_toml};
use pioneer_fabric::{End, FindingKind, Routes, Topology};

use crate::fabrics::report;

const TOPOLOGIES: [&str; 10] = [
    "lab.txt",
    "lab-ports.txt",
    "lab-subnet.lst",
    "lab-linkinfo.txt",
    "lab-linkinfo-lines.txt",
    "lab.net_dump",
    "lab.db_csv",
    "pair.net",
    "towers.topo",
    "version-1.toml",
];

pub(crate) fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

pub(crate) fn fixture(name: &str) -> String {
    fs::read_to_string(fixture_path(name)).unwrap()
}

pub(crate) fn clean(name: &str) -> Topology {
    load(fixture_path(name), &LoadOptions::default()).unwrap()
}

/// Saves the files in a fresh folder and reads the first, which errors then call by its bare name.
pub(crate) fn read_saved<T, E: ToString>(
    files: &[(&str, &[u8])],
    read: impl FnOnce(&Path) -> Result<T, E>,
) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    read(&folder.path().join(files[0].0)).map_err(|error| error.to_string().replace(&prefix, ""))
}

fn load_with_chassis(files: &[(&str, &[u8])]) -> Result<Topology, String> {
    let mut options = LoadOptions::default();
    options.ibnl_dirs.push(fixture_path(""));
    read_saved(files, |path| load(path, &options))
}

fn load_saved(bytes: impl AsRef<[u8]>) -> Result<Topology, String> {
    load_with_chassis(&[("f", bytes.as_ref())])
}

/// Every cable as `name:port name:port rate`, whatever order the file gave them in.
fn cabling(topology: &Topology) -> Vec<String> {
    let end = |end: End| format!("{}:{}", topology.node(end.node).name(), end.port);
    let cables = topology.cables().iter().map(|cable| {
        let mut ends = cable.ends().map(end);
        ends.sort();
        let rate = cable.rate().map_or("?".to_owned(), |rate| rate.to_string());
        format!("{} {rate}", ends.join(" "))
    });
    let mut cables: Vec<_> = cables.collect();
    cables.sort();
    cables
}

#[test]
fn every_dump_of_one_fabric_agrees() {
    for name in TOPOLOGIES
        .into_iter()
        .filter(|name| name.starts_with("lab"))
    {
        let lab = clean(name);
        assert_eq!(
            cabling(&lab),
            [
                "MF0;east:SW/U1:1 twin HCA-1:1 4xEDR",
                "MF0;east:SW/U1:2 localhost \"new\" #1:1 ?",
                "MF0;east:SW/U1:5 MF0;west:SW/U1:5 4xFDR10",
                "MF0;east:SW/U1:7 MF0;east:SW/U1:8 4xFDR",
                "MF0;west:SW/U1:1 twin HCA-1:2 4xEDR",
                "MF0;west:SW/U1:3 spare:1 2xHDR",
                "MF0;west:SW/U1:4 spare:1 1xSDR",
            ],
            "{name}"
        );
        assert_eq!(
            (lab.switches().len(), lab.adapters().len()),
            (2, 4),
            "{name}"
        );
        let hosts: Vec<_> = lab
            .hosts()
            .iter()
            // A `net_dump` has no port GUIDs.
            .map(|host| {
                let from_node = lab
                    .node(host.adapter)
                    .guid()
                    .filter(|_| name.ends_with("net_dump"));
                let guid = host
                    .guid
                    .or(from_node.map(|guid| guid + u64::from(host.adapter_port.0)));
                guid.zip(host.lid).unwrap()
            })
            .collect();
        assert_eq!(
            hosts,
            [(0xa11, 3), (0xa21, 5), (0xa12, 4), (0xa31, 6), (0xa41, 7)],
            "{name}"
        );
        let west = &lab.switches()[1];
        assert_eq!((west.guid(), west.lid()), (Some(0x200), Some(2)), "{name}");
    }
}

#[test]
fn grouped_output_reads_as_plain_output() {
    let grouped = fixture("lab.txt")
        .replacen(
            "\nvendid",
            "\nChassis 1 (guid 0x100)\n\n# Spine Nodes\nvendid",
            1,
        )
        .replace("sysimgguid=0x100", "sysimgguid=0x100\t\t# Chassis 1")
        .replace("[5]\t", "[5][ext 17]\t")
        .replace("caguid=0xa20", "Non-Chassis Nodes\ncaguid=0xa20");
    let lab = load_saved(grouped).unwrap();
    assert_eq!(lab, clean("lab.txt"));
    assert!(
        lab.switches()
            .iter()
            .all(|switch| switch.chassis() == Some("0x0000000000000100"))
    );
}

#[test]
fn an_ibsim_net_has_its_widths() {
    assert_eq!(
        cabling(&clean("pair.net")),
        [
            "a:1 left:1 4xSDR",
            "a:2 right:1 4xSDR",
            "left:3 right:3 12xSDR"
        ]
    );
}

#[test]
fn a_wide_router_in_a_subnet_list_is_no_switch() {
    let list = fixture("lab-subnet.lst").replace("CA Ports:02", "Rt Ports:08");
    assert_ne!(list, fixture("lab-subnet.lst"));
    let toml = to_toml(&load_saved(list).unwrap());
    assert!(
        toml.contains(r#""twin HCA-1" = { kind = "router" }"#),
        "{toml}"
    );
}

#[test]
fn a_link_that_is_not_active_is_found_in_every_format_that_says_so() {
    for (name, active, inactive) in [
        ("lab-subnet.lst", "LOG=ACT", "LOG=INI"),
        ("lab-linkinfo.txt", "Active/", "Initialize/"),
        (
            "lab-linkinfo-lines.txt",
            "Down/ Polling",
            "Initialize/ LinkUp",
        ),
        ("lab.net_dump", "ACT ", "INI "),
        ("lab.db_csv", ",5,4", ",5,2"),
    ] {
        let read = load_saved(fixture(name).replacen(active, inactive, 1)).unwrap();
        for lab in [load_saved(to_toml(&read)).unwrap(), read] {
            let health = report(&lab, &Routes::empty(&lab)).health;
            let found: Vec<_> = health
                .iter()
                .filter(|finding| finding.kind == FindingKind::LinkState)
                .collect();
            assert!(
                found.len() == 1 && found[0].message.contains("1 link in the state initialize"),
                "{name}: {found:?}"
            );
        }
    }
}

#[test]
fn our_format_may_be_spelled_in_any_way_that_toml_allows() {
    let plain = "version = 1\nswitches = ['s']\nhosts = ['h']\ncables = [['s:1', 'h']]\n\
                 [guids]\ns = '0x10'\n[ports]\nh = { lid = 17, lmc = 1 }";
    let other = "cables = [ # one\n[\n\"s:\\u0031\", \'\'\'h\'\'\',],]\nguids = { 's' = '0x10' }\n\
                 hosts = ['h']\nversion = 1\n\"switches\" = ['s']\n[ports.h]\nlid = 0x1_1\nlmc = +1";
    assert_eq!(load_saved(other), Ok(load_saved(plain).unwrap()));
}

#[test]
fn chassis_are_expanded_as_configured() {
    let towers = clean("towers.topo");
    assert_eq!(
        cabling(&towers),
        [
            "h1:1 north/leaf1/U1:1 4xSDR",
            "h1:2 north/leaf2/U1:2 4xSDR",
            "h2:1 north/leaf1/U1:2 4xQDR",
            "north/leaf1/U1:4 north/spine/U1:1 4xDDR",
            "north/leaf2/U1:1 south/leaf1/U1:1 12xSDR",
            "north/leaf2/U1:4 north/spine/U1:2 4xDDR",
            "south/leaf1/U1:4 south/spine/U1:1 4xDDR",
        ]
    );
    let in_south = towers
        .switches()
        .iter()
        .filter(|switch| switch.chassis() == Some("south"));
    assert_eq!((towers.switches().len(), in_south.count()), (5, 2));
}

#[test]
fn version_1_of_our_format_still_reads() {
    let fabric = clean("version-1.toml");
    assert_eq!(
        cabling(&fabric),
        [
            "a:0 left:0 8GFC",
            "b:0 right:0 8GFC",
            "dual:1 left:1 8GFC",
            "dual:2 right:1 8GFC",
            "left:5 right:5 4xQDR",
        ]
    );
    let left = &fabric.switches()[0];
    assert_eq!(
        (left.guid(), left.chassis()),
        (Some(0x0002_c900_0000_0010), Some("rack"))
    );
}

#[test]
fn what_we_write_reads_back() {
    let torus = load("torus:3x2", &LoadOptions::default()).unwrap();
    for topology in [clean("version-1.toml"), clean("towers.topo"), torus] {
        assert_eq!(load_saved(to_toml(&topology)), Ok(topology));
    }
    for name in TOPOLOGIES
        .into_iter()
        .filter(|name| name.starts_with("lab"))
    {
        let once = load_saved(to_toml(&clean(name))).unwrap();
        assert_eq!(once.hosts(), clean(name).hosts(), "{name}");
        assert_eq!(load_saved(to_toml(&once)), Ok(once), "{name}");
    }
    let lab = load_saved(to_toml(&clean("lab.txt"))).unwrap();
    let names: Vec<_> = lab
        .adapters()
        .iter()
        .map(|adapter| adapter.name())
        .collect();
    assert_eq!(
        names,
        ["localhost \"new\" #1", "spare", "spare#2", "twin HCA-1"]
    );
}

/// The ways in which editors and terminals change a file without changing what it says.
pub(crate) fn resaved(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let crlf = text.replace('\n', "\r\n");
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    vec![
        ("CRLF", crlf.clone().into()),
        ("CR", text.replace('\n', "\r").into()),
        ("BOM", format!("\u{feff}{text}").into()),
        (
            "UTF-16LE",
            utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes),
        ),
        (
            "UTF-16BE",
            utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
        ),
        ("UTF-16 with no BOM", utf16(text, u16::to_le_bytes)),
        ("Latin-1", [b"# Z\xfcrich\n", text.as_bytes()].concat()),
        ("spaces for tabs", text.replace('\t', "    ").into()),
        ("no tabs", text.replace('\t', "").into()),
        (
            "no-break spaces",
            text.replace([' ', '\t'], "\u{a0}").into(),
        ),
        ("indented", text.replace('\n', " \n  ").into()),
        (
            "a stray zero",
            format!("# from a serial console\n\0{text}").into(),
        ),
        (
            "curly punctuation",
            text.replace('\'', "’")
                .replace(" - ", " – ")
                .replace("->", "→")
                .into(),
        ),
        ("a Markdown fence", format!("```\n{text}```\n").into()),
        (
            "a banner and prompts",
            format!("{NOISE}{text}[root@head ~]# \n$ exit\n").into(),
        ),
        ("double spaced", text.replace('\n', "\n\n").into()),
        (
            "comments",
            text.replace('\n', "\n# a -> b c \"d\"\n").into(),
        ),
        ("no last newline", text.trim_end().into()),
        ("colours", text.replace('\n', "\x1b[0m\n\x1b[1;32m").into()),
        (
            "a pager",
            text.replace('\n', "\n--More--\r        \r").into(),
        ),
    ]
}

pub(crate) const NOISE: &str = "Last login: Mon Mar  3 09:12:01 2025 from 192.0.2.7
*** Switch 3 is being replaced ***
[root@head ~]# ibnetdiscover 2>&1 | tee dump
ibwarn: [4242] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,1,9)
src/query_smp.c:195; umad (DR path slid 0; dlid 0; 0,1,9 Attr 0x11:0) bad status 110
[1] 31337
[1]+  Done                    sleep 5
Connection to head closed.
$ exit
";

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    for name in TOPOLOGIES {
        for (change, bytes) in resaved(&fixture(name)) {
            assert_eq!(load_saved(bytes), Ok(clean(name)), "{name}, {change}");
        }
    }
}

#[test]
fn a_terminals_noise_is_skipped_around_and_inside_a_dump() {
    for name in TOPOLOGIES
        .into_iter()
        .filter(|name| !name.ends_with(".toml") && !name.ends_with("csv"))
    {
        let inside = fixture(name).replace('\n', &format!("\n{NOISE}"));
        let noisy = format!("Welcome back\n{NOISE}{inside}Connection closed\n");
        assert_eq!(load_saved(noisy), Ok(clean(name)), "{name}");
    }
    let torn = fixture("lab.txt").replace("0000a3", "00ibwarn: [7] _do_madrpc: recv failed\n00a3");
    assert_eq!(load_saved(torn), Ok(clean("lab.txt")));
}

#[test]
fn a_dump_cut_off_anywhere_is_refused_or_still_whole() {
    for name in ["lab.txt", "lab-ports.txt", "lab.db_csv", "pair.net"] {
        let (text, whole) = (fixture(name), cabling(&clean(name)));
        for length in (0..text.len()).step_by(5) {
            match load_saved(&text[..length]) {
                Ok(topology) => assert_eq!(cabling(&topology), whole, "{name} cut at {length}"),
                Err(error) => assert!(error.starts_with("f:"), "{error}"),
            }
        }
    }
}

#[test]
fn broken_files_get_the_line_and_the_cause() {
    let cut = |name, marker| fixture(name).split(marker).next().unwrap().to_owned();
    let edit = |name, from, to| fixture(name).replacen(from, to, 1);
    for (text, message) in [
        (String::new(), "f: the file is empty"),
        (NOISE.to_owned(), "f: no topology found"),
        (fixture("Tower.ibnl"), "f:2: this is an .ibnl chassis"),
        (
            cut("pair.net", "Hca"),
            "f:3: port 1 of \"left\" leads to \"a\", which the file never",
        ),
        (
            cut("lab.txt", "\n[2](a12)"),
            "f:53: port 2 of \"twin HCA-1\", cabled on line 22, is missing",
        ),
        (
            cut("lab-ports.txt", "CA     4  2 0x0000000000000a12 4x"),
            "f:2: this link is missing",
        ),
        (cut("lab-subnet.lst", "PHY=2x"), "f:7: the line is cut off"),
        (cut("towers.topo", "2 P1"), "f:4: the line is cut off"),
        (
            cut("towers.topo", "1\n\tP2"),
            "f:10: the last system has no cables",
        ),
        (
            cut("version-1.toml", "    [\"right:1"),
            "f:11: unclosed array",
        ),
        (
            fixture("pair.net").repeat(2),
            "f:14: \"left\" is described twice (first on line 2)",
        ),
        (
            edit("pair.net", "a\"[2]", "a\"[1]"),
            "f:7: port 1 of \"a\" is cabled twice (first on line 3)",
        ),
        (
            edit("pair.net", "[1]", "[9]"),
            "f:3: \"left\" has ports 1 to 8, and no port 9",
        ),
        (
            edit("pair.net", "[1]", "[256]"),
            "f:3: the line is cut off or damaged",
        ),
        (
            edit("towers.topo", "h2", "h1"),
            "f:4: port 1 of \"h1\" is cabled twice (first on line 3)",
        ),
        (
            edit("towers.topo", "Card h2", "Nic h2"),
            "f:4: no .ibnl file describes the chassis Nic",
        ),
        (
            edit("towers.topo", "TW-4", "Card"),
            "f:7: \"south\" has type Tower here, and Card on line 5",
        ),
        (
            edit("towers.topo", "leaf2=R", "leaf9=R"),
            "f:7: Tower has no board leaf9",
        ),
        (
            edit("towers.topo", "=12x", "=8x"),
            "f:7: board leaf1 has no variant 8x",
        ),
        (
            edit("towers.topo", "=12x", "=R"),
            "f:5: Tower \"south\" has no port L1/P1-12x as its CFG",
        ),
        (
            edit("version-1.toml", "version = 1", "version = 2\nnew = 1"),
            "f:2: the file is version 2",
        ),
        (
            edit("version-1.toml", "version = 1", ""),
            "f: add a first line `version = 1`",
        ),
        (
            edit("version-1.toml", "rate", "rat"),
            "f:3: unknown field `rat`",
        ),
        (
            fixture("version-1.toml") + "left = '0x11'",
            "f:21: duplicate key `guids.left`",
        ),
        (
            fixture("version-1.toml") + "[ports]\na.lid = 70000",
            "f:22: expected a number from 0 to 65535",
        ),
        (
            fixture("version-1.toml") + "[ports]\na = { lud = 7 }",
            "f:22: unknown field `lud`",
        ),
        (
            edit("version-1.toml", "\"8GFC\"", "[8]"),
            "f:3: `rate` has the wrong form",
        ),
        (
            cut("lab-linkinfo.txt", "Switch: 0x0000000000000200"),
            "f:5: this link is missing",
        ),
        (
            cut("lab.net_dump", "\n\"MF0;west"),
            "f:8: this link leads to port 1/3/1 of",
        ),
        (
            cut("lab-linkinfo-lines.txt", " #1"),
            "f:2: the line is cut off",
        ),
        (
            cut("lab.db_csv", "START_LINKS"),
            "f: the file has no table LINKS",
        ),
        (
            edit("lab.db_csv", "NodeType", "Type"),
            "f:4: expected the column NodeType",
        ),
        (
            edit("version-1.toml", "4xQDR", "fast"),
            "f:13: \"fast\": unknown link rate",
        ),
        (
            edit("version-1.toml", "left:0", "left"),
            "f:9: \"left\" needs a port",
        ),
        (
            edit("version-1.toml", "left:0", "lift:0"),
            "f:9: \"lift\" is in neither",
        ),
        (
            edit("version-1.toml", "left:1", "left:0"),
            "f:11: port 0 of \"left\" is cabled twice",
        ),
    ] {
        let error = load_saved(text).expect_err(message);
        assert!(
            error.starts_with(message),
            "{error:?} should start {message:?}"
        );
    }
}

#[test]
fn a_chassis_that_contains_itself_or_explodes_is_refused() {
    let error = |ibnl: &str| {
        let files = [
            ("f", &b"Box b\n P1 -> Card h P1\n"[..]),
            ("Box.ibnl", ibnl.as_bytes()),
        ];
        load_with_chassis(&files).unwrap_err()
    };
    assert_eq!(
        error("SYSTEM A\nSUBSYSTEM Box inner\nTOPSYSTEM Box\nSUBSYSTEM A a\n"),
        "Box.ibnl:2: Box contains itself, as a/inner"
    );
    let level = |n| format!("SYSTEM B{n}\nSUBSYSTEM B{0} x\nSUBSYSTEM B{0} y\n", n + 1);
    let doubling =
        (0..30).map(level).collect::<String>() + "SYSTEM B30\nTOPSYSTEM Box\nSUBSYSTEM B0 b";
    assert!(error(&doubling).contains("the chassis is over the limit"));
}

#[test]
fn oversized_and_binary_files_are_refused() {
    let grown = read_saved(&[("f", b"")], |path| {
        fs::File::options()
            .write(true)
            .open(path)
            .unwrap()
            .set_len(1 << 30)
            .unwrap();
        load(path, &LoadOptions::default())
    });
    assert_eq!(
        grown.unwrap_err(),
        "f: the file is over the limit of 256 MiB"
    );
    assert_eq!(
        load_saved(vec![b'x'; 2 << 20]).unwrap_err(),
        "f:1: the line is over 1 MiB long"
    );
    assert!(
        load_saved(b"\x1f\x8b\x08\0")
            .unwrap_err()
            .contains("compressed")
    );
    assert!(load_saved(b"\x7fELF\0\0").unwrap_err().contains("not text"));
}

#[test]
fn a_job_gets_just_enough_hosts_or_a_refusal() {
    let mut options = LoadOptions::default();
    options.min_hosts = Some(7);
    assert_eq!(load("ring:5", &options).unwrap().hosts().len(), 10);
    let error = load(fixture_path("lab.txt"), &options)
        .unwrap_err()
        .to_string();
    assert!(error.ends_with("it has room for 5 hosts, not 7"), "{error}");
}

#[test]
fn names_with_quotes_and_backslashes_survive_our_own_format() {
    for name in [r"rack\'a", r#"the "old" one's"#, "two\nlines", "a.b"] {
        let key = format!("{name:?}");
        let text = format!(
            "version = 1\nswitches = [{key}]\nhosts = [\"h\"]\ncables = [[{:?}, \"h:1\"]]\n\
             [chassis]\n{key} = [{key}]\n[guids]\n{key} = \"0x10\"\n",
            format!("{name}:1")
        );
        let folder = tempfile::tempdir().unwrap();
        let read = |text: &str| {
            let path = folder.path().join("names.toml");
            fs::write(&path, text).unwrap();
            load(path, &LoadOptions::default()).unwrap()
        };
        let again = read(&to_toml(&read(&text)));
        let switch = &again.switches()[0];
        let found = (switch.name(), switch.chassis(), switch.guid());
        assert_eq!(found, (name, Some(name), Some(0x10)));
    }
}
