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

    /// Whether `machine` has ever been admitted.
    pub(super) fn knows(&self, machine: usize) -> bool {
        self.processes.contains_key(&machine)
    }

    pub(super) fn admit(&mut self, machine: usize, peer: Introduction) -> io::Result<()> {
        let why = if let Some(difference) = self.own.settings.difference(&peer.settings) {
            difference
        } else if *self.processes.entry(machine).or_insert(peer.process) != peer.process {
            "its fabric process has restarted since the job began".into()
        } else {
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
    }
}
