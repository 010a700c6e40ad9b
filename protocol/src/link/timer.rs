//! When to ask again, on a link whose round trip may take microseconds or seconds.

use core::time::Duration;

use super::Config;
use crate::Instant;

/// However long the silence, an end asks at least this often.
const MAX_TIMEOUT: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Patience {
    pub(super) deadline: Option<Instant>,
    /// The wait behind the latest deadline, in nanoseconds. It doubles while nothing answers.
    wait: u64,
    /// The smoothed round trip, in nanoseconds.
    round_trip: u64,
    /// One packet at a time measures the round trip: its number, and when it left.
    timed: Option<(u16, Instant)>,
}

impl Patience {
    /// Starts the wait for an answer, unless it is running.
    pub(super) fn start(&mut self, now: Instant, config: &Config) {
        if self.deadline.is_none() {
            let floor = nanos(config.min_timeout);
            let ceiling = nanos(config.keep_alive).min(MAX_TIMEOUT);
            let wait = self.wait.max(self.round_trip).saturating_mul(2);
            self.wait = wait.min(ceiling).max(floor);
            self.deadline = Some(Instant::from_nanos(
                now.as_nanos().saturating_add(self.wait),
            ));
        }
    }

    /// There was an answer, so the next wait is a short one again.
    pub(super) fn answered(&mut self) {
        (self.deadline, self.wait) = (None, 0);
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
            let sample = now
                .as_nanos()
                .saturating_sub(since.as_nanos())
                .min(MAX_TIMEOUT);
            self.round_trip = match self.round_trip {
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
