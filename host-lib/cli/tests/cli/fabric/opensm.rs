//! Our exports in the real OpenSM, and the real tools' output in our readers, on a fabric that
//! ibsim simulates. ibdmchk is the judge.

use std::env::consts::ARCH;
use std::process::Command;

use serde_json::json;

use super::dumps::{AGGREGATION_NODE, Dump, Folder};
use super::fields;

/// `ib` runs a tool on the simulated fabric, and `sm` runs OpenSM once. Without the library a tool
/// would look for a real adapter, so that is checked first.
const START: &str = r#"
    [ -f "$LIBRARY" ]
    mount -t tmpfs tmpfs /var/cache
    mkdir /var/cache/ibutils
    export OSM_CACHE_DIR=$(mktemp -d -p "$PWD") OSM_TMP_DIR=$PWD
    ibsim -s -n f > ibsim.log 2>&1 &
    until grep -q ':ctl' /proc/net/unix; do kill -0 $!; sleep 0.02; done
    ib() { LD_PRELOAD=$LIBRARY timeout 100 "$@"; }
    sm() {
        ib opensm -o -e -s 0 -t 5000 -D 0x43 -f "$PWD/log" --dump_files_dir "$PWD" "$@"
        grep -q 'SUBNET UP' log
    }
"#;

/// Runs `script` in namespaces of its own, whose processes all end with it.
fn simulate(folder: &Folder, script: &str) {
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--map-root-user",
        "--net",
        "--mount",
        "--pid",
        "--kill-child",
        "bash",
        "-ec",
    ]);
    unshare.arg(format!("PATH=$PATH:/usr/sbin{START}{script}"));
    unshare.env(
        "LIBRARY",
        format!("/usr/lib/{ARCH}-linux-gnu/umad2sim/libumad2sim.so"),
    );
    let output = unshare.current_dir(&folder.0).output().unwrap();
    assert!(
        output.status.success(),
        "this needs `cargo xtask setup`, and namespaces: {output:?}"
    );
}

/// Loads the file `tables`, and returns what ibdmchk says of every path, those of switches too.
fn load_tables(folder: &Folder, lmc: u8) -> String {
    // ibdmchk crashes after its verdict, and knows only base LIDs.
    let script = format!(
        "sm -R file,no_fallback -U tables --lmc {lmc}
         ib ibnetdiscover > now
         touch opensm.mcfdbs
         stdbuf -oL ibdmchk -a -s opensm-subnet.lst -f opensm.fdbs -m opensm.mcfdbs > verdict || true"
    );
    simulate(folder, &script);
    folder.read("verdict")
}

fn tree_of_today() -> Dump {
    let mut dump = Dump::tree(4, 3, 2);
    dump.cut("leaf3", "spine2");
    ["leaf1", "spine1", "spine2"]
        .iter()
        .for_each(|switch| dump.attach("Ca", AGGREGATION_NODE, switch));
    dump
}

#[test]
fn opensm_runs_our_tables_with_every_path_and_no_loop() {
    let mut bare_ring = Dump::torus(6, 1);
    ["n1-0", "n2-0", "n4-0", "n5-0"]
        .iter()
        .for_each(|host| bare_ring.kill(host));
    for (dump, lmc) in [
        (Dump::torus(4, 1), 0),
        (Dump::torus(4, 1), 1),
        (bare_ring, 0),
        (Dump::torus(4, 3), 0),
        (tree_of_today(), 0),
        (tree_of_today(), 2),
    ] {
        let folder = Folder::with(&dump);
        folder.write("toml", folder.text("info f --toml"));
        let (_, routed) = folder.json(&format!("route toml --lfts-out tables --lmc {lmc}"));
        let verdict = load_tables(&folder, lmc);
        assert!(
            verdict.contains("no credit loops found") && !verdict.contains("-E-"),
            "{dump}{verdict}"
        );

        // What the switches now hold is what was written, and what was reported.
        let [written, loaded] = ["tables", "opensm-lfts.dump"].map(|file| {
            let text = folder.read(file);
            let mut entries: Vec<_> = text
                .lines()
                .filter(|line| line.starts_with("0x"))
                .map(|line| line.split(": '").next().unwrap().to_owned())
                .collect();
            entries.sort();
            entries
        });
        assert_eq!(loaded, written);
        let keys = "credit_loop switch_cycle unreachable_pairs max_paths_per_link mean_hops";
        for tables in ["opensm-lfts.dump", "opensm.fdbs"] {
            let (status, loaded) = folder.json(&format!("check now --lfts {tables}"));
            assert_eq!(
                (status, fields(&loaded, keys)),
                (0, fields(&routed, keys)),
                "{tables}"
            );
        }
    }
}

#[test]
fn opensm_loses_the_paths_of_tables_with_made_up_guids() {
    let folder = Folder::with(Dump::tree(2, 2, 2));
    let toml = folder.text("info f --toml");
    folder.write("toml", toml.split("[nodes]").next().unwrap());
    folder.run("route toml --lfts-out tables");
    assert!(load_tables(&folder, 0).contains("missing paths"));
    assert_eq!(folder.findings("check now --lfts tables --strict").0, 1);
}

#[test]
fn opensm_routes_the_torus_that_we_describe() {
    for (columns, rows) in [(5, 5), (4, 3), (6, 4), (4, 4), (3, 2)] {
        let folder = Folder::with(Dump::torus(columns, rows));
        folder.text("route f --torus-config-out conf");
        simulate(
            &folder,
            "sm -Q -R torus-2QoS,no_fallback --torus_config conf",
        );
        assert!(
            folder
                .read("log")
                .contains("torus-2QoS tables configured on all switches")
        );
        let (_, report) = folder.json("check f --lfts opensm-lfts.dump");
        assert_eq!(report["unreachable_pairs"], 0);
    }
}

#[test]
fn opensms_own_tree_is_healthy_though_it_joins_no_spines() {
    let mut dump = Dump::tree(3, 2, 2);
    ["leaf1", "spine1", "spine2"]
        .iter()
        .for_each(|switch| dump.attach("Ca", AGGREGATION_NODE, switch));
    let folder = Folder::with(&dump);
    folder.write("roots", "0xaa0400\n0xaa0500\n");
    simulate(
        &folder,
        "sm -R updn,no_fallback -a roots; ib ibnetdiscover > now",
    );
    let (status, report) = folder.json("check now --lfts opensm-lfts.dump --strict");
    assert_eq!(
        (status, fields(&report, "pairs unreachable_pairs")),
        (0, json!([30, 0]))
    );
}

#[test]
fn the_real_tools_and_ibsim_agree_with_our_reading_of_a_net() {
    let cabled = |far: &str| {
        ["w=1", "w=2 s=2", "w=4 s=4", "w=8", "w=12", "w=3 s=7"]
            .iter()
            .zip(3..)
            .map(|(rate, port)| format!("[{port}] \"{far}\"[{port}] {rate}\n"))
            .collect::<String>()
    };
    let folder = Folder::with(format!(
        "Switch 9 \"left\"\n[1] \"a\"[1]\n[2] \"b\"[1]\n{}\nSwitch 9 \"right\"\n[1] \"a\"[2]\n{}\n\
         Hca 2 \"a\"\n[1] \"left\"[1]\n[2] \"right\"[1]\n\nHca 1 \"b\"\n[1] \"left\"[2]\n",
        cabled("right"),
        cabled("left")
    ));
    simulate(
        &folder,
        "ib iblinkinfo > early; sm; ib ibnetdiscover > now; ib ibnetdiscover -p > ports
         ib iblinkinfo > nodes; ib iblinkinfo -l > lines; ib iblinkinfo -l --switches-only > switches",
    );
    for file in [
        "f",
        "early",
        "ports",
        "nodes",
        "lines",
        "switches",
        "opensm-subnet.lst",
    ] {
        let (status, diff) = folder.json(&format!("diff {file} now"));
        assert_eq!(
            (status, &diff["unchanged"]),
            (0, &json!(9)),
            "{file}: {diff}"
        );
    }
    let inactive = |file| {
        let (_, findings) = folder.findings(&format!("check {file}"));
        findings
            .iter()
            .filter(|finding| finding.starts_with("link-state"))
            .count()
    };
    assert_eq!(["early", "nodes"].map(inactive), [2, 0]);
}
