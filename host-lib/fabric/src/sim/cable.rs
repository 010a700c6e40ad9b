//! A simulated link.

use std::time::Duration;

use fastrand::Rng;
use pioneer_net::Cable;
use pioneer_net::cable::{Length, Retrying, Timed};
use pioneer_protocol::Instant;

use super::packet::Packet;

/// The start of a frame and its header: what a switch needs before it can pass the frame on.
const HEAD_BYTES: u64 = 28;

pub(super) struct SimCable {
    retrying: Retrying<Packet>,
    /// Set if a frame counts as arrived once its head has.
    cuts_through: bool,
}

impl SimCable {
    pub(super) fn new(rate: u64, delay: Duration, error_rate: f64, cuts_through: bool) -> Self {
        let mut timed = Timed::default();
        timed.set_speed(Some(rate), delay);
        let retrying = Retrying {
            timed,
            error_rate,
            retransmits: 0,
        };
        Self {
            retrying,
            cuts_through,
        }
    }

    pub(super) fn timed(&self) -> &Timed<Packet> {
        &self.retrying.timed
    }

    pub(super) fn retransmits(&self) -> u64 {
        self.retrying.retransmits
    }
}

impl Cable for SimCable {
    type Signal = Packet;

    #[inline]
    fn send(
        &mut self,
        now: Instant,
        packet: Packet,
        random: &mut Rng,
        arrive: &mut impl FnMut(Instant, Packet),
    ) {
        let early = match packet {
            Packet::Frame(..) if self.cuts_through => {
                self.timed().nanos_for(packet.bytes()) - self.timed().nanos_for(HEAD_BYTES)
            }
            _ => 0,
        };
        (self.retrying).send(now, packet, random, &mut |time, packet| {
            arrive(Instant::from_nanos(time.as_nanos() - early), packet);
        });
    }

    fn clear(&mut self) {
        self.retrying.clear();
    }
}
