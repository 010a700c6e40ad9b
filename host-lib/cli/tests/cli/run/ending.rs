//! However a job ends, its counters are written and nothing is left behind.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::fcntl::{OFlag, open};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use crate::support::job::{Job, run, wait_until};
use crate::support::{Mpi, pioneer};

/// How long a job may outlive the cause of its end, by `docs/faults.md`.
const ENDING: Duration = Duration::from_secs(3);
/// How long a fabric may stay split, by the same page.
const SPLIT: Duration = Duration::from_secs(10);
/// The last SIGKILL is due at the limit itself, and a busy machine delivers it a little later.
const SCHEDULING: Duration = Duration::from_millis(500);

/// Waits until nothing is left of the job, and fails if any of it is seen after `limit`.
fn assert_gone_within(limit: Duration, job: &Job) {
    let start = Instant::now();
    wait_until("nothing is left of the job", || {
        // The clock is read first, so a delay in this thread never counts against the job.
        let (age, left) = (start.elapsed(), job.leftovers());
        assert!(
            left.is_empty() || age < limit + SCHEDULING,
            "{left:?} after {age:?}"
        );
        left.is_empty()
    });
}

fn assert_tidy(job: &Job) {
    assert_eq!(job.leftovers(), [""; 0]);
    assert!(job.stats()["payload_bytes"].is_u64());
}

#[test]
fn first_failure_ends_the_other_ranks_and_is_the_status() {
    let script = "[ $PIONEER_RANK = 1 ] && exit 7; sleep 1000";
    let mut job = Job::start(run("-n 3").args(["sh", "-c", script]));
    assert_eq!(job.wait(), Some(7));
    assert_eq!(job.read("stderr"), "pioneer: rank 1 exited with status 7\n");
    assert_tidy(&job);
}

#[test]
fn daemon_that_ignores_signals_does_not_outlive_the_job() {
    let mut job = Job::start(run("").args(["sh", "-c", "trap '' TERM; setsid sleep 1000 &"]));
    assert_eq!(job.wait(), Some(0));
    assert_tidy(&job);
}

#[test]
fn killed_rank_ends_the_job() {
    for mpi in [Mpi::Mpich, Mpi::OpenMpi] {
        let mut job = Job::with_traffic(mpi, "-n 3 --topology ring:3");
        kill(job.rank(1), Signal::SIGKILL).unwrap();
        assert_gone_within(ENDING, &job);
        assert!(job.wait().is_some_and(|status| status != 0));
        assert_tidy(&job);
    }
}

#[test]
fn ranks_that_ignore_sigterm_are_killed_in_time() {
    let script = "trap '' TERM; printf $$ > $$; mv $$ rank$PIONEER_RANK.pid; exec sleep 1000";
    let mut job = Job::start(run("-n 2").args(["sh", "-c", script]));
    let [_, last] = [0, 1].map(|rank| job.rank(rank));
    kill(last, Signal::SIGKILL).unwrap();
    assert_gone_within(ENDING, &job);
    assert_eq!(job.wait(), Some(137));
    assert_tidy(&job);
}

#[test]
fn ctrl_c_ends_the_job_even_with_a_rank_stopped() {
    for mpi in [Mpi::Mpich, Mpi::OpenMpi] {
        let mut job = Job::with_traffic(mpi, "-n 2");
        kill(job.rank(1), Signal::SIGSTOP).unwrap();
        killpg(job.id(), Signal::SIGINT).unwrap();
        assert_eq!(job.wait(), Some(130));
        assert_tidy(&job);
        assert_ne!(job.stats()["payload_bytes"], 0);
    }
}

#[test]
fn killed_fabric_process_ends_the_job() {
    let alone: fn(Pid, Signal) -> nix::Result<()> = kill;
    for (mpi, kill) in [
        (Mpi::Mpich, alone),
        (Mpi::OpenMpi, alone),
        (Mpi::Mpich, killpg),
    ] {
        let mut job = Job::with_traffic(mpi, "-n 2");
        kill(job.id(), Signal::SIGKILL).unwrap();
        assert_gone_within(ENDING, &job);
        assert_eq!(job.wait(), None);
        assert!(
            job.read("stderr")
                .contains("the fabric's process was killed")
        );
        assert_tidy(&job);
    }
}

/// Kills the fabric's process under a job whose `--stats` file is a pipe, and waits for the end.
fn orphan_with_a_pipe<T>(open_pipe: impl FnOnce(&Path) -> T) -> (Job, T) {
    let script = "mkfifo stats.json; trap '' TERM; : > started; exec sleep 1000";
    let mut job = Job::start(run("").args(["sh", "-c", script]));
    let folder = job.folder.path().to_owned();
    job.wait_for("the job starts", |_| folder.join("started").exists());
    let reader = open_pipe(&folder.join("stats.json"));
    kill(job.id(), Signal::SIGKILL).unwrap();
    assert_gone_within(ENDING, &job);
    (job, reader)
}

#[test]
fn orphaned_job_writes_its_counters_to_a_pipe() {
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let (_job, reader) = orphan_with_a_pipe(|pipe| open(pipe, flags, Mode::empty()).unwrap());
    let stats: serde_json::Value = serde_json::from_reader(File::from(reader)).unwrap();
    assert_eq!(stats["payload_bytes"], 0);
}

#[test]
fn orphaned_job_does_not_wait_for_a_pipe_that_nothing_reads() {
    let (job, ()) = orphan_with_a_pipe(|_| ());
    let errors = job.read("stderr");
    assert!(errors.contains("stats.json: nothing reads it"), "{errors}");
}

#[test]
fn killed_supervisor_ends_the_job() {
    let mut job = Job::start(run("").args(["sh", "-c", "kill -9 $PPID; sleep 1000"]));
    assert_eq!(job.wait(), Some(137));
    assert_tidy(&job);
}

#[test]
fn fabric_that_stays_split_ends_the_job_and_names_the_hosts() {
    let mut job = Job::with_traffic(Mpi::Mpich, "-n 2 --topology ring:2");
    assert!(job.control("cut s0-s1").status.success());
    assert_gone_within(SPLIT + ENDING, &job);
    assert_eq!(job.wait(), Some(1));
    let errors = job.read("stderr");
    let names_them = |line: &str| line.contains("unreachable") && line.contains('1');
    assert!(
        errors
            .lines()
            .any(|line| line.starts_with("pioneer: ") && names_them(line)),
        "{errors}"
    );
    assert_tidy(&job);
}

#[test]
fn hang_up_is_ignored_under_nohup() {
    let pioneer = run("");
    let mut command = Command::new("nohup");
    command.arg(pioneer.get_program()).args(pioneer.get_args());
    let mut job = Job::start(command.args(["sh", "-c", "until [ -e stop ]; do sleep 0.05; done"]));
    job.wait_for("the fabric answers", |_| true);
    killpg(job.id(), Signal::SIGHUP).unwrap();
    fs::write(job.folder.path().join("stop"), "").unwrap();
    assert_eq!(job.wait(), Some(0));
}

#[test]
fn closed_standard_error_costs_neither_the_status_nor_the_counters() {
    let script =
        "mkfifo pipe; exec 3<>pipe 2>pipe 3<&-; \"$0\" run -n 2 --stats stats.json sh -c 'exit 7'";
    let mut job = Job::start(
        Command::new("sh")
            .args(["-c", script])
            .arg(pioneer().get_program()),
    );
    assert_eq!(job.wait(), Some(7));
    assert_tidy(&job);
}

#[test]
fn process_that_the_shell_started_first_is_not_taken_for_the_jobs() {
    let script = "exec \"$0\" run true 2> >(exec cat > log)";
    let mut job = Job::start(
        Command::new("bash")
            .args(["-c", script])
            .arg(pioneer().get_program()),
    );
    assert_eq!(job.wait(), Some(0));
    wait_until("the last line is logged", || {
        fs::read_to_string(job.folder.path().join("log"))
            .is_ok_and(|log| log.contains("sent nothing"))
    });
}
