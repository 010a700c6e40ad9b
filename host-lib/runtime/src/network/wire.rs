//! One direction of a byte cable: it buffers without limit, and misbehaves to order.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use pioneer_protocol::Instant;

/// Ends each COBS frame, and occurs nowhere else.
const DELIMITER: u8 = 0;

/// How a byte cable misbehaves, in each direction. The default is a perfect cable.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Impairment {
    /// The probability that a frame vanishes.
    pub loss: f64,
    /// The probability that one bit of a frame flips.
    pub corrupt: f64,
    /// The probability that one byte of a frame vanishes, as when a UART overruns.
    pub overrun: f64,
    /// The most that the cable carries, if there is a limit.
    pub bytes_per_second: Option<u64>,
    /// How long a frame takes to reach the far end.
    pub latency: Duration,
}

pub(super) struct Wire {
    impairment: Impairment,
    rng: Rng,
    /// A frame whose delimiter has not been sent yet.
    unfinished: Vec<u8>,
    /// Frames on their way, each with its arrival time.
    in_flight: VecDeque<(Instant, Vec<u8>)>,
    busy_until: Instant,
    arrived: Vec<u8>,
    bytes: u64,
    errors: u64,
}

impl Wire {
    pub(super) fn new(impairment: Impairment, seed: u64) -> Self {
        Self {
            impairment,
            rng: Rng::with_seed(seed),
            unfinished: Vec::new(),
            in_flight: VecDeque::new(),
            busy_until: Instant::ZERO,
            arrived: Vec::new(),
            bytes: 0,
            errors: 0,
        }
    }

    pub(super) fn impair(&mut self, impairment: Impairment) {
        self.impairment = impairment;
    }

    /// Bytes sent so far.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Frames dropped or damaged so far.
    pub(super) fn errors(&self) -> u64 {
        self.errors
    }

    /// When the next delayed frame arrives.
    pub(super) fn next_arrival(&self) -> Option<Instant> {
        self.in_flight.front().map(|&(at, _)| at)
    }

    /// The bytes that have reached the far end. The reader removes what it takes.
    pub(super) fn arrived(&mut self, now: Instant) -> &mut Vec<u8> {
        while let Some((_, frame)) = self.in_flight.pop_front_if(|(at, _)| *at <= now) {
            self.arrived.extend_from_slice(&frame);
        }
        &mut self.arrived
    }

    /// Loses everything on the way.
    pub(super) fn clear(&mut self) {
        self.unfinished.clear();
        self.in_flight.clear();
        self.arrived.clear();
        self.busy_until = Instant::ZERO;
    }

    pub(super) fn send(&mut self, now: Instant, mut bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        let is_clear = self.unfinished.is_empty() && self.in_flight.is_empty();
        if is_clear && self.impairment == Impairment::default() {
            self.arrived.extend_from_slice(bytes);
            return;
        }
        while let Some(end) = memchr::memchr(DELIMITER, bytes) {
            self.unfinished.extend_from_slice(&bytes[..=end]);
            bytes = &bytes[end + 1..];
            self.launch(now);
        }
        self.unfinished.extend_from_slice(bytes);
    }

    fn launch(&mut self, now: Instant) {
        let Impairment {
            bytes_per_second,
            latency,
            ..
        } = self.impairment;
        let length = self.unfinished.len() as u64;
        let sending = bytes_per_second.map_or(0, |rate| length * 1_000_000_000 / rate.max(1));
        self.busy_until = self.busy_until.max(now) + Duration::from_nanos(sending);
        self.damage();

        let arrival = self.busy_until + latency;
        if arrival <= now && self.in_flight.is_empty() {
            self.arrived.append(&mut self.unfinished);
        } else {
            self.in_flight
                .push_back((arrival, std::mem::take(&mut self.unfinished)));
        }
    }

    fn damage(&mut self) {
        let frame = &mut self.unfinished;
        let body = frame.len() - 1;
        if body == 0 {
            return;
        }
        if self.rng.f64() < self.impairment.loss {
            frame.clear();
        } else if self.rng.f64() < self.impairment.corrupt {
            frame[self.rng.usize(..body)] ^= 1 << self.rng.u8(..8);
        } else if self.rng.f64() < self.impairment.overrun {
            frame.remove(self.rng.usize(..=body));
        } else {
            return;
        }
        self.errors += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(milliseconds: u64) -> Instant {
        Instant::ZERO + Duration::from_millis(milliseconds)
    }

    #[test]
    fn loss_takes_whole_frames_however_the_bytes_are_split() {
        let mut wire = Wire::new(
            Impairment {
                loss: 0.25,
                ..Impairment::default()
            },
            1,
        );
        for piece in b"frame\0".repeat(1000).chunks(7) {
            wire.send(at(0), piece);
        }
        let lost = wire.errors() as usize;
        assert!((200..300).contains(&lost), "{lost}");
        assert_eq!(*wire.arrived(at(0)), b"frame\0".repeat(1000 - lost));
    }

    #[test]
    fn a_paced_cable_delivers_at_its_rate_after_its_latency() {
        let slow = Impairment {
            bytes_per_second: Some(1000),
            latency: Duration::from_millis(5),
            ..Impairment::default()
        };
        let mut wire = Wire::new(slow, 1);
        wire.send(at(0), b"one\0two\0");
        assert_eq!(wire.next_arrival(), Some(at(9)));
        assert_eq!(wire.arrived(at(12)), b"one\0");
        assert_eq!(wire.arrived(at(13)), b"one\0two\0");
    }
}
