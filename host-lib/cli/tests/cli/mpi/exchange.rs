//! Checked messages between every pair of ranks, on healthy fabrics.

use super::{Ended, MIB};
use crate::support::Mpi;
use crate::support::job::{Job, run};

/// Nothing to 4 MiB, with both sides of each length at which the transport changes its method.
const SIZES: &str = "0 1 8 32 33 512 513 2112 2113 8192 8193 16384 16385 65537 1000003 4194304";

under_both_mpis!(
    eight_ranks_exchange_every_size_on_a_ring,
    one_lane_is_shared_by_revoking_channels,
    fortran_ranks_exchange_every_size,
    sixty_four_ranks_on_a_torus_need_little_shared_memory,
    probes_cancels_and_one_sided_calls_work,
);

fn exchange(mpi: Mpi, options: &str, sizes: &str) -> Job {
    let mut command = run(options);
    command.arg(mpi.compile("programs/exchange.c")).arg("0");
    Job::start(command.args(sizes.split(' ')))
}

fn checked(job: Job) -> Ended {
    let ended = Ended::wait(job);
    ended.assert_carried_the_exchange();
    ended.assert_untroubled();
    ended
}

fn eight_ranks_exchange_every_size_on_a_ring(mpi: Mpi) {
    let ended = checked(exchange(mpi, "-n 8 --topology ring:4", SIZES));
    assert_eq!(ended.count("channels_opened"), 8 * 7);
    assert_eq!(ended.count("channels_revoked"), 0);
}

fn one_lane_is_shared_by_revoking_channels(mpi: Mpi) {
    let ended = checked(exchange(mpi, "-n 8 --topology ring:4 --lanes 1", SIZES));
    assert!(ended.count("channels_revoked") > 0);
}

fn fortran_ranks_exchange_every_size(mpi: Mpi) {
    let program = mpi.compile("programs/exchange.f90");
    checked(Job::start(run("-n 8 --topology ring:4").arg(program)));
}

fn sixty_four_ranks_on_a_torus_need_little_shared_memory(mpi: Mpi) {
    let ended = checked(exchange(mpi, "-n 64 --topology torus:4x4x2", "262144"));
    ended.assert_carried(64 * 63 * MIB / 4);
    let touched = ended.count("shared_memory_bytes");
    assert!((64 * 63 * 4096..512 * MIB).contains(&touched), "{touched}");
}

fn probes_cancels_and_one_sided_calls_work(mpi: Mpi) {
    let ended = Ended::run(run("-n 3 --topology ring:3").arg(mpi.compile("programs/semantics.c")));
    // Ten puts and a get of 1 MiB from each rank.
    ended.assert_carried(3 * 11 * MIB);
    ended.assert_untroubled();
}

#[test]
fn job_runs_on_a_topology_that_ibnetdiscover_wrote() {
    let lab = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../fabric/tests/fixtures/lab.txt"
    );
    let mut command = crate::support::pioneer();
    command.args([
        "run",
        "-n",
        "5",
        "--stats",
        "stats.json",
        "--topology",
        lab,
        "--",
    ]);
    command.arg(Mpi::Mpich.compile("programs/exchange.c"));
    let ended = checked(Job::start(command.args(["0", "8", "100000"])));
    assert_eq!(ended.stats["switches"].as_array().unwrap().len(), 2);
}
