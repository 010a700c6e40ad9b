//! The options that `pioneer run` and `pioneer join` share for a job on several machines.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use pioneer_runtime::Key;

use super::{Address, key};

#[derive(clap::Args)]
pub(in crate::run) struct MachineOptions {
    /// The job's machines, in the order of their ranks; TCP cables join them
    #[arg(
        long = "machines",
        value_name = "HOST[:PORT],...",
        value_delimiter = ','
    )]
    #[arg(group = "places", requires = "ranks")]
    pub(in crate::run) addresses: Vec<Address>,
    /// A private file on every machine with the job's key [default: the variable PIONEER_KEY, in
    /// which `pioneer run` puts a new key]
    #[arg(long, value_name = "FILE", requires = "places")]
    pub(super) key_file: Option<PathBuf>,
}

impl MachineOptions {
    pub(super) fn key(&self) -> Result<Key> {
        let file = self.key_file.as_deref();
        file.map_or_else(key::from_environment, key::read)
    }

    /// The same options, as a command line for another machine.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let addresses: Vec<_> = self.addresses.iter().map(Address::to_string).collect();
        let mut words = vec!["--machines".into(), addresses.join(",").into()];
        if let Some(path) = &self.key_file {
            words.extend(["--key-file".into(), path.into()]);
        }
        words
    }
}
