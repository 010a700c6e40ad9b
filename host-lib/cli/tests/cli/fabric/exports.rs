//! What is written for other programs: that it is checked whole, and warns where it could harm.

use serde_json::json;

use super::dumps::{AGGREGATION_NODE, Dump, Folder};
use super::fields;
use crate::support::slurm::Slurm;

/// Has every switch of a ring send clockwise whatever is for a LID that `is_chosen`.
fn clockwise(tables: &str, is_chosen: impl Fn(u16, &str) -> bool) -> String {
    let mut switch = 0;
    let line = |line: &str| {
        switch += usize::from(line.starts_with("Unicast"));
        let lid = line
            .strip_prefix("0x")
            .map(|rest| u16::from_str_radix(&rest[..4], 16).unwrap());
        // The first switch has its host on port 2, and the others on port 3.
        let (onward, host) = if switch == 1 {
            ("001", "002")
        } else {
            ("002", "003")
        };
        match lid.filter(|&lid| is_chosen(lid, line) && !["000", host].contains(&&line[7..10])) {
            Some(_) => format!("{}{onward}{}\n", &line[..7], &line[10..]),
            None => format!("{line}\n"),
        }
    };
    tables.lines().map(line).collect()
}

#[test]
fn tables_from_our_own_format_are_those_from_the_dump() {
    let mut dump = Dump::tree(2, 2, 2);
    dump.attach("Rt", "gateway", "spine1");
    dump.lmc = 1;
    let folder = Folder::with(&dump);
    folder.write("toml", folder.text("info f --toml"));
    folder.text("route f --lfts-out direct");
    folder.text("route toml --lfts-out converted");
    assert_eq!(folder.read("converted"), folder.read("direct"));
    assert!(
        folder
            .read("direct")
            .contains("0x0015 003 # Channel Adapter portguid 0x0000000000aa0501")
    );
}

#[test]
fn tables_fit_our_own_format_though_it_renames_namesakes() {
    let mut dump = Dump::tree(2, 1, 1);
    ["n1", "n2"]
        .iter()
        .for_each(|host| dump.node(host).name = "localhost HCA-1".into());
    let folder = Folder::with(&dump);
    folder.write("toml", folder.text("info f --toml"));
    folder.text("route f --lfts-out tables");
    assert_eq!(folder.findings("check toml --lfts tables"), (0, vec![]));
}

#[test]
fn made_up_guids_get_a_warning_and_check_finds_them() {
    let folder = Folder::with(Dump::tree(2, 1, 1));
    let toml = folder.text("info f --toml");
    for (table, names) in [
        ("[ports]", "n1 mlx5_0, n2 mlx5_0"),
        ("[guids]", "n1 mlx5_0, n2 mlx5_0, leaf1, leaf2, spine1"),
    ] {
        folder.write("toml", toml.split(table).next().unwrap());
        let warning = String::from_utf8(folder.run("route toml --lfts-out tables").stderr).unwrap();
        assert!(
            warning.contains("DO NOT LOAD tables INTO A REAL FABRIC: its GUIDs are made up"),
            "{warning}"
        );
        let found = folder.findings("check f --lfts tables --strict");
        assert_eq!(found, (1, vec![format!("foreign-guids: {names}")]));
    }
}

#[test]
fn tables_from_a_format_with_no_lmc_get_a_warning() {
    let folder = Folder::with(Dump::tree(2, 1, 1));
    folder.write(
        "toml",
        folder.text("info f --toml").replace(", lmc = 0", ""),
    );
    folder.write(
        "links",
        include_str!("../../../../fabric/tests/fixtures/lab-linkinfo.txt"),
    );
    for (file, hint) in [
        ("toml", ", and its LIDs would fit an LMC of up to 2."),
        ("links", "."),
    ] {
        let warning = folder
            .run(&format!("route {file} --lfts-out tables"))
            .stderr;
        let (warning, wanted) = (
            String::from_utf8(warning).unwrap(),
            format!("gives no LMC{hint} tables is for LMC 0"),
        );
        assert!(warning.contains(&wanted), "{warning}");
        folder.text(&format!("route {file} --lfts-out tables --lmc 0"));
    }
}

#[test]
fn a_loop_or_a_gap_on_a_further_lid_is_found() {
    let mut ring = Dump::torus(4, 1);
    ring.lmc = 1;
    let folder = Folder::with(&ring);
    folder.text("route f --lfts-out tables");
    let verdict = |tables: String| {
        folder.write("edited", tables);
        let (status, report) = folder.json("check f --lfts edited");
        (
            status,
            fields(&report, "credit_loop unreachable_pairs"),
            report["cycle"]["hops"][0]["lid_offset"].is_number(),
        )
    };
    let tables = folder.read("tables");
    assert_eq!(verdict(tables.clone()), (0, json!([false, 0]), false));
    assert_eq!(
        verdict(clockwise(&tables, |lid, _| lid % 2 == 1)),
        (1, json!([true, 0]), true)
    );
    assert_eq!(
        verdict(tables.replace("\n0x0015", "\n# 0x0015")),
        (1, json!([false, 3]), false)
    );
}

#[test]
fn a_loop_in_the_routes_to_switches_is_never_called_none() {
    let folder = Folder::with(Dump::torus(4, 1));
    folder.text("route f --lfts-out tables");
    assert!(
        folder
            .text("check f --lfts tables")
            .contains("credit loop  none\n")
    );
    folder.write(
        "edited",
        clockwise(&folder.read("tables"), |_, line| line.contains("# Switch")),
    );
    let text = folder.text("check f --lfts edited");
    assert!(
        text.contains("none between hosts, but one with the routes to switches"),
        "{text}"
    );
    let status = |options| folder.json(&format!("check f --lfts {options}")).0;
    assert_eq!(
        ["tables --strict", "edited", "edited --strict"].map(status),
        [0, 0, 1]
    );
    let copied = folder.run("route f --lfts edited --lfts-out copy");
    assert!(
        String::from_utf8(copied.stdout)
            .unwrap()
            .contains("credit loop  FOUND")
    );
    assert!(
        String::from_utf8(copied.stderr)
            .unwrap()
            .contains("can deadlock")
    );
}

fn slurm_lines(dump: &Dump) -> (Vec<String>, String) {
    let output = Folder::with(dump).run("export f --format slurm");
    let conf = String::from_utf8(output.stdout).unwrap();
    let lines = conf
        .lines()
        .filter_map(|line| line.strip_prefix("SwitchName="));
    (
        lines.map(String::from).collect(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn slurm_gets_host_names_and_each_group_of_switches_once() {
    let mut dump = Dump::tree(3, 2, 2);
    dump.attach("Ca", "n1 mlx5_1", "leaf1");
    dump.attach("Ca", AGGREGATION_NODE, "leaf1");
    dump.attach("Ca", "MT4123 ConnectX6 Mellanox Technologies", "leaf2");
    ["n5", "n6"].iter().for_each(|host| dump.kill(host));
    dump.node("leaf1").name = "MF0;rack 1,a[2]:MQM8700/U1".into();
    let (lines, warnings) = slurm_lines(&dump);
    assert_eq!(
        lines,
        [
            "leaf2 Nodes=n3,n4",
            "rack_1_a_2 Nodes=n1,n2",
            "spine1 Switches=leaf2,rack_1_a_2"
        ]
    );
    assert!(
        warnings.contains("1 adapter has no host name") && warnings.contains("on \"leaf2\""),
        "{warnings}"
    );

    let (lines, warnings) = slurm_lines(&Dump::torus(3, 1));
    assert_eq!(lines[2..], ["s2 Nodes=n2-0", "fabric Switches=s0,s1,s2"]);
    assert!(warnings.contains("no tree"), "{warnings}");
}

#[test]
fn the_real_slurm_loads_the_export_and_keeps_a_job_on_one_leaf() {
    let mut dump = Dump::tree(2, 2, 2);
    dump.kill("n4");
    // Slurm would take n1 and n2 if it knew nothing of the switches.
    dump.node("n2").name = "n3 HCA-1".into();
    dump.node("n3").name = "n2 HCA-1".into();
    let conf = Folder::with(&dump).text("export f --format slurm");
    let slurm = Slurm::start_with(
        "TopologyPlugin=topology/tree\n",
        &[("topology.conf", &conf)],
    );
    let shown = slurm.run("scontrol show topology").read("stdout");
    for part in [
        "leaf1 Level=0 LinkSpeed=1 Nodes=n1,n3\n",
        "Nodes=n[1-3] Switches=leaf1,leaf2",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    let placed = slurm.run("srun -N 2 hostname | sort").read("stdout");
    assert_eq!(placed, "n1\nn3\n");
}
