//! How the ranks and machines of a job find each other, and what is said when they cannot.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use super::control::link;
use crate::support::cluster::{Cluster, MACHINES, wait_at};
use crate::support::job::{Job, run, traffic, wait_until};
use crate::support::{Mpi, p4, pioneer};

const KEY: &str = "the key of this test's job";
const OTHER_KEY: &str = "the key of some other job";
/// Far less than the minute after which a job gives up on a machine.
const AT_ONCE: Duration = Duration::from_secs(40);

/// Starts one rank by hand on a machine, with `words` after `pioneer join`.
fn join(cluster: &Cluster, (machine, rank): (usize, usize), key: &str, words: &str) -> Job {
    let mut command = cluster.machines[machine].enter();
    command
        .arg("env")
        .arg(format!("TMPDIR={}", cluster.scratch.path().display()));
    command.args([format!("PIONEER_RANK={rank}"), format!("PIONEER_KEY={key}")]);
    command.arg(pioneer().get_program()).arg("join");
    Job::start(command.args(words.split(' ')))
}

#[track_caller]
fn wait_for_line(job: &Job, line: &str) {
    wait_until(line, || job.read("stderr").contains(line));
}

#[track_caller]
fn assert_ends_at_once(job: &mut Job, status: i32, cause: &str) {
    let started = Instant::now();
    assert_eq!(job.wait(), Some(status), "{}", job.read("stderr"));
    assert!(job.read("stderr").contains(cause), "{}", job.read("stderr"));
    assert!(started.elapsed() < AT_ONCE);
}

#[test]
fn two_jobs_share_machines_and_even_a_key_with_no_port_chosen() {
    let cluster = Cluster::new();
    let key = tempfile::NamedTempFile::new().unwrap();
    fs::write(&key, KEY).unwrap();
    let options = format!(
        "-n 6 --machines 10.9.0.[1-2,3] --key-file {}",
        key.path().display()
    );
    let mut by_hand = std::process::Command::new(Mpi::Mpich.program("mpiexec"));
    by_hand.args(["-hosts", MACHINES, "-ppn", "1", "-n", "6"]);
    by_hand.arg(pioneer().get_program()).arg("join");
    by_hand.args(options.split(' ')).args(["--slots", "1,1,1"]);
    let mut jobs = [run(&options), run(&options), by_hand]
        .map(|mut command| cluster.start(command.arg(traffic(Mpi::Mpich)).arg("stop")));
    for job in &jobs {
        wait_at(job, "s2", "messages flow", |stats| {
            stats["payload_bytes"].as_u64() > Some(1 << 16)
        });
    }
    jobs[..2].iter_mut().for_each(Job::finish);
    fs::write(jobs[2].folder.path().join("stop"), "").unwrap();
    assert_eq!(jobs[2].wait(), Some(0));
    for job in &jobs {
        assert_eq!(job.read("stdout"), "6 ranks agree\n");
        assert!(!job.read("stderr").contains("cannot join"));
    }
}

#[test]
fn rank_attaches_only_to_its_own_job_though_another_awaits_the_same_rank() {
    let cluster = Cluster::new();
    let words = "-n 4 --machines 10.9.0.1,10.9.0.2 printenv PIONEER_FABRIC";
    let start = |place, key| join(&cluster, place, key, words);
    let mut ours = vec![start((0, 0), KEY), start((0, 1), KEY), start((1, 2), KEY)];
    wait_until("the fabric is up", || !ours[2].read("stdout").is_empty());
    let mut theirs = vec![start((1, 3), OTHER_KEY)];
    wait_for_line(&theirs[0], "rank 3 is waiting for its machine's fabric");
    wait_for_line(&ours[2], "waiting for rank 3 to start on 10.9.0.2");
    assert!(theirs[0].read("stderr").contains("another key"));

    theirs.extend([(0, 0), (0, 1), (1, 2)].map(|place| start(place, OTHER_KEY)));
    ours.push(start((1, 3), KEY));
    for rank in ours.iter_mut().chain(&mut theirs) {
        assert_eq!(rank.wait(), Some(0), "{}", rank.read("stderr"));
    }
    assert_eq!(ours[3].read("stdout"), ours[2].read("stdout"));
    assert_eq!(theirs[0].read("stdout"), theirs[3].read("stdout"));
    assert_ne!(ours[3].read("stdout"), theirs[0].read("stdout"));
}

#[test]
fn suspended_jobs_hold_up_neither_a_start_nor_the_list_of_jobs() {
    let cluster = Cluster::new();
    let words = |port| format!("-n 2 --machines 10.9.0.1:{port} sh -c :>started");
    let others =
        [7001, 7002, 7003, 7004, 7005].map(|port| join(&cluster, (0, 0), KEY, &words(port)));
    for other in &others {
        wait_until("it starts", || other.folder.path().join("started").exists());
        kill(other.id(), Signal::SIGSTOP).unwrap();
    }
    let started = Instant::now();
    let statuses = [0, 1]
        .map(|rank| join(&cluster, (0, rank), KEY, &words(7000)))
        .map(|mut rank| rank.wait());
    let list = pioneer()
        .arg("jobs")
        .env("TMPDIR", cluster.scratch.path())
        .output();
    let took = started.elapsed();
    for other in &others {
        kill(other.id(), Signal::SIGCONT).unwrap();
    }
    assert_eq!(statuses, [Some(0); 2]);
    assert!(
        String::from_utf8_lossy(&list.unwrap().stdout)
            .matches("suspended")
            .count()
            >= 5
    );
    assert!(took < AT_ONCE, "{took:?}");
}

#[test]
fn wrong_key_is_named_on_both_machines_and_does_not_end_the_job_that_it_dials() {
    let cluster = Cluster::new();
    for machines in ["10.9.0.1:7000,10.9.0.2", "10.9.0.1,10.9.0.2"] {
        let words = format!("-n 2 --machines {machines} true");
        let mut first = join(&cluster, (0, 0), KEY, &words);
        let mut wrong = join(&cluster, (1, 1), OTHER_KEY, &words);
        assert_ends_at_once(&mut wrong, 1, "it has another key");
        wait_for_line(&first, "it did not prove the job's key");
        assert_eq!(join(&cluster, (1, 1), KEY, &words).wait(), Some(0));
        assert_eq!(first.wait(), Some(0));
    }
}

#[test]
fn option_that_differs_is_named_at_once_between_machines_and_within_one() {
    let cluster = Cluster::new();
    let words = |more| format!("--machines 10.9.0.1,10.9.0.2 {more} true");
    for (other, option) in [
        ("-n 3", "(-n)"),
        ("-n 4 --lanes 2", "--lanes"),
        ("-n 4 --topology ring:4", "--topology"),
        ("-n 4 --boards relay", "--boards"),
        ("-n 4 --engine updown", "--engine"),
    ] {
        let first = join(&cluster, (0, 0), KEY, &words("-n 4"));
        let mut beside = join(&cluster, (0, 1), KEY, &words(other));
        assert_ends_at_once(&mut beside, 2, option.trim_matches(['(', ')']));
        for mut machine in [first, join(&cluster, (1, 2), KEY, &words(other))] {
            assert_ends_at_once(&mut machine, 1, option);
        }
    }
}

#[test]
fn machine_that_never_starts_is_named_by_those_before_and_after_it() {
    let cluster = Cluster::new();
    let words = format!("-n 3 --machines {MACHINES} true");
    for rank in [0, 2].map(|rank| join(&cluster, (rank, rank), KEY, &words)) {
        wait_for_line(&rank, "waiting for machine 1 (10.9.0.2) to join the job");
    }
}

#[test]
fn rank_that_never_opens_its_nic_is_named_to_those_that_wait_for_it() {
    let script = r#"[ $PIONEER_RANK = 1 ] || exec "$0" 0 receive 1"#;
    let job = Job::start(
        run("-n 2")
            .args(["sh", "-c", script])
            .arg(p4::compile(p4::STEPS)),
    );
    wait_for_line(&job, "waiting for rank 1 to attach");
}

#[test]
fn one_cut_in_a_large_fabric_is_one_reroute_and_each_machine_answers_meanwhile() {
    let cluster = Cluster::new();
    let words = "-n 2 --machines 10.9.0.1,10.9.0.2 --slots 1,1 --topology torus:32x32 sleep 1000";
    let start = |rank: usize| {
        let mut command = cluster.machines[rank].enter();
        command.envs([("PIONEER_RANK", &*rank.to_string()), ("PIONEER_KEY", KEY)]);
        Job::start(
            command
                .arg(pioneer().get_program())
                .arg("join")
                .args(words.split(' ')),
        )
    };
    let mut machines = [0, 1].map(start);
    let is_up = |link: &Value| link["up"] == true;
    for machine in &mut machines {
        machine.wait_for("every cable is up", |stats| {
            stats["links"].as_array().unwrap().iter().all(is_up)
        });
    }
    assert!(machines[0].control("cut s0-s1").status.success());
    let meanwhile = machines[0].wait_for("the fabric answers", |_| true);
    assert_eq!(link(&meanwhile, "s0", "s1")["up"], false);
    assert_eq!(meanwhile["reroutes"], 0, "it answered only after routing");
    for machine in &mut machines {
        let stats = machine.wait_for("both ends have reported", |stats| {
            stats["epoch"].as_u64() >= Some(2)
        });
        assert_eq!(
            (&stats["reroutes"], &stats["epoch"]),
            (&1.into(), &2.into())
        );
    }
}

#[test]
fn signal_ends_a_job_whose_first_routes_are_still_being_computed() {
    let mut job = Job::start(run("-n 2 --topology torus:32x32").args(["touch", "started"]));
    wait_until("the fabric says that it is starting", || {
        String::from_utf8_lossy(&job.control("cut s0-s1").stderr).contains("still starting")
    });
    kill(job.id(), Signal::SIGINT).unwrap();
    assert_eq!(job.wait(), Some(130));
    assert!(!job.folder.path().join("started").exists());
    assert_eq!(job.stats()["frames"], 0);
    assert_eq!(job.leftovers(), [""; 0]);
}

#[test]
fn fabric_raises_its_limit_on_descriptors_and_ranks_keep_the_users() {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"ulimit -Sn 100; ulimit -Hn 900; exec "$0" "$@""#]);
    command
        .arg(pioneer().get_program())
        .args(["run", "-n", "1", "sh", "-c"]);
    let script = "ulimit -Sn; cat /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/limits";
    let mut job = Job::start(command.arg(script));
    assert_eq!(job.wait(), Some(0), "{}", job.read("stderr"));
    let words = job
        .read("stdout")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        words.starts_with("100 ") && words.contains("open files 900 900"),
        "{words}"
    );
}
