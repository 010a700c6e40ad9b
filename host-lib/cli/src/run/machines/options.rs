//! The options that `pioneer run` and `pioneer join` share for a job on several machines.

use std::path::PathBuf;

use anyhow::Result;
use pioneer_runtime::Key;

use super::{Address, key};

#[derive(clap::Args)]
pub(in crate::run) struct MachineOptions {
    /// The job's machines in the order of their ranks, such as a,b:7000 or 'n[1-3,7]'; TCP cables
    /// join them [default: those that Slurm has given the job]
    #[arg(long, value_name = "HOST[:PORT],...", value_parser = Address::list)]
    machines: Vec<std::vec::Vec<Address>>,
    /// A private file on every machine with the job's key [default: the variable PIONEER_KEY, or a
    /// new key]
    #[arg(long, value_name = "FILE")]
    pub(in crate::run) key_file: Option<PathBuf>,
}

impl MachineOptions {
    pub(in crate::run) fn addresses(&self) -> Vec<Address> {
        self.machines.concat()
    }

    /// The key that the user has given, if any. Fails if it cannot be read, or is too short.
    pub(super) fn key(&self) -> Result<Option<Key>> {
        match &self.key_file {
            Some(path) => key::read(path).map(Some),
            None => key::from_environment(),
        }
    }
}
