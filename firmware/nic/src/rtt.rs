//! How long a sender waits for an ack before it probes: its retransmission time-out (RTO).

use core::time::Duration;

/// The RTO until a round trip has been measured.
const INITIAL_RTO: Duration = Duration::from_millis(20);
const MIN_RTO: Duration = Duration::from_millis(2);
/// Back-off stops here, unless the round trip itself needs longer.
const MAX_RTO: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct RttEstimator {
    smoothed: Option<Duration>,
}

impl RttEstimator {
    pub(super) fn update(&mut self, sample: Duration) {
        self.smoothed = Some(self.smoothed.map_or(sample, |rtt| (7 * rtt + sample) / 8));
    }

    /// Three round trips, doubled for each of `probes` that brought no progress.
    pub(super) fn rto(&self, probes: u32) -> Duration {
        let base = self.smoothed.map_or(INITIAL_RTO, |rtt| 3 * rtt);
        let backed_off = base.max(MIN_RTO) * (1 << probes.min(16));
        backed_off.min(MAX_RTO.max(base))
    }
}
