//! When to ask again, on a link whose round trip may take microseconds or seconds.

use core::time::Duration;

use super::Config;
use crate::Instant;

/// However long the silence, an end asks at least this often.
const MAX_RTO: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct RetransmitTimer {
    pub(super) deadline: Option<Instant>,
    /// The retransmission time-out behind the latest deadline, in nanoseconds. It doubles while
    /// nothing answers.
    rto: u64,
    /// The smoothed round trip, in nanoseconds.
    smoothed_rtt: u64,
    /// One packet at a time measures the round trip: its number, and when it left.
    timed: Option<(u16, Instant)>,
}

impl RetransmitTimer {
    /// Starts the wait for an answer, unless it is running.
    pub(super) fn start(&mut self, now: Instant, config: &Config) {
        if self.deadline.is_none() {
            let floor = nanos(config.min_timeout);
            let ceiling = nanos(config.keep_alive).min(MAX_RTO);
            let doubled = self.rto.max(self.smoothed_rtt).saturating_mul(2);
            self.rto = doubled.min(ceiling).max(floor);
            self.deadline = Some(Instant::from_nanos(now.as_nanos().saturating_add(self.rto)));
        }
    }

    /// There was an answer, so the next wait is a short one again.
    pub(super) fn answered(&mut self) {
        (self.deadline, self.rto) = (None, 0);
    }

    pub(super) fn expire(&mut self, now: Instant) -> bool {
        self.deadline.take_if(|at| *at <= now).is_some()
    }

    pub(super) fn sent(&mut self, now: Instant, sequence: u16) {
        self.timed.get_or_insert((sequence, now));
    }

    /// The `count` packets before number `ack` have arrived.
    pub(super) fn acknowledged(&mut self, now: Instant, ack: u16, count: u16) {
        let is_among = |&mut (sequence, _): &mut (u16, Instant)| {
            (1..=count).contains(&ack.wrapping_sub(sequence))
        };
        if let Some((_, since)) = self.timed.take_if(is_among) {
            let sample = now.as_nanos().saturating_sub(since.as_nanos()).min(MAX_RTO);
            self.smoothed_rtt = match self.smoothed_rtt {
                0 => sample,
                mean => (7 * mean + sample) / 8,
            };
        }
        self.answered();
    }

    /// The peer has missed a packet, whose second trip is the one to time.
    pub(super) fn went_back(&mut self) {
        self.timed = None;
        self.answered();
    }
}

fn nanos(span: Duration) -> u64 {
    (Instant::ZERO + span).as_nanos()
}
