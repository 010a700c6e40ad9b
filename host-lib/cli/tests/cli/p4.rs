//! p4 programs, started from procgroup files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::job::{Job, run};
use crate::support::p4::{RING, compile};

fn calls() -> PathBuf {
    compile("host-lib/cli/tests/programs/p4_calls.c")
}

/// Starts `command` in a folder that has a file `procgroup` with this text.
fn start(procgroup: &str, command: &mut Command) -> Job {
    let folder = TempDir::new_in("/tmp").unwrap();
    fs::write(folder.path().join("procgroup"), procgroup).unwrap();
    Job::start_in(folder, command)
}

#[test]
fn ring_of_three_passes_from_one_byte_to_a_mebibyte() {
    let ring = compile(RING);
    let procgroup = format!("local 0\r\nlocalhost\t2\t{} # the rest\r\n", ring.display());
    let mut job = start(
        &procgroup,
        run("--procgroup procgroup --topology ring:3").arg(ring),
    );
    job.finish();
    let output = job.read("stdout");
    let lengths = output
        .lines()
        .filter_map(|line| line.split_whitespace().next()?.parse::<u32>().ok());
    assert!(lengths.eq((0..=20).map(|power| 1_u32 << power)), "{output}");
    assert!(
        output.ends_with("the ring of 3 processes passed\n"),
        "{output}"
    );
    // Twelve laps of three hops at each length.
    assert_eq!(job.stats()["payload_bytes"], 12 * 3 * ((2 << 20) - 1));
}

#[test]
fn every_call_works_in_a_program_that_is_started_by_hand() {
    let bin = Path::new(env!("CARGO_BIN_EXE_pioneer")).parent().unwrap();
    let mut command = Command::new(calls());
    command
        .args(["-p4dbg", "10", "all", "-p4pg", "procgroup"])
        .env("PATH", bin);
    let mut job = start("local 2", &mut command);
    assert_eq!(job.wait(), Some(0), "{}", job.read("stderr"));
    let mut lines: Vec<_> = job.read("stdout").lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, [0, 1, 2].map(|id| format!("p{id}: alive on LINUX")));
    let errors = job.read("stderr");
    for expected in [
        "p0: p4_send: there is no process 3; the ids are 0 to 2",
        "p0: p4_recv: process 0 sent 5 bytes, but the buffer holds 2",
        "MiB in",
    ] {
        assert!(errors.contains(expected), "{errors}");
    }
}

#[test]
fn message_outlives_a_sender_that_just_exits() {
    start(
        "local 2",
        run("--procgroup procgroup").arg(calls()).arg("exit"),
    )
    .finish();
}

#[test]
fn failures_end_the_job_and_say_why() {
    for (how, expected) in [
        ("error", "p1: p4_error: out of luck: 13"),
        ("greedy", "p0: p4_recv: rank 1 is lost"),
    ] {
        let mut job = start(
            "local 2",
            run("--procgroup procgroup").arg(calls()).arg(how),
        );
        assert_eq!(job.wait(), Some(1));
        assert!(
            job.read("stderr").contains(expected),
            "{}",
            job.read("stderr")
        );
    }
    let mut job = Job::start(&mut Command::new(calls()));
    assert_eq!(job.wait(), Some(1));
    assert!(job.read("stderr").contains("no procgroup file was found"));
}
