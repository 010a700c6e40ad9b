//! What a simulation counts as it runs.

use std::time::Duration;

use pioneer_protocol::Instant;
use pioneer_protocol::management::RouterCounters;

use super::outcome::Latency;

/// Latencies keep this many significant bits, which bounds the memory that they take.
const LATENCY_BITS: u32 = 16;
/// How many ranges there are between one latency and twice that.
const RANGES: usize = 1 << (LATENCY_BITS - 1);

#[derive(Default)]
pub(super) struct Counters {
    pub(super) sent: u64,
    pub(super) unreachable: u64,
    /// Frames that were sent again because a fault had destroyed them.
    pub(super) resent: u64,
    /// Frames that met a closed gate.
    pub(super) turned_back: u64,
    pub(super) last_delivery: Instant,
    pub(super) frames: u64,
    pub(super) delivered: u64,
    /// How many messages took each number of nanoseconds, or each range of them as they grow.
    latencies: Vec<u64>,
    pub(super) opened: u64,
    pub(super) revoked: u64,
}

impl Counters {
    pub(super) fn finished(&self) -> u64 {
        self.delivered + self.unreachable
    }

    pub(super) fn add_delivery(&mut self, latency: Duration) {
        let nanos = latency.as_nanos() as u64;
        let dropped_bits = (u64::BITS - nanos.leading_zeros()).saturating_sub(LATENCY_BITS);
        let range = dropped_bits as usize * RANGES + (nanos >> dropped_bits) as usize;
        if range >= self.latencies.len() {
            self.latencies.resize(range + 1, 0);
        }
        self.latencies[range] += 1;
        self.delivered += 1;
    }

    pub(super) fn add_router(&mut self, counters: &RouterCounters) {
        self.opened += counters.granted;
        self.revoked += counters.revoked;
    }

    pub(super) fn latency(&self) -> Option<Latency> {
        let per_mille = |share: u64| {
            let (rank, mut seen) = ((self.delivered * share).div_ceil(1000).max(1), 0);
            let range = self.latencies.iter().position(|count| {
                seen += count;
                seen >= rank
            })?;
            let dropped_bits = (range / RANGES).saturating_sub(1);
            Some(((range - dropped_bits * RANGES) as u64) << dropped_bits)
        };
        Some(Latency {
            min: per_mille(0)?,
            p50: per_mille(500)?,
            p90: per_mille(900)?,
            p99: per_mille(990)?,
            p999: per_mille(999)?,
            max: per_mille(1000)?,
        })
    }
}
