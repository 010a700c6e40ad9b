//! A slow peer is not a dead one. This module sorts first, so that its minute of waiting passes
//! while the others run.

use super::{Ended, MIB};
use crate::support::Mpi;
use crate::support::job::{Job, run};

#[test]
fn rank_that_is_stopped_for_a_minute_is_not_declared_dead() {
    let jobs = [(Mpi::Mpich, "crosspoint"), (Mpi::OpenMpi, "relay")].map(|(mpi, boards)| {
        let mut command = run(&format!("-n 2 --topology ring:2 --boards {boards}"));
        command.arg(mpi.compile("programs/hazards.c"));
        Job::start(command.arg("stopped-for-a-minute"))
    });
    for ended in jobs.map(Ended::wait) {
        ended.assert_carried(2 * MIB);
        ended.assert_untroubled();
    }
}
