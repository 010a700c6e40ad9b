//! Which host a process gets: spawned ones, those of a second job, and those inside another launcher.

use super::Ended;
use crate::support::Mpi;
use crate::support::job::{Job, run};

/// What one rank of `meeting.c` sends another.
const MESSAGE: u64 = 1 << 18;

under_both_mpis!(
    spawned_processes_get_the_hosts_that_are_left_over,
    spawning_with_no_host_left_names_the_option,
    rank_of_an_outer_launcher_does_not_choose_the_host,
);

/// Asserts how many messages each host was delivered.
fn assert_delivered(ended: &Ended, messages: &[u64]) {
    let hosts = ended.stats["hosts"].as_array().unwrap().iter();
    let delivered = hosts.map(|host| host["payload_bytes"].as_u64().unwrap() / MESSAGE);
    assert_eq!(delivered.collect::<Vec<_>>(), messages, "{}", ended.stats);
}

fn spawned_processes_get_the_hosts_that_are_left_over(mpi: Mpi) {
    let mut command = run("-n 2 --topology switch:10");
    command.arg(mpi.compile("programs/meeting.c"));
    command.args(["spawn", "3", "2"]);
    let ended = Ended::run(&mut mpi.confined(command));
    assert_delivered(&ended, &[6, 6, 2, 2, 2, 2, 2, 2]);
}

fn spawning_with_no_host_left_names_the_option(mpi: Mpi) {
    let mut command = run("-n 2");
    command.arg(mpi.compile("programs/meeting.c"));
    command.args(["spawn", "1", "1"]);
    let mut job = Job::start(&mut mpi.confined(command));
    assert_eq!(job.wait(), Some(1));
    let errors = job.read("stderr");
    let names = |words| errors.contains(words);
    assert!(names("no host is free") && names("--topology"), "{errors}");
}

#[test]
fn open_mpi_5_and_intel_mpi_spawn_too() {
    for mpi in [Mpi::OpenMpi5, Mpi::Intel] {
        spawned_processes_get_the_hosts_that_are_left_over(mpi);
        spawning_with_no_host_left_names_the_option(mpi);
    }
}

#[test]
fn one_job_after_another_connects_to_a_third_on_the_same_fabric() {
    let script = r#"set -e
        launch="$0 -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -iface lo"
        $launch -n 2 "$1" accept 2 & server=$!
        until [ -e port ]; do sleep 0.05; done
        $launch -n 2 "$1" connect
        $launch -n 2 "$1" connect
        wait $server"#;
    let mut command = run("--topology switch:6");
    command.args(["sh", "-c", script]);
    command.arg(Mpi::Mpich.program("mpiexec"));
    let ended = Ended::run(command.arg(Mpi::Mpich.compile("programs/meeting.c")));
    assert_delivered(&ended, &[4, 4, 2, 2, 2, 2]);
}

#[test]
fn spare_host_that_is_cut_off_is_passed_over() {
    let mut command = run("-n 2 --topology ring:4 --fault cut=s1-s2@0s --fault cut=s2-s3@0s");
    command.arg(Mpi::Mpich.compile("programs/meeting.c"));
    let ended = Ended::run(command.args(["spawn", "1", "1"]));
    assert_delivered(&ended, &[1, 1, 0, 2]);
}

/// Rank 0 is delivered three messages' worth and the others one, so the counters show its host.
fn rank_of_an_outer_launcher_does_not_choose_the_host(mpi: Mpi) {
    let mut command = run("-n 4");
    command.envs([
        ("PMI_RANK", "7"),
        ("PMI_SIZE", "8"),
        ("PMIX_RANK", "7"),
        ("OMPI_COMM_WORLD_RANK", "7"),
    ]);
    if mpi == Mpi::OpenMpi {
        // As if a script had started the launcher, so that `pioneer run` could remove nothing.
        command.args(["env", "PMI_RANK=7", "PMI_SIZE=8"]);
    }
    command.arg(mpi.compile("programs/meeting.c"));
    assert_delivered(&Ended::run(command.arg("gather")), &[3, 1, 1, 1]);
}
