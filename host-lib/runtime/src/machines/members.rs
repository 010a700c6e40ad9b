//! Who belongs to the job.

use std::collections::BTreeMap;
use std::io;

use super::handshake::Introduction;

/// Tells the fabric processes of this job from others that hold its key.
pub(super) struct Members {
    pub(super) own: Introduction,
    /// The first process that each machine has shown.
    processes: BTreeMap<usize, u64>,
}

impl Members {
    pub(super) fn new(own: Introduction) -> Self {
        let processes = BTreeMap::new();
        Self { own, processes }
    }

    pub(super) fn admit(&mut self, machine: usize, peer: Introduction) -> io::Result<()> {
        let why = if peer.fabric != self.own.fabric {
            "its topology, ranks, routing, lanes, boards or list of machines differs from ours"
        } else if *self.processes.entry(machine).or_insert(peer.process) != peer.process {
            "its fabric process has restarted since the job began"
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
    }
}
