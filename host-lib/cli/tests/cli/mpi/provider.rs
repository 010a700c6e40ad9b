//! The provider under a program that calls libfabric itself.

use pioneer_protocol::LinkRate;

use super::{Ended, MIB, Mpi};
use crate::support::job::{Job, run};
use crate::support::mpi::compile_plain;

/// Runs the program with the libfabric in `folder`, or else the system's.
fn check_libfabric_calls(folder: Option<std::path::PathBuf>) {
    let mut command = run("-n 1");
    command.arg("env");
    command.args(folder.map(|folder| format!("LD_LIBRARY_PATH={}", folder.display())));
    let ended = Ended::run(command.arg(compile_plain("programs/libfabric.c", &["-lfabric"])));
    let rate = LinkRate::default().bits_per_second();
    assert_eq!(ended.printed("speed"), rate.to_string());
    // A host's messages to itself never leave its NIC.
    assert_eq!(ended.count("frames"), 0);
}

#[test]
fn libfabric_1_can_use_counters_remote_access_and_atomics() {
    check_libfabric_calls(None);
}

#[test]
fn libfabric_2_can_use_counters_remote_access_and_atomics() {
    check_libfabric_calls(Some(Mpi::Mpich.program("../lib")));
}

#[test]
fn receive_from_a_rank_that_has_just_ended_is_cancelled() {
    let program = compile_plain("programs/libfabric.c", &["-lfabric"]);
    Ended::run(run("-n 2").arg("env").arg(program));
}

#[test]
fn levels_of_completion_and_several_buffers_are_honoured_and_other_flags_refused() {
    let program = compile_plain("programs/libfabric_requests.c", &["-lfabric"]);
    for boards in ["crosspoint", "relay"] {
        let mut command = run(&format!("-n 2 --boards {boards}"));
        Ended::run(command.arg(&program)).assert_carried(7 * MIB);
    }
}

fn check_threads(case: &str) {
    let program = compile_plain("programs/libfabric_threads.c", &["-lfabric"]);
    let ended = Ended::run(run("-n 1").arg("env").arg(program).arg(case));
    assert_eq!(ended.count("frames"), 0);
}

#[test]
fn signal_unblocks_every_thread_that_waits_on_the_queue() {
    check_threads("signal");
}

#[test]
fn another_thread_may_change_a_counter_of_a_serialized_domain() {
    check_threads("counter");
}

#[test]
fn another_thread_may_make_control_calls_on_a_serialized_domain() {
    check_threads("control");
}

#[test]
fn rank_that_has_lost_its_fabrics_address_is_told_what_to_do() {
    let mut command = run("-n 1");
    command.args(["env", "-u", "PIONEER_FABRIC"]);
    let mut job = Job::start(command.arg(compile_plain("programs/libfabric.c", &["-lfabric"])));
    assert_eq!(job.wait(), Some(1));
    assert!(
        job.read("stderr")
            .contains("start the program with `pioneer run")
    );
    assert_eq!(job.stats()["payload_bytes"], 0);
}
