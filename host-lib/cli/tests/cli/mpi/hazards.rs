//! Things that have bitten the users of other MPI transports.

use std::process::Command;

use super::{Ended, MIB};
use crate::support::Mpi;
use crate::support::job::run;
use crate::support::mpi::compile_plain;

const PAIR: &str = "-n 2 --topology ring:2";

under_both_mpis!(
    message_may_be_over_2_gib,
    send_may_come_from_untouched_pages,
    flood_of_another_tag_is_bounded_and_finishes,
    truncated_receive_is_reported_and_harmless,
    rank_may_fork_and_call_system,
    threads_may_communicate_at_once,
    rank_may_finish_before_its_messages_are_received,
    container_may_forbid_process_vm_readv_and_have_a_tiny_dev_shm,
);

fn survive(mpi: Mpi, hazard: &str, bytes: u64) {
    let ended = Ended::run(run(PAIR).arg(mpi.compile("programs/hazards.c")).arg(hazard));
    ended.assert_carried(bytes);
    ended.assert_untroubled();
}

fn message_may_be_over_2_gib(mpi: Mpi) {
    survive(mpi, "over-2-gib", 2048 * MIB + 8000);
}

fn send_may_come_from_untouched_pages(mpi: Mpi) {
    survive(mpi, "untouched-pages", 4 * MIB);
}

fn flood_of_another_tag_is_bounded_and_finishes(mpi: Mpi) {
    survive(mpi, "flood", 100_000 * (8 + 512 + 4096));
}

fn truncated_receive_is_reported_and_harmless(mpi: Mpi) {
    survive(mpi, "truncation", 32 * MIB);
}

fn rank_may_fork_and_call_system(mpi: Mpi) {
    survive(mpi, "children", 16 * MIB);
}

fn threads_may_communicate_at_once(mpi: Mpi) {
    survive(mpi, "threads", 2 * 4 * 50 * 200_000);
}

fn rank_may_finish_before_its_messages_are_received(mpi: Mpi) {
    survive(mpi, "early-exit", 9000 * 512);
}

fn container_may_forbid_process_vm_readv_and_have_a_tiny_dev_shm(mpi: Mpi) {
    let mut job = run(PAIR);
    job.arg(mpi.compile("programs/exchange.c"));
    job.args(["0", "8", "5000", "4194304"]);
    let shrink = "mount -t tmpfs -o size=64k tmpfs /dev/shm && exec \"$@\"";
    let mut container = Command::new("unshare");
    container.args(["--map-root-user", "--mount", "sh", "-c", shrink, "sh"]);
    container.arg(compile_plain("programs/confine.c", &[]));
    Ended::run(container.arg(job.get_program()).args(job.get_args())).assert_carried_the_exchange();
}

#[test]
fn two_hundred_jobs_in_a_row_all_end() {
    for round in 0..200 {
        // Open MPI takes much longer to start.
        let mpi = if round % 20 == 0 {
            Mpi::OpenMpi
        } else {
            Mpi::Mpich
        };
        let mut command = run(PAIR);
        command.arg(mpi.compile("programs/exchange.c"));
        let ended = Ended::run(command.args(["0", "8", "100000"]));
        ended.assert_carried_the_exchange();
        assert_eq!(ended.job.leftovers(), [""; 0]);
    }
}
