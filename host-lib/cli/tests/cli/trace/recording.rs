//! `pioneer run --trace`, under each library and on several machines.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use super::{assert_near, json_in, number, run_in};
use crate::support::cluster::{Cluster, MACHINES};
use crate::support::job::{Job, assert_refused, run, traffic, wait_until};
use crate::support::{Mpi, p4};

/// Waits for the job, and checks that its trace has all that the fabric delivered, and replays.
fn report_of(mut job: Job) -> Value {
    job.finish();
    let report = json_in(job.folder.path(), "report");
    assert_eq!(report["warnings"], Value::Array(Vec::new()));
    let pairs = report["pairs"].as_array().unwrap().iter();
    let carried = pairs.filter(|pair| pair["source"] != pair["destination"]);
    let bytes: f64 = carried.map(|pair| number(&pair["bytes"])).sum();
    assert_eq!(bytes, number(&job.stats()["payload_bytes"]));
    let forecast = json_in(job.folder.path(), "predict");
    assert_eq!(forecast["warnings"], report["warnings"]);
    report
}

#[test]
fn every_byte_of_either_mpi_is_recorded_and_replayed() {
    for mpi in [Mpi::Mpich, Mpi::OpenMpi] {
        let mut command = run("-n 4 --topology ring:2 --trace run.trace");
        command
            .arg(mpi.weather())
            .args(["--size", "96x480", "--steps", "20"]);
        let report = report_of(Job::start(&mut command));
        assert_eq!(report["ranks"], 4);
        assert!(number(&report["links"][0]["bytes"]) > 100_000.0);
    }
}

#[test]
fn p4_ring_is_recorded_message_by_message() {
    let report = report_of(Job::start(
        run("-n 3 --trace run.trace").arg(p4::compile(p4::RING)),
    ));
    // Twelve laps of three hops at each length.
    let sizes = report["sizes"].as_array().unwrap();
    assert!(
        sizes[1..].iter().all(|size| size["messages"] == 36),
        "{report}"
    );
    assert_eq!(sizes[20]["up_to"], 1 << 20);
}

#[test]
fn waiting_sleeping_and_sharing_a_core_are_not_computing() {
    let plain = run("-n 4 --trace run.trace");
    let allowed = procfs::process::Process::myself()
        .unwrap()
        .status()
        .unwrap();
    let mut command = Command::new("taskset");
    command.args([
        "--cpu-list",
        &allowed.cpus_allowed_list.unwrap()[0].0.to_string(),
    ]);
    command.arg(plain.get_program()).args(plain.get_args());
    let report = report_of(Job::start(
        command.arg(Mpi::OpenMpi.compile("programs/work.c")),
    ));
    for rank in 0..4 {
        let times = &report["per_rank"][rank];
        assert_near(&times["computing_seconds"], 0.05 * (rank + 1) as f64, 0.2);
    }
    assert!(number(&report["seconds"]) > 0.5);
    assert!(number(&report["per_rank"][0]["paused_seconds"]) > 0.09);
    assert_near(&report["ideal_seconds"], 0.2, 0.2);
}

#[test]
fn machines_record_one_trace_between_them() {
    let cluster = Cluster::new();
    let mut command = run(&format!("-n 6 --machines {MACHINES} --trace run.trace"));
    let job = cluster.start(command.arg(traffic(Mpi::Mpich)));
    let folder = job.folder.path().to_owned();
    wait_until("the parts are joined", || {
        folder.join("run.trace").exists() && !folder.join("run.machine2.trace").exists()
    });
    let report = report_of(job);
    let ranks = report["per_rank"].as_array().unwrap().iter();
    assert_eq!(
        ranks
            .filter(|rank| number(&rank["bytes_sent"]) > 65_000.0)
            .count(),
        6
    );
}

#[test]
fn killed_job_leaves_a_trace_that_is_read_as_far_as_it_goes() {
    for (kills_fabric, warning) in [(true, "cut short"), (false, "ended with status")] {
        let mut job = Job::with_traffic(Mpi::Mpich, "-n 3 --trace run.trace");
        let folder = job.folder.path().to_owned();
        wait_until("the trace has messages", || {
            run_in(&folder, "report").status.success()
        });
        let victim = if kills_fabric { job.id() } else { job.rank(1) };
        kill(victim, Signal::SIGKILL).unwrap();
        assert_ne!(job.wait(), Some(0));
        wait_until("all has ended", || job.leftovers().is_empty());
        let forecast = json_in(&folder, "predict");
        assert!(
            forecast["warnings"].to_string().contains(warning),
            "{forecast}"
        );
        assert!(number(&forecast["seconds"]) > 0.0);
    }
}

#[test]
fn trace_that_cannot_be_written_stops_the_job_before_it_starts() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = run("-n 1 --trace missing/run.trace");
    let output = command.args(["touch", "ran"]).current_dir(&folder).output();
    assert_refused(
        &output.unwrap(),
        &["cannot write the trace", "missing/run.trace"],
    );
    assert!(!fs::exists(folder.path().join("ran")).unwrap());
}

#[test]
fn output_that_would_replace_another_file_of_the_job_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("app"), "precious").unwrap();
    for (options, victim) in [
        ("--trace app", "the program"),
        ("--capture ./app", "the program"),
        ("--trace out --capture ./out", "--trace"),
    ] {
        let mut command = run(&format!("-n 2 {options}"));
        let output = command.arg("./app").current_dir(&folder).output();
        assert_refused(&output.unwrap(), &["would replace", victim]);
    }
    assert_eq!(fs::read(folder.path().join("app")).unwrap(), b"precious");
}
