//! `pioneer run --link-rate`. A loaded machine is only ever slower, so these check that no job is
//! faster than its links. `cargo xtask accuracy` measures how close it comes.

use std::fs;
use std::process::Command;

use super::{json_in, number};
use crate::support::Mpi;
use crate::support::cluster::{Cluster, MACHINES};
use crate::support::job::{Job, assert_refused, run};

/// A pattern of the accuracy benchmark, on links that carry 10 MB a second.
fn pattern(options: &str, words: &str) -> Command {
    let mut command = run(&format!("--link-rate 80Mb/s --trace run.trace {options}"));
    command.arg(Mpi::Mpich.compile("../../../benches/accuracy/patterns.c"));
    command.args(words.split(' '));
    command
}

#[track_caller]
fn assert_takes_at_least(mut job: Job, seconds: f64) -> Job {
    job.finish();
    let took = number(&json_in(job.folder.path(), "report")["seconds"]);
    assert!(took >= seconds, "{took}");
    job
}

#[test]
fn short_middling_and_long_messages_take_their_time() {
    // The framing of the shortest is as long as its payload.
    for words in ["36 28000", "5000 400", "1000000 2"] {
        let mut command = pattern("-n 2", &format!("pipeline {words} 0"));
        assert_takes_at_least(Job::start(&mut command), 0.2);
    }
}

#[test]
fn each_switch_waits_for_the_header_of_a_message() {
    let mut command = run("-n 2 --topology ring:2 --link-rate 1Mb/s --trace run.trace");
    command.arg(Mpi::Mpich.compile("../../../benches/accuracy/patterns.c"));
    command.args(["all-to-all", "8", "250", "0"]);
    let mut job = Job::start(&mut command);
    assert_eq!(job.wait(), Some(0));
    assert!(number(&job.stats()["payload_bytes"]) >= 2.0 * 250.0 * 8.0);
    // Each round takes a frame of 44 bytes, and 28 bytes at each of two switches.
    let took = number(&json_in(job.folder.path(), "report")["seconds"]);
    assert!(took >= 250.0 * 100.0 * 8e-6, "{took}");
}

#[test]
fn senders_share_the_link_to_their_receiver_whatever_carries_their_frames() {
    for options in [
        "",
        "--boards relay",
        "--lanes 2 --topology ring:4 --fault cut=s0-s1@0.1s",
    ] {
        let mut command = pattern(&format!("-n 4 {options}"), "many-to-one 500000 2 0");
        assert_takes_at_least(Job::start(&mut command), 0.3);
    }
}

#[test]
fn senders_on_other_machines_share_it_too() {
    let cluster = Cluster::new();
    let options = format!("-n 3 --machines {MACHINES}");
    let job = cluster.start(&pattern(&options, "many-to-one 1000000 4 0"));
    // The receiver may be a write and a read ahead of its link.
    assert_takes_at_least(job, 0.8 - 0.12);
}

#[test]
fn rate_that_no_machine_reaches_is_warned_of() {
    let mut command = run("-n 2 --link-rate 100Tb/s");
    command.arg(Mpi::Mpich.compile("../../../benches/accuracy/patterns.c"));
    let mut job = Job::start(command.args(["pipeline", "8000000", "300", "0"]));
    job.finish();
    let said = job.read("stderr");
    assert_eq!(said.matches("100Tb/s cannot be kept").count(), 1, "{said}");
}

#[test]
fn cables_rates_are_said_to_be_unenforced_unless_they_are() {
    let folder = tempfile::tempdir().unwrap();
    let topology = folder.path().join("rated.toml");
    let text = r#"version = 1
        switches = ["s"]
        hosts = ["a", "b"]
        cables = [["s:0", "a:0", "4xHDR"], ["s:1", "b:0", "1GFC"]]"#;
    fs::write(&topology, text).unwrap();
    for (option, times, seconds) in [("", 1, 0.0), ("--link-rate cables", 0, 0.2)] {
        let topology = topology.display();
        let mut command = run(&format!(
            "-n 2 --trace run.trace --topology {topology} {option}"
        ));
        command.arg(Mpi::Mpich.compile("../../../benches/accuracy/patterns.c"));
        let job = Job::start(command.args(["pipeline", "2125000", "10", "0"]));
        let said = assert_takes_at_least(job, seconds).read("stderr");
        assert_eq!(said.matches("not enforced").count(), times, "{said}");
    }
}

#[test]
fn boards_with_serial_lines_refuse_a_rate() {
    let output = run("-n 2 --boards qemu --link-rate 1GFC")
        .arg("true")
        .output();
    assert_refused(&output.unwrap(), &["--link-rate", "qemu"]);
}
