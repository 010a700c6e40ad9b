//! A limit that is too low ends a job with its cause, and what cannot run is refused at once.

use std::process::Command;

use crate::support::job::{Job, assert_refused, run, traffic};
use crate::support::lab::assert_has;
use crate::support::{Mpi, p4};

/// Starts `command` in a shell that has run `ulimit` first.
fn under(ulimit: &str, command: &Command) -> Job {
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!(r#"ulimit {ulimit} && exec "$0" "$@""#)]);
    Job::start(shell.arg(command.get_program()).args(command.get_args()))
}

#[track_caller]
fn assert_ends(mut job: Job, status: i32, cause: &[&str]) {
    assert_eq!(job.wait(), Some(status), "{}", job.read("stderr"));
    assert_has(&job.read("stderr"), cause);
    assert_eq!(job.leftovers(), [""; 0]);
}

#[test]
fn soft_limit_on_open_files_is_raised_for_the_fabric_and_the_launcher() {
    for mpi in [Mpi::Mpich, Mpi::OpenMpi] {
        let mut job = under("-Sn 24", run("-n 8").arg(traffic(mpi)));
        job.finish();
        assert_eq!(job.read("stdout"), "8 ranks agree\n");
    }
}

#[test]
fn hard_limit_on_open_files_ends_the_job_with_the_cause() {
    let cause = ["64 ranks need at least 80 open files", "`ulimit -Hn`"];
    assert_ends(under("-n 64", run("-n 64").arg("true")), 2, &cause);

    // Without -n, the ranks are not known until they attach.
    let ranks = r#"for rank in $(seq 0 39); do
        PIONEER_RANK=$rank PIONEER_SIZE=40 "$0" $rank receive $(((rank + 1) % 40)) &
    done; wait"#;
    let mut command = run("");
    command
        .args(["sh", "-c", ranks])
        .arg(p4::compile(p4::STEPS));
    assert_ends(under("-n 40", &command), 1, &["ulimit -n"]);
}

#[test]
fn limit_on_file_size_or_memory_ends_the_job_with_the_cause() {
    let cause = ["libpioneer_fi.so: File too large", "raise `ulimit -f`"];
    assert_ends(under("-f 100", run("-n 2").arg("true")), 2, &cause);

    // Ranks are killed by the signal as they would be anywhere.
    let mut command = run("-n 1");
    command.args(["sh", "-c", "ulimit -f 1; exec head -c 9999 /dev/zero > big"]);
    let cause = ["rank 0 was killed by SIGXFSZ"];
    assert_ends(Job::start(&mut command), 153, &cause);

    // The tables of these switches take 50 MB, and a failed allocation aborts.
    let mut command = run("-n 2 --topology fattree:38x3 --hosts-per-switch 19 --engine minhop");
    command.arg("true");
    let mut job = under("-d 30000", &command);
    assert_ne!(job.wait(), Some(0));
    assert_has(&job.read("stderr"), &["memory"]);
    crate::support::job::wait_until("the folder has gone", || job.leftovers().is_empty());
}

#[test]
fn what_cannot_run_is_refused_before_it_is_routed() {
    for (options, words) in [
        ("-n 2 --topology torus:128x128", &["needs 129 or more"][..]),
        ("-n 1025", &["at most 1024 ranks"]),
        (
            "-n 2 --topology torus:25x25x25 --fault reboot=x@1s",
            &["no switch \"x\""],
        ),
    ] {
        let command = run(options);
        let mut capped = Command::new("sh");
        // Routing either torus takes a minute of a core.
        capped.args(["-c", r#"ulimit -t 10; exec "$0" "$@" true"#]);
        capped.arg(command.get_program()).args(command.get_args());
        assert_refused(&capped.output().unwrap(), words);
    }
}

#[test]
fn default_fabric_fits_more_ranks_than_a_switch_has_ports() {
    let script = r#"case $PIONEER_RANK in 0|255) exec "$0" 0 send 255 255 receive 0; esac"#;
    let mut command = run("-n 256");
    let mut job = Job::start(
        command
            .args(["sh", "-c", script])
            .arg(p4::compile(p4::STEPS)),
    );
    assert_eq!(job.wait(), Some(0), "{}", job.read("stderr"));
    assert_eq!(job.stats()["payload_bytes"], 6);
    assert_eq!(job.stats()["hosts"].as_array().unwrap().len(), 256);
}

#[test]
fn kernel_that_is_too_old_is_named_as_the_cause() {
    let command = run("-n 2");
    let mut old = Command::new("strace");
    old.args(["-o", "/dev/null", "-e", "inject=memfd_create:error=EINVAL"]);
    old.arg(command.get_program()).args(command.get_args());
    assert_refused(&old.arg("true").output().unwrap(), &["Linux 5.1 or later"]);
}
