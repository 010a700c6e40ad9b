//! What `check` finds in a sick fabric, and that it finds nothing in a healthy one.

use super::dumps::{AGGREGATION_NODE, Dump, Folder};
use super::{fields, json};

/// The findings, which our own format must keep, and which `--strict` alone makes a failure.
fn findings(dump: &Dump) -> Vec<String> {
    let folder = Folder::with(dump);
    let (status, findings) = folder.findings("check f");
    assert_eq!(status, 0);
    folder.write("toml", folder.text("info f --toml"));
    let strict = (i32::from(!findings.is_empty()), findings.clone());
    assert_eq!(folder.findings("check toml --strict"), strict);
    findings
}

#[test]
fn whole_fabrics_have_no_findings() {
    for dump in [Dump::tree(4, 3, 2), Dump::torus(4, 3), Dump::torus(5, 1)] {
        assert_eq!(findings(&dump), [""; 0]);
    }
    for shape in ["fattree:8x3", "torus:4x4x2", "switch:4"] {
        assert_eq!(json(&format!("check {shape} --strict")).0, 0, "{shape}");
    }
}

#[test]
fn missing_and_duplicate_lids_are_found() {
    let mut dump = Dump::tree(2, 1, 3);
    (
        dump.node("n2").lid,
        dump.node("n3").lid,
        dump.node("spine1").lid,
    ) = (65535, 65535, 0);
    dump.node("n4").lid = dump.node("n1").lid;
    assert_eq!(
        findings(&dump),
        [
            "no-lid: n2 mlx5_0, n3 mlx5_0",
            "no-lid: spine1",
            "duplicate-lid: n1 mlx5_0, n4 mlx5_0"
        ]
    );

    let mut dump = Dump::tree(2, 1, 1);
    (dump.lmc, dump.node("spine1").lid) = (1, dump.node("n1").lid + 1);
    assert_eq!(findings(&dump), ["duplicate-lid: n1 mlx5_0, spine1"]);

    dump.nodes.iter_mut().for_each(|node| node.lid = 0);
    assert_eq!(
        findings(&dump),
        ["no-lid: leaf1, leaf2, spine1, n1 mlx5_0, n2 mlx5_0"]
    );
    assert!(
        Folder::with(&dump)
            .text("check f")
            .contains("no subnet manager has run")
    );
}

#[test]
fn slow_cables_are_found_even_where_they_are_the_local_majority() {
    for rate in ["4xSDR", "4xEDR"] {
        let mut dump = Dump::tree(3, 2, 3);
        for host in ["n4", "n5", "n6"] {
            dump.cable("leaf2", host).rates = [rate; 2];
        }
        assert_eq!(
            findings(&dump),
            ["slow-cable: leaf2, n4 mlx5_0, n5 mlx5_0, n6 mlx5_0"]
        );
    }
}

#[test]
fn an_older_family_of_hosts_is_slow_only_if_more_was_expected() {
    let mut dump = Dump::tree(2, 1, 4);
    for name in ["store1", "store2", "store3"] {
        dump.attach("Ca", name, "leaf1");
        dump.cable("leaf1", name).rates = ["4xEDR"; 2];
    }
    assert_eq!(findings(&dump), [""; 0]);
    let (_, found) = Folder::with(&dump).findings("check f --expect-rate 4xHDR");
    assert_eq!(found, ["slow-cable: leaf1, store1, store2, store3"]);
}

#[test]
fn split_ports_are_no_fault_once_expected_or_on_a_switch_in_split_mode() {
    let mut dump = Dump::tree(1, 0, 5);
    for host in ["n4", "n5"] {
        dump.cable("leaf1", host).rates = ["2xHDR"; 2];
    }
    let folder = Folder::with(&dump);
    assert!(
        folder
            .text("check f")
            .contains("for split ports give --expect-rate 2xHDR")
    );
    for rates in ["2xHDR", "4xHDR --expect-rate 2xHDR", "200Gb/s,100Gb/s"] {
        assert_eq!(
            folder.findings(&format!("check f --expect-rate {rates}")),
            (0, vec![])
        );
    }
    (6..=50).for_each(|host| dump.attach("Ca", &format!("n{host}"), "leaf1"));
    assert_eq!(findings(&dump), [""; 0]);
    let (_, found) = Folder::with(&dump).findings("check f --expect-rate 4xHDR");
    assert_eq!(found, ["slow-cable: leaf1, n4 mlx5_0, n5 mlx5_0"]);

    // The far end of this one is not split.
    dump.add("Switch", "top");
    dump.join("leaf1", "top");
    dump.cable("leaf1", "top").rates = ["2xHDR"; 2];
    assert_eq!(findings(&dump), ["slow-cable: leaf1, top"]);
}

#[test]
fn where_a_cables_ends_disagree_the_slower_counts() {
    for rates in [["4xHDR", "1xHDR"], ["1xHDR", "4xHDR"]] {
        let mut dump = Dump::tree(2, 2, 2);
        dump.cable("leaf1", "spine1").rates = rates;
        assert_eq!(
            findings(&dump),
            ["ends-disagree: leaf1, spine1", "slow-cable: leaf1, spine1"]
        );
        assert!(Folder::with(&dump).text("info f").contains("1 at 1xHDR"));
    }
}

#[test]
fn a_missing_uplink_is_named_and_healthy_links_are_not() {
    let mut dump = Dump::tree(4, 3, 2);
    dump.cut("leaf3", "spine2");
    assert_eq!(findings(&dump), ["missing-uplink: leaf3, spine2"]);
    let text = Folder::with(&dump).text("check f");
    assert!(
        text.ends_with("\"leaf3\" has 2 uplinks, not 3: none to \"spine2\"\n"),
        "{text}"
    );
    assert!(!text.contains("no route covers"), "{text}");

    let mut doubled = Dump::tree(3, 1, 2);
    ["leaf1", "leaf3"]
        .iter()
        .for_each(|leaf| doubled.join(leaf, "spine1"));
    assert!(
        Folder::with(&doubled)
            .text("check f")
            .contains("\"leaf2\" has 1 uplink, not 2: 1 of 2 to \"spine1\"")
    );
}

#[test]
fn a_large_fabrics_findings_fit_on_a_screen() {
    let mut dump = Dump::tree(40, 4, 20);
    (1..=631).for_each(|host| dump.node(&format!("n{host}")).lid = 65535);
    for leaf in 1..=15 {
        dump.cut(&format!("leaf{leaf}"), &format!("spine{}", leaf % 4 + 1));
        dump.cable(&format!("leaf{leaf}"), &format!("n{}", 20 * leaf))
            .rates = ["1xSDR"; 2];
    }
    let folder = Folder::with(&dump);
    let text = folder.text("check f");
    assert!(text.lines().count() <= 30, "{text}");
    for total in [
        "no-lid (631 ports)",
        "slow-cable (15 cables)",
        "missing-uplink (15 cables)",
    ] {
        assert!(text.contains(total), "{text}");
    }
    assert_eq!(
        folder
            .text("check f --all")
            .matches("uplinks, not 4")
            .count(),
        15
    );
}

#[test]
fn aggregation_nodes_and_routers_change_neither_the_engine_nor_the_figures() {
    let plain = Dump::tree(4, 2, 1);
    let mut full = plain.clone();
    for switch in &plain.nodes[..6] {
        full.attach("Ca", AGGREGATION_NODE, &switch.name);
    }
    full.attach("Rt", "gateway", "spine1");
    let keys = "engine pairs unreachable_pairs max_paths_per_link mean_hops health";
    let [plain, full] = [plain, full].map(Folder::with);
    assert_eq!(
        fields(&full.json("check f").1, keys),
        fields(&plain.json("check f").1, keys)
    );
    let counts = fields(
        &full.json("info f").1,
        "hosts aggregation_nodes routers planes",
    );
    assert_eq!(counts, json!([11, 6, 1, 1]));
    for traffic in ["uniform", "halo", "all-to-all"] {
        let [plain, full] =
            [&plain, &full].map(|folder| folder.json(&format!("sim f --traffic {traffic}")).1);
        let keys = "messages_planned messages_delivered channels_opened";
        assert_eq!(fields(&full, keys), fields(&plain, keys));
        assert_eq!(full["messages_delivered"], 400);
    }
}

#[test]
fn tables_that_name_a_dead_switch_are_checked() {
    let mut dump = Dump::tree(3, 2, 2);
    let folder = Folder::with(&dump);
    folder.text("route f --lfts-out tables");
    dump.kill("spine2");
    folder.write("now", &dump);
    let found = folder.findings("check now --lfts tables");
    assert_eq!(found, (1, vec!["missing-switch: spine2".to_owned()]));
    for line in [
        "check now --lfts tables",
        "check f --lfts tables --without spine2",
    ] {
        assert_eq!(folder.json(line).1["unreachable_pairs"], 12, "{line}");
    }
}

#[test]
fn a_dead_ports_lid_does_not_go_to_its_namesake() {
    for is_one_adapter in [true, false] {
        let mut dump = Dump::tree(2, 1, 2);
        match is_one_adapter {
            true => dump.join("leaf2", "n1"),
            false => dump.attach("Ca", "n1 mlx5_0", "leaf2"),
        }
        let folder = Folder::with(&dump);
        folder.text("route f --lfts-out tables");
        dump.cut("leaf2", "n1");
        folder.write("now", &dump);
        let (status, report) = folder.json("check now --lfts tables --strict");
        let note = "adapters in the tables that the topology lacks: 1";
        assert_eq!(
            (
                status,
                fields(&report, "pairs unreachable_pairs health notes")
            ),
            (0, json!([12, 0, [], [note]]))
        );
    }
}

#[test]
fn draw_marks_the_findings() {
    let mut dump = Dump::tree(4, 3, 2);
    let folder = Folder::with(&dump);
    let is_marked = |line| folder.text(line).contains("#c2008f");
    assert!(!is_marked("draw f") && !is_marked("draw f --format dot"));
    dump.cut("leaf3", "spine2");
    dump.cable("leaf1", "spine1").rates = ["1xHDR"; 2];
    dump.node("n3").lid = 65535;
    folder.write("f", &dump);
    for picture in ["draw f", "draw f --format dot"].map(|line| folder.text(line)) {
        for mark in [
            "leaf3 to spine2: 0 cables",
            "with an uplink missing",
            "with a slow or inactive cable",
            "no-lid: 1 port has",
        ] {
            assert!(picture.contains(mark), "{mark}: {picture}");
        }
    }
    assert!(
        folder
            .text("draw f --without spine3")
            .contains("with a cable taken out")
    );
}
