//! A job on three machines, each a network namespace that the test makes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use super::control::link;
use crate::support::cluster::{Cluster, MACHINES, fabric_of, wait_at};
use crate::support::job::{Job, assert_refused, run, traffic};
use crate::support::{Mpi, p4, pioneer};

fn checksum(output: &str) -> &str {
    output
        .lines()
        .find(|line| line.starts_with("checksum"))
        .unwrap()
}

#[test]
fn weather_crosses_three_machines_and_loses_nothing_to_a_broken_cable() {
    let weather = Mpi::Mpich.weather();
    let forecast = ["--size", "96x48", "--steps", "1000"];
    let mut alone = Job::start(run("-n 1").arg(&weather).args(forecast));
    assert_eq!(alone.wait(), Some(0));

    let cluster = Cluster::new();
    let mut command = run(&format!(
        "-n 6 --machines {MACHINES} --fault cut=s0-s1@0.02s"
    ));
    let mut job = cluster.start(command.arg(&weather).args(forecast));
    job.finish();
    assert_eq!(
        checksum(&job.read("stdout")),
        checksum(&alone.read("stdout"))
    );
    let stats = job.stats();
    assert_eq!(stats["hosts"].as_array().unwrap().len(), 6);
    assert_eq!(link(&stats, "s0", "s1")["downs"], 1);
    for (from, to) in [("s0", "s2"), ("s2", "s0"), ("s1", "s2"), ("s2", "s1")] {
        let cable = link(&stats, from, to);
        assert_eq!(cable["medium"], "tcp");
        assert!(cable["bytes"].as_u64().unwrap() > 100_000, "{cable}");
    }
}

#[test]
fn job_goes_on_while_strangers_are_turned_away_and_a_cable_is_redialled() {
    let cluster = Cluster::new();
    let mut command = run(&format!("-n 6 --machines {MACHINES}"));
    let mut job = cluster.start(command.arg(traffic(Mpi::Mpich)).arg("stop"));
    for switch in ["s0", "s1", "s2"] {
        wait_at(&job, switch, "messages flow", |stats| {
            stats["payload_bytes"] != 0
        });
    }
    let turned_away = |least| {
        let enough = |stats: &Value| stats["turned_away"].as_u64().unwrap() >= least;
        wait_at(&job, "s0", "a stranger is turned away", enough);
    };
    // Each of these ends only when the fabric hangs up.
    let connect = "exec 3<>/dev/tcp/10.9.0.1/7460";
    let hear_out = "timeout 100 cat <&3 >/dev/null 2>&1 || [ $? = 1 ]";
    cluster
        .login
        .shell(&format!("{connect}; printf %0500d 0 >&3; {hear_out}"));
    turned_away(1);
    cluster.login.shell(&format!("{connect}; {hear_out}"));
    turned_away(2);
    let mut impostor = cluster.machines[2].enter();
    impostor
        .arg(pioneer().get_program())
        .args(["join", "-n", "6", "--machines", MACHINES]);
    impostor.envs([
        ("PIONEER_RANK", "4"),
        ("PIONEER_KEY", "not the key of this job"),
    ]);
    let impostor = Job::start(impostor.args(["sleep", "1000"]));
    turned_away(3);
    drop(impostor);

    let (id, _) = fabric_of(&job, "s0").unwrap();
    for (verb, is_up) in [("cut", false), ("repair", true)] {
        assert!(
            job.neighbour(&format!("{verb} s0-s1 --job {id}"))
                .status()
                .unwrap()
                .success()
        );
        wait_at(&job, "s1", verb, |stats| {
            link(stats, "s1", "s0")["up"] == is_up
        });
    }
    job.finish();
    assert_eq!(job.read("stdout"), "6 ranks agree\n");
}

#[test]
fn killed_rank_ends_the_job_on_every_machine() {
    let cluster = Cluster::new();
    let mut command = run(&format!("-n 6 --machines {MACHINES}"));
    let mut job = cluster.start(command.arg(traffic(Mpi::Mpich)).arg("stop"));
    wait_at(&job, "s1", "messages flow", |stats| {
        stats["hosts"][1]["payload_bytes"].as_u64() > Some(1 << 16)
    });
    kill(job.rank(3), Signal::SIGKILL).unwrap();
    assert!(job.wait().is_some_and(|status| status != 0));
    assert_eq!(job.leftovers(), [""; 0]);
    assert_eq!(job.stats()["hosts"].as_array().unwrap().len(), 6);
}

#[test]
fn rank_that_exits_is_reported_to_one_that_waits_on_another_machine() {
    let cluster = Cluster::new();
    let hydra = Mpi::Mpich.program("mpiexec");
    let mut command = run(&format!(
        "-n 3 --machines {MACHINES} --launcher {}",
        hydra.display()
    ));
    // Rank 1 leaves a message behind, and rank 2 never opens a channel.
    let steps = "1 send 0  0 receive 1  0 receive 1  0 receive 2";
    command.arg(p4::compile(p4::STEPS));
    let mut job = cluster.start(command.args(steps.split_whitespace()));
    assert_eq!(job.wait(), Some(0), "{}", job.read("stderr"));
    assert_eq!(job.read("stdout"), "p0: hello from 1\n");
    let errors = job.read("stderr");
    for rank in [1, 2] {
        assert!(
            errors.contains(&format!("host {rank} has ended")),
            "{errors}"
        );
    }
    assert_eq!(job.stats()["payload_bytes"], 6);
}

#[test]
fn join_refuses_a_rank_that_is_no_number() {
    let mut join = pioneer();
    join.args(["join", "-n", "1", "--machines", "127.0.0.1", "true"]);
    join.envs([("PMI_RANK", "first"), ("SLURM_PROCID", "0")]);
    assert_refused(&join.output().unwrap(), &["PMI_RANK", "not a rank"]);
}

#[test]
fn key_file_that_others_can_read_is_refused() {
    let key = tempfile::NamedTempFile::new().unwrap();
    fs::write(&key, "0123456789abcdef").unwrap();
    fs::set_permissions(&key, fs::Permissions::from_mode(0o644)).unwrap();
    let mut join = pioneer();
    join.args(["join", "-n", "1", "--machines", "127.0.0.1", "--key-file"])
        .arg(key.path());
    assert_refused(
        &join.arg("true").env("PMI_RANK", "0").output().unwrap(),
        &["chmod 600"],
    );
}

#[test]
fn procgroup_file_places_its_processes_through_hydra() {
    run_procgroup(Mpi::Mpich);
}

#[test]
fn procgroup_file_places_its_processes_and_keeps_the_key_through_open_mpi() {
    run_procgroup(Mpi::OpenMpi);
}

fn run_procgroup(mpi: Mpi) {
    let cluster = Cluster::new();
    let ring = p4::compile(p4::RING);
    let procgroup = tempfile::NamedTempFile::new().unwrap();
    let lines = ["10.9.0.1 0", "10.9.0.2 2", "10.9.0.1 1"];
    fs::write(
        &procgroup,
        lines
            .map(|line| format!("{line} {}\n", ring.display()))
            .concat(),
    )
    .unwrap();
    let (file, launcher) = (procgroup.path().display(), mpi.program("mpiexec"));
    let mut command = run(&format!(
        "--procgroup {file} --launcher {}",
        launcher.display()
    ));
    let mut job = cluster.start(command.arg(&ring).args(["1024", "65536", "1"]));
    job.finish();
    assert!(
        job.read("stdout")
            .contains("the ring of 4 processes passed")
    );
    let stats = job.stats();
    for (from, to) in [("s0", "s1"), ("s1", "s2"), ("s2", "s0")] {
        assert!(link(&stats, from, to)["bytes"].as_u64().unwrap() > 3 * 65536);
    }
}
