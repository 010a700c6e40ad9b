//! What every test of the program needs.

pub(crate) mod cluster;
pub(crate) mod job;
pub(crate) mod lab;
pub(crate) mod mpi;
pub(crate) mod p4;
pub(crate) mod slurm;

use std::process::Command;

pub(crate) use self::mpi::Mpi;

/// The program under test.
pub(crate) fn pioneer() -> Command {
    Command::new(env!("CARGO_BIN_EXE_pioneer"))
}
