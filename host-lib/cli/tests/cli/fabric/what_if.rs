//! `diff`, `check --without` and `failures`, and the names that they take.

use serde_json::Value;

use super::dumps::{AGGREGATION_NODE, Dump, Folder, joined};
use super::{fields, json};
use crate::support::job::assert_refused;

/// The exit status, and each difference as `kind name:port name:port`.
fn differences(folder: &Folder, line: &str) -> (i32, Vec<String>) {
    let (status, diff) = folder.json(line);
    let spelled = |kind: &str, cable: &Value| {
        let [a, b] = [0, 1]
            .map(|side| &cable["ends"][side])
            .map(|end| format!("{}:{}", end["name"].as_str().unwrap(), end["port"]));
        format!("{kind} {a} {b}")
    };
    let list = |key: &str| diff[key].as_array().unwrap();
    let mut found: Vec<_> = ["added", "removed"]
        .iter()
        .flat_map(|kind| list(kind).iter().map(|cable| spelled(kind, cable)))
        .collect();
    found.extend(
        list("changed")
            .iter()
            .map(|change| spelled(change["kind"].as_str().unwrap(), &change["new"])),
    );
    (status, found)
}

#[test]
fn diff_lists_the_cables_added_removed_moved_and_slowed() {
    let mut dump = Dump::tree(3, 2, 2);
    let folder = Folder::with(&dump);
    assert_eq!(differences(&folder, "diff f f"), (0, vec![]));
    dump.cut("leaf1", "spine2");
    dump.cut("leaf2", "n3");
    dump.cut("leaf3", "spine1");
    dump.join("leaf3", "spine1");
    dump.attach("Ca", "n7", "leaf1");
    dump.cable("leaf2", "spine1").rates = ["4xEDR"; 2];
    dump.cable("leaf1", "n1").ends[0] = (2, 9);
    // A new name does not hide a GUID, nor a new GUID a name.
    dump.node("n2").name = "renamed".into();
    dump.node("n6").guid = 0xbb_0000;
    folder.write("now", &dump);
    let (status, found) = differences(&folder, "diff f now");
    assert_eq!(
        found,
        [
            "added leaf1:5 n7:1",
            "removed leaf1:2 spine2:1",
            "removed leaf2:3 n3 mlx5_0:1",
            "slowed leaf2:1 spine1:2",
            "moved leaf3:9 n1 mlx5_0:1",
            "moved leaf3:5 spine1:4",
        ]
    );
    let (_, diff) = folder.json("diff f now");
    let nodes = ["added_nodes", "removed_nodes", "replaced_nodes"].map(|key| joined(&diff[key]));
    assert_eq!(
        (status, nodes),
        (1, ["n7", "n3 mlx5_0", "n6 mlx5_0"].map(String::from))
    );
}

#[test]
fn a_plan_typed_by_hand_matches_the_dump_of_its_fabric() {
    let mut dump = Dump::tree(1, 1, 2);
    dump.attach("Ca", AGGREGATION_NODE, "leaf1");
    dump.node("leaf1").name = "MF0;leaf1:MQM8700/U1".into();
    let folder = Folder::with(&dump);
    let plan = "version = 1\nswitches = ['leaf1', 'spine1']\nhosts = ['n1', 'n2']\n\
                cables = [['leaf1:1', 'spine1:1'], ['leaf1:2', 'n1'], ['leaf1:3', 'n2']]";
    folder.write("plan", plan);
    assert_eq!(differences(&folder, "diff plan f"), (0, vec![]));
    folder.write(
        "plan",
        plan.replace(":2', 'n1'", ":2', 'n2'")
            .replace(":3', 'n2'", ":3', 'n1'"),
    );
    let swapped = ["moved leaf1:2 n2:0", "moved leaf1:3 n1:0"].map(String::from);
    let (status, mut found) = differences(&folder, "diff f plan");
    found.sort();
    assert_eq!((status, found), (1, swapped.into()));
}

#[test]
fn check_without_a_part_keeps_the_routes_or_makes_new_ones() {
    let folder = Folder::with(Dump::tree(3, 2, 2));
    for (options, status, unreachable_and_cut_off) in [
        ("spine1", 0, [0, 0]),
        ("spine1 --no-reroute", 1, [12, 0]),
        ("leaf1-spine1", 0, [0, 0]),
        ("leaf1:1 --no-reroute", 1, [8, 0]),
        ("leaf1-spine1 --without spine2-leaf1", 1, [16, 2]),
        ("leaf2", 1, [18, 2]),
        ("n1", 1, [10, 1]),
    ] {
        let (found, report) = folder.json(&format!("check f --without {options}"));
        let counts = fields(&report, "unreachable_pairs hosts_cut_off");
        assert_eq!(
            (found, counts),
            (status, json!(unreachable_and_cut_off)),
            "{options}"
        );
    }
}

#[test]
fn a_machine_goes_with_all_its_adapters_but_namesakes_are_not_one() {
    let mut dump = Dump::tree(2, 1, 2);
    for (name, leaf) in [
        ("n1 mlx5_1", "leaf2"),
        ("new HCA-1", "leaf1"),
        ("new HCA-1", "leaf2"),
    ] {
        dump.attach("Ca", name, leaf);
    }
    let folder = Folder::with(&dump);
    for (part, adapters) in [
        ("n1", &["n1 mlx5_0", "n1 mlx5_1"][..]),
        ("n1-leaf2", &["n1 mlx5_1"]),
    ] {
        let (_, report) = folder.json(&format!("check f --without {part}"));
        let cut_off = report["cut_off"].as_array().unwrap().iter();
        assert_eq!(
            Vec::from_iter(cut_off.map(|port| port["name"].as_str().unwrap())),
            adapters
        );
    }
    assert_refused(&folder.run("check f --without new"), &["several nodes"]);
}

#[test]
fn a_guid_or_a_lid_names_a_node_anywhere() {
    let mut dump = Dump::tree(2, 2, 2);
    dump.lmc = 1;
    let folder = Folder::with(&dump);
    let with_names = |[leaf, spine, host]: [&str; 3]| {
        folder.write("roots", spine);
        [
            format!("check f --without {spine}"),
            format!("check f --without {leaf}-{spine}"),
            format!("route f --from {host} --to n4 --engine updown --roots roots"),
            format!("sim f --fault cut={leaf}-{spine}@2us"),
            format!("sim f --fault reboot={spine}@2us"),
        ]
        .map(|line| folder.json(&line))
    };
    let by_name = with_names(["leaf1", "spine2", "n1"]);
    assert_eq!(by_name[2].1["hops"][1]["switch"], "spine2");
    for names in [
        ["lid:4", "lid:0x10", "lid:21"],
        ["0xaa0100", "0x0000000000AA0400", "0xaa0501"],
        ["S-0000000000aa0100", "0000000000aa0400", "0xaa0500"],
    ] {
        assert_eq!(with_names(names), by_name, "{names:?}");
    }
}

#[test]
fn each_failure_has_the_figures_of_checking_without_it() {
    let mut dump = Dump::tree(3, 2, 2);
    dump.add("Switch", "annex");
    dump.join("leaf1", "annex");
    ["x1", "x2", "x3"]
        .iter()
        .for_each(|host| dump.attach("Ca", host, "annex"));
    let folder = Folder::with(&dump);
    let (status, report) = folder.json("failures f");
    let failures = report["failures"].as_array().unwrap();
    assert_eq!((status, failures.len()), (0, 6 + 7 + 9));
    assert_eq!(
        fields(&failures[0], "kind fails hosts_cut_off"),
        json!(["switch", "leaf1", 5])
    );
    let keys = "hosts_cut_off max_paths_per_link";
    for failure in failures {
        let (_, checked) = folder.json(&format!(
            "check f --without {}",
            failure["fails"].as_str().unwrap()
        ));
        assert_eq!(
            (fields(failure, keys), &failure["estimated"]),
            (fields(&checked, keys), &json!(false)),
            "{failure}"
        );
    }
    let rank = |failure: &Value| {
        keys.split(' ')
            .map(|key| failure[key].as_u64())
            .collect::<Vec<_>>()
    };
    assert!(failures.iter().rev().map(rank).is_sorted());
}

#[test]
fn failures_of_a_large_fabric_say_which_loads_are_estimates() {
    let (_, report) = json("failures fattree:24x3");
    let failures = report["failures"].as_array().unwrap();
    assert_eq!(failures.len(), 720 + 6912 + 3456);
    assert!(
        failures[..288]
            .iter()
            .all(|failure| failure["hosts_cut_off"] == 12)
    );
    let is_estimate =
        |failure: &&Value| failure["estimated"] == true && failure["hosts_cut_off"] == 0;
    let estimate = failures.iter().find(is_estimate).unwrap();
    let (_, checked) = json(&format!(
        "check fattree:24x3 --without {}",
        estimate["fails"].as_str().unwrap()
    ));
    let [guess, exact] =
        [estimate, &checked].map(|figures| figures["max_paths_per_link"].as_f64().unwrap());
    assert!((guess / exact - 1.0).abs() < 0.1, "{guess} for {exact}");
}
