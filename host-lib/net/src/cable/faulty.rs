//! Real signals, and a cable that loses and damages them to order.

use fastrand::Rng;
use pioneer_protocol::{Instant, Token};

use super::seam::{Cable, Length};
use crate::fault_plan::Impairment;

/// Ends each COBS frame, and occurs nowhere else.
const DELIMITER: u8 = 0;

/// What the nodes of a job or a rig exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A whole token, between crosspoint switches and their NICs.
    Token(Token),
    /// Any part of a byte link's stream.
    Bytes(Vec<u8>),
}

impl Length for Signal {
    fn bytes(&self) -> u64 {
        match self {
            Self::Token(_) => 0,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }
}

/// Drops and damages the frames of a byte link, and hands the rest to another cable.
///
/// With any impairment it hands them over one by one, so that each arrives at its own time.
#[derive(Default)]
pub struct Faulty<C> {
    /// The cable that it wraps.
    pub inner: C,
    /// The probabilities that it strikes with. The rate and the latency are for `inner`.
    pub impairment: Impairment,
    /// The bytes that it has been given.
    pub bytes: u64,
    /// The frames that it has dropped or damaged.
    pub errors: u64,
    /// A frame whose delimiter has not come yet.
    unfinished: Vec<u8>,
}

impl<C> Faulty<C> {
    fn damage(&mut self, frame: &mut Vec<u8>, random: &mut Rng) {
        let body = frame.len() - 1;
        if body == 0 {
            return;
        }
        if random.f64() < self.impairment.loss {
            frame.clear();
        } else if random.f64() < self.impairment.corrupt {
            frame[random.usize(..body)] ^= 1 << random.u8(..8);
        } else if random.f64() < self.impairment.overrun {
            frame.remove(random.usize(..=body));
        } else {
            return;
        }
        self.errors += 1;
    }
}

impl<C: Cable<Signal = Signal>> Cable for Faulty<C> {
    type Signal = Signal;

    fn send(
        &mut self,
        now: Instant,
        signal: Signal,
        random: &mut Rng,
        mut arrive: impl FnMut(Instant, Signal),
    ) {
        self.bytes += signal.bytes();
        let is_perfect = self.impairment == Impairment::default();
        let mut bytes = match &signal {
            Signal::Bytes(bytes) if !is_perfect || !self.unfinished.is_empty() => &bytes[..],
            _ => return self.inner.send(now, signal, random, arrive),
        };
        while let Some(end) = memchr::memchr(DELIMITER, bytes) {
            let mut frame = std::mem::take(&mut self.unfinished);
            frame.extend_from_slice(&bytes[..=end]);
            bytes = &bytes[end + 1..];
            self.damage(&mut frame, random);
            if !frame.is_empty() {
                self.inner
                    .send(now, Signal::Bytes(frame), random, &mut arrive);
            }
        }
        self.unfinished.extend_from_slice(bytes);
    }

    fn is_idle(&self, now: Instant) -> bool {
        self.inner.is_idle(now)
    }

    fn clear(&mut self) {
        self.unfinished.clear();
        self.inner.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::cable::timed::Timed;

    /// What arrives of `pieces`, each with its time in milliseconds.
    fn send<'a>(
        cable: &mut Faulty<Timed<Signal>>,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> Vec<(u64, Signal)> {
        let (mut arrivals, random) = (Vec::new(), &mut Rng::with_seed(1));
        for piece in pieces {
            let signal = Signal::Bytes(piece.to_vec());
            cable.send(Instant::ZERO, signal, random, |time, signal| {
                arrivals.push((time.as_nanos() / 1_000_000, signal));
            });
        }
        arrivals
    }

    fn at(milliseconds: u64, frame: &[u8]) -> (u64, Signal) {
        (milliseconds, Signal::Bytes(frame.to_vec()))
    }

    #[test]
    fn loss_takes_whole_frames_however_the_bytes_are_split() {
        let mut cable = Faulty::default();
        cable.impairment.loss = 0.25;
        let arrivals = send(&mut cable, b"frame\0".repeat(1000).chunks(7));
        let lost = cable.errors as usize;
        assert!((200..300).contains(&lost), "{lost}");
        assert_eq!(arrivals, vec![at(0, b"frame\0"); 1000 - lost]);
    }

    #[test]
    fn a_paced_cable_delivers_at_its_rate_after_its_latency_and_nothing_overtakes() {
        let mut cable = Faulty::<Timed<_>>::default();
        cable.impairment.latency = Duration::from_millis(5);
        cable.inner.set_speed(Some(8000), Duration::from_millis(5));
        let arrivals = send(&mut cable, [&b"one\0two\0"[..]]);
        assert_eq!(arrivals, [at(9, b"one\0"), at(13, b"two\0")]);

        cable.inner.set_speed(None, Duration::ZERO);
        assert_eq!(send(&mut cable, [&b"three\0"[..]]), [at(13, b"three\0")]);
    }
}
