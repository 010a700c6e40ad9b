//! Finding, watching and disturbing running jobs.

use std::process::Command;

use serde_json::Value;

use crate::support::job::{Job, assert_refused, run, wait_until};
use crate::support::{Mpi, pioneer};

pub(super) fn link<'a>(stats: &'a Value, from: &str, to: &str) -> &'a Value {
    let links = stats["links"].as_array().unwrap();
    links
        .iter()
        .find(|link| link["from"] == from && link["to"] == to)
        .unwrap()
}

#[test]
fn job_survives_a_cut_a_repair_and_a_reboot_from_the_command_line() {
    let mut job = Job::with_traffic(Mpi::Mpich, "-n 3 --topology ring:3");
    assert_refused(&job.control("cut s0-s9"), &["s0-s9"]);
    assert_refused(&job.control("reboot s9"), &["s9"]);

    assert!(job.control("cut s0-s1").status.success());
    job.wait_for("the link is down", |stats| {
        link(stats, "s0", "s1")["up"] == false
    });
    job.wait_for_traffic();
    let tables = String::from_utf8(job.control("top").stdout).unwrap();
    assert_eq!(
        tables.lines().filter(|line| line.contains("DOWN ")).count(),
        2,
        "{tables}"
    );

    assert!(job.control("repair s0-s1").status.success());
    job.wait_for("the link is up", |stats| {
        link(stats, "s0", "s1")["up"] == true
    });
    assert!(job.control("reboot s1").status.success());
    job.wait_for("the switch is back", |stats| {
        stats["switches"][1]["reboots"] == 1 && stats["switches"][1]["up"] == true
    });
    job.wait_for_traffic();
    job.finish();
    assert!(job.stats()["reroutes"].as_u64().unwrap() >= 2);
}

#[test]
fn two_jobs_at_once_keep_apart() {
    let mut first = Job::with_traffic(Mpi::Mpich, "-n 3 --topology ring:3");
    let mut second = Job::with_traffic(Mpi::OpenMpi, "-n 3 --topology ring:3");
    let listing = String::from_utf8(first.neighbour("jobs").output().unwrap().stdout).unwrap();
    let line = listing
        .lines()
        .find(|line| line.trim().starts_with(&format!("{} ", first.id())));
    assert!(
        line.is_some_and(|line| line.contains("ring:3") && line.ends_with("stop")),
        "{listing}"
    );

    assert!(first.control("cut s0-s1").status.success());
    first.wait_for_traffic();
    first.finish();
    second.wait_for_traffic();
    second.finish();
    assert_ne!(first.stats()["reroutes"], 0);
    assert_eq!(second.stats()["reroutes"], 0);
    assert_refused(&first.control("top"), &["no running job"]);
}

#[test]
fn command_inside_a_job_means_that_job() {
    let mut command = run("--topology ring:3");
    command.args([
        "sh",
        "-c",
        "\"$0\" cut s1-s2 && until [ -e stop ]; do sleep 0.05; done",
    ]);
    let mut job = Job::start(command.arg(pioneer().get_program()));
    job.wait_for("the link is down", |stats| {
        link(stats, "s1", "s2")["up"] == false
    });
}

#[test]
fn top_draws_each_table_on_a_terminal_and_quits() {
    let job = Job::with_traffic(Mpi::Mpich, "-n 2 --topology ring:2");
    let tmux = |words: &[&str]| {
        let mut tmux = Command::new("tmux");
        tmux.env("TMPDIR", job.scratch())
            .args(["-f", "/dev/null", "-S"]);
        tmux.arg(job.folder.path().join("tmux"))
            .args(words)
            .output()
            .unwrap()
    };
    let shows =
        |text: &str| String::from_utf8_lossy(&tmux(&["capture-pane", "-p"]).stdout).contains(text);
    let top = [
        env!("CARGO_BIN_EXE_pioneer"),
        "top",
        "--job",
        &job.id().to_string(),
    ];
    assert!(
        tmux(&[&["new-session", "-d"], &top[..]].concat())
            .status
            .success()
    );
    for heading in ["CARRIED", "REBOOTS", "REJECTED"] {
        wait_until(heading, || shows(heading));
        tmux(&["send-keys", "Tab"]);
    }
    tmux(&["send-keys", "q"]);
    wait_until("top has quit", || !tmux(&["has-session"]).status.success());
}
