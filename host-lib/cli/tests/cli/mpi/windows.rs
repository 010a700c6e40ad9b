//! One-sided calls and partitioned messages, which take the provider's remote reads and writes.

use super::{Ended, MIB};
use crate::support::Mpi;
use crate::support::job::run;

/// Two ranks each put a MiB, and get one.
const WINDOW_BYTES: u64 = 4 * MIB;

fn use_windows(mpi: Mpi, flavours: &[&str]) -> Ended {
    let mut command = run("-n 2 --topology ring:2");
    command
        .arg(mpi.compile("programs/windows.c"))
        .args(flavours);
    let ended = Ended::run(&mut mpi.confined(command));
    ended.assert_untroubled();
    ended
}

const EVERY_FLAVOUR: [&str; 4] = ["shared", "create", "allocate", "dynamic"];

#[test]
fn mpich_sends_every_window_over_the_fabric_and_takes_each_rank_for_a_node() {
    let ended = use_windows(Mpi::Mpich, &EVERY_FLAVOUR);
    assert_eq!(ended.printed("shared by"), "1");
    ended.assert_carried(3 * WINDOW_BYTES);
}

#[test]
fn intel_mpi_sends_every_window_over_the_fabric() {
    use_windows(Mpi::Intel, &EVERY_FLAVOUR).assert_carried(3 * WINDOW_BYTES);
}

#[test]
fn open_mpi_4_shares_a_window_and_sends_every_other_over_the_fabric() {
    let ended = use_windows(Mpi::OpenMpi, &EVERY_FLAVOUR);
    assert_eq!(ended.printed("shared by"), "2");
    ended.assert_carried(3 * WINDOW_BYTES);
}

/// Between the ranks of one machine it reaches an allocated window directly, on any network.
#[test]
fn open_mpi_5_shares_a_window_and_sends_those_over_own_memory_over_the_fabric() {
    let ended = use_windows(Mpi::OpenMpi5, &EVERY_FLAVOUR);
    assert_eq!(ended.printed("shared by"), "2");
    ended.assert_carried(2 * WINDOW_BYTES);
}

#[test]
fn several_partitioned_messages_may_be_under_way_at_once() {
    for bytes in [400, 20_000, MIB] {
        let mut command = run("-n 2");
        command.arg(Mpi::Mpich.compile("programs/partitions.c"));
        Ended::run(command.arg(bytes.to_string())).assert_carried(9 * bytes);
    }
}
