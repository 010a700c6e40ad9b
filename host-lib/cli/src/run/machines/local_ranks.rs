//! The other ranks of a machine, for which its fabric must stay up.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use pioneer_runtime::{Reminder, name_ranks};

use super::membership::Membership;
use crate::run::job::JOIN_TIMEOUT;
use crate::run::reaper;

pub(in crate::run) struct LocalRanks {
    /// The machine's name.
    pub(in crate::run) machine: String,
    membership: Membership,
    /// The process of each rank that has joined.
    ranks: BTreeMap<usize, Option<Pid>>,
    /// When the fabric began to take ranks.
    awaited_since: Option<Instant>,
    reminder: Reminder,
}

impl LocalRanks {
    pub(super) fn new(machine: String, membership: Membership, ranks: &[usize]) -> Self {
        Self {
            machine,
            membership,
            ranks: ranks.iter().map(|&rank| (rank, None)).collect(),
            awaited_since: None,
            reminder: Reminder::default(),
        }
    }

    /// See [`Membership::publish`].
    pub(in crate::run) fn publish(&self, folder: &Path) -> Result<()> {
        self.membership.publish(folder)
    }

    /// Fails if `rank` is another job's or another machine's, or if another process is that rank.
    pub(in crate::run) fn register(
        &mut self,
        rank: usize,
        process: u32,
        proof: &str,
    ) -> Result<()> {
        ensure!(
            proof == self.membership.proof(rank),
            "rank {rank} did not prove the job's key"
        );
        let process = Pid::from_raw(process.cast_signed());
        let known = self.ranks.get_mut(&rank);
        ensure!(
            known.is_some_and(|known| *known.get_or_insert(process) == process),
            "this job awaits no rank {rank} on {}",
            self.machine
        );
        Ok(())
    }

    /// Says now and then which ranks have not joined, and fails once they are too late.
    pub(in crate::run) fn watch(&mut self) -> Result<()> {
        let waited = self
            .awaited_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        let missing = self.ranks.iter().filter(|(_, process)| process.is_none());
        let missing: Vec<_> = missing.map(|(&rank, _)| rank).collect();
        if !missing.is_empty() {
            let (ranks, machine) = (name_ranks(&missing), &self.machine);
            ensure!(waited < JOIN_TIMEOUT, "{ranks} never started on {machine}");
            if self.reminder.is_due(waited) {
                note!("waiting for {ranks} to start on {machine}");
            }
        }
        Ok(())
    }

    pub(in crate::run) fn have_all_ended(&self) -> bool {
        self.ranks
            .values()
            .all(|process| process.is_some_and(reaper::has_ended))
    }
}
