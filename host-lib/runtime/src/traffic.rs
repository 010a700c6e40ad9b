//! Gathers the counters that only the engines have.

use std::collections::HashMap;

use pioneer_fabric::managed::{ManagedNetwork, Stats};
use pioneer_protocol::HostId;
use pioneer_soft_nic::{Backplane, Sent};

#[derive(Clone, Copy, Default)]
struct HostTotals {
    payload_bytes: u64,
    direct_frames: u64,
    resent_frames: u64,
    rejected_frames: u64,
}

pub(crate) struct Traffic {
    /// What was last read of each pair that has talked, by sender and receiver.
    pairs: HashMap<(HostId, HostId), Sent>,
    totals: Vec<HostTotals>,
}

impl Traffic {
    pub(crate) fn new(hosts: usize) -> Self {
        Self {
            pairs: HashMap::new(),
            totals: vec![HostTotals::default(); hosts],
        }
    }

    pub(crate) fn follow(&mut self, from: HostId, to: HostId) {
        self.pairs.entry((from, to)).or_default();
    }

    pub(crate) fn count_rejected(&mut self, host: HostId, frames: u64) {
        self.totals[host.index()].rejected_frames += frames;
    }

    /// Reads the engines' counters, and books direct traffic to the links of its present route.
    pub(crate) fn read(&mut self, backplane: &mut Backplane, network: &mut ManagedNetwork) {
        for (&(from, to), last) in &mut self.pairs {
            // A pair is counted at its receiver, unless that is on another machine.
            let now = match network.control().is_local(to) {
                true => {
                    let received = backplane.received(to, from);
                    Sent {
                        frames: received.frames,
                        resent: 0,
                        payload_bytes: received.payload_bytes,
                    }
                }
                false => backplane.sent(from, to),
            };
            self.totals[from.index()].resent_frames += now.resent.saturating_sub(last.resent);
            let frames = now.frames.saturating_sub(last.frames);
            let bytes = now.payload_bytes.saturating_sub(last.payload_bytes);
            *last = now;
            self.totals[to.index()].payload_bytes += bytes;
            if frames + bytes > 0 && network.control().is_direct(from, to) {
                self.totals[from.index()].direct_frames += frames;
                network.account(from, to, frames, bytes);
            }
        }
    }

    /// The engines' counters have gone back to zero.
    pub(crate) fn restart(&mut self) {
        self.pairs
            .values_mut()
            .for_each(|last| *last = Sent::default());
    }

    pub(crate) fn add_to(&self, stats: &mut Stats) {
        for host in &mut stats.hosts {
            let totals = self.totals[host.host as usize];
            host.payload_bytes += totals.payload_bytes;
            host.frames += totals.direct_frames;
            host.retransmits += totals.resent_frames;
            host.rejected_frames += totals.rejected_frames;
        }
        stats.sum();
    }
}
