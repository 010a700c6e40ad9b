//! The other ranks of a machine, for which its fabric must stay up.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use nix::unistd::Pid;

use crate::run::reaper;

pub(in crate::run) struct LocalRanks {
    /// The machine's address, which no two running jobs can share.
    pub(in crate::run) machine: String,
    /// The process of each rank that has joined.
    ranks: BTreeMap<usize, Option<Pid>>,
}

impl LocalRanks {
    pub(super) fn new(machine: String, ranks: Range<usize>) -> Self {
        Self {
            machine,
            ranks: ranks.map(|rank| (rank, None)).collect(),
        }
    }

    pub(in crate::run) fn register(
        &mut self,
        machine: &str,
        rank: usize,
        process: u32,
    ) -> Result<()> {
        let is_awaited = machine == self.machine && self.ranks.get(&rank) == Some(&None);
        ensure!(is_awaited, "this job awaits no rank {rank} on {machine}");
        self.ranks
            .insert(rank, Some(Pid::from_raw(process.cast_signed())));
        Ok(())
    }

    /// A rank that has not joined yet.
    pub(in crate::run) fn missing(&self) -> Option<usize> {
        self.ranks
            .iter()
            .find_map(|(&rank, process)| process.is_none().then_some(rank))
    }

    pub(in crate::run) fn have_all_ended(&self) -> bool {
        self.ranks
            .values()
            .all(|process| process.is_some_and(reaper::has_ended))
    }
}
