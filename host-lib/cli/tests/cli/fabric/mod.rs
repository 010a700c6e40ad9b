//! `pioneer fabric`, as a fabric's owner runs it.

mod dumps;
mod exports;
mod health;
mod hostile;
mod opensm;
mod planes;
mod what_if;

use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};

use serde_json::{Value, json};

use crate::support::pioneer;

fn run_in(folder: &Path, line: &str) -> Output {
    pioneer()
        .current_dir(folder)
        .arg("fabric")
        .args(line.split(' '))
        .output()
        .unwrap()
}

/// The exit status and the standard output of a run that has nothing to complain of.
fn text_in(folder: &Path, line: &str) -> (i32, String) {
    let output = run_in(folder, line);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{line}");
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

fn json_in(folder: &Path, line: &str) -> (i32, Value) {
    let (status, text) = text_in(folder, &format!("{line} --json"));
    (status, serde_json::from_str(&text).unwrap())
}

fn json(line: &str) -> (i32, Value) {
    json_in(Path::new("."), line)
}

fn fields(report: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| report[key].clone()).collect()
}

#[test]
fn info_counts_a_built_in_and_the_file_that_it_writes() {
    let folder = tempfile::tempdir().unwrap();
    let (_, toml) = text_in(
        folder.path(),
        "info torus:4x4x2 --hosts-per-switch 2 --toml",
    );
    fs::write(folder.path().join("fabric"), toml).unwrap();
    let (status, info) = json_in(folder.path(), "info fabric");
    assert_eq!(
        (status, fields(&info, "switches hosts cables")),
        (0, json!([32, 64, 144]))
    );
}

#[test]
fn info_gives_data_rates() {
    let folder = tempfile::tempdir().unwrap();
    let toml = "version = 1\nswitches = ['s']\nhosts = ['h']\ncables = [['s:0', 'h', '4xFDR']]";
    fs::write(folder.path().join("fabric"), toml).unwrap();
    assert!(
        text_in(folder.path(), "info fabric")
            .1
            .contains("1 at 4xFDR, 54.54 Gb/s of data")
    );
}

#[test]
fn check_exits_with_1_only_for_a_finding() {
    let keys = "credit_loop unreachable_pairs max_paths_per_link unused_links max_hops mean_hops";
    let (status, report) = json("check ring:5");
    assert_eq!(
        (status, fields(&report, keys)),
        (0, json!([false, 0, 3, 0, 4, 3.5]))
    );
    let (status, report) = json("check ring:5 --engine minhop");
    assert_eq!(
        (status, fields(&report, keys)),
        (1, json!([true, 0, 3, 0, 4, 3.5]))
    );
}

#[test]
fn what_route_writes_check_reads() {
    let folder = tempfile::tempdir().unwrap();
    let json = |line| json_in(folder.path(), line);
    let keys = "credit_loop unreachable_pairs max_paths_per_link mean_hops";
    let export = |line| run_in(folder.path(), line).stdout;
    let routed =
        serde_json::from_slice(&export("route torus:5x3 --lfts-out tables --json")).unwrap();
    let (status, checked) = json("check torus:5x3 --lfts tables");
    assert_eq!((status, fields(&checked, keys)), (0, fields(&routed, keys)));

    export("route torus:5x3 --torus-config-out conf");
    let (status, checked) = json("check torus:5x3 --engine torus-2QoS --torus-config conf");
    assert_eq!((status, &checked["engine"]), (0, &json!("torus")));
}

#[test]
fn roots_steer_the_route_that_is_shown() {
    let folder = tempfile::tempdir().unwrap();
    for (root, hops) in [("s1", 3), ("s4", 5)] {
        fs::write(folder.path().join("roots"), root).unwrap();
        let line = "route ring:6 --engine updn --roots roots --from h0 --to 2";
        assert_eq!(
            json_in(folder.path(), line).1["hops"]
                .as_array()
                .unwrap()
                .len(),
            hops
        );
    }
}

#[test]
fn sim_exits_with_1_for_a_deadlock() {
    let keys = "messages_sent messages_delivered deadlocked reroutes";
    let (status, outcome) =
        json("sim ring:5 --traffic halo --messages 50 --size 4096 --fault cut=s0-s1@5us");
    assert_eq!(
        (status, fields(&outcome, keys)),
        (0, json!([250, 250, false, 1]))
    );
    let (status, outcome) = json("sim ring:5 --engine minhop --lanes 1 --traffic all-to-all");
    assert_eq!((status, &outcome["deadlocked"]), (1, &json!(true)));
}

#[test]
fn sim_counts_retransmits_only_under_a_fault() {
    let (_, outcome) = json("sim fattree:8x3");
    assert!(
        outcome["frames_turned_back"].as_u64() > Some(0),
        "{outcome}"
    );
    assert_eq!(outcome["retransmits"], 0);
    let (_, outcome) = json("sim fattree:8x3 --fault loss=0.01");
    assert!(outcome["retransmits"].as_u64() > Some(0), "{outcome}");
}

#[test]
fn draw_takes_its_format_from_the_file_name() {
    let folder = tempfile::tempdir().unwrap();
    let (status, svg) = text_in(folder.path(), "draw ring:5 --engine minhop");
    assert!(status == 0 && svg.starts_with("<svg") && svg.contains("credit loop"));
    text_in(folder.path(), "draw ring:5 -o ring.dot");
    assert!(
        fs::read_to_string(folder.path().join("ring.dot"))
            .unwrap()
            .starts_with("graph fabric {")
    );
}

#[test]
fn bad_input_exits_with_2_and_leaves_files_as_they_were() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old"), "Switch 8 \"a\"\n[1] \"b\"[1]\n").unwrap();
    for (line, cause) in [
        ("info missing", "missing: No such file"),
        ("info ring:0", "a ring takes its number of switches"),
        ("check old", "old:2: port 1 of \"a\" leads to \"b\""),
        ("check ring:5 --lanes 0", "--lanes"),
        (
            "check ring:5 --engine minhop --lfts old",
            "cannot be used with",
        ),
        ("check fattree:8x2 --engine torus", "it is no torus"),
        ("route ring:5 --engine torus --lfts-out old", "lane classes"),
        (
            "route ring:5 --engine updown --lfts-out old --torus-config-out new",
            "needs the engine torus",
        ),
        (
            "route ring:5 --torus-config-out new",
            "torus-2QoS cannot route",
        ),
        ("check ring:5 --without s9", "\"s9\" names no node"),
        ("check ring:5 --without s0-s2", "no cable joins"),
        (
            "check ring:5 --without s0:9",
            "port 9 of \"s0\" has no cable",
        ),
        ("check ring:5 --expect-rate fast", "expected a rate"),
        ("failures ring:5 --lfts old", "use check --lfts"),
        ("diff ring:5 old", "old:2: port 1"),
        ("route ring:5 --lfts-out no/such", "cannot write no/such"),
        ("route ring:5 --from h0 --to h5", "no host \"h5\""),
        (
            "sim ring:5 --fault cut=s0-s7@1us",
            "does not name two nodes",
        ),
        ("draw ring:5 -o ring.png", "draw writes .svg or .dot"),
    ] {
        let output = run_in(folder.path(), line);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(complaint.contains(cause), "{line}: {complaint}");
        assert_eq!(
            (output.status.code(), output.stdout.len()),
            (Some(2), 0),
            "{line}"
        );
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert!(
        fs::read_to_string(folder.path().join("old"))
            .unwrap()
            .starts_with("Switch")
    );
}

#[test]
fn a_closed_pipe_leaves_the_verdict_and_no_complaint() {
    for (line, status) in [("check ring:5 --engine minhop", 1), ("draw fattree:4x3", 0)] {
        let (_, closed) = std::io::pipe()
            .map(|(reader, writer)| (drop(reader), writer))
            .unwrap();
        let mut command = pioneer();
        command
            .arg("fabric")
            .args(line.split(' '))
            .stdout(closed)
            .stderr(Stdio::piped());
        let output = command.output().unwrap();
        assert_eq!(
            (output.status.code(), output.stderr),
            (Some(status), Vec::new()),
            "{line}"
        );
    }
}
