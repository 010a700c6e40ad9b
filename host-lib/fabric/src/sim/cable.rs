//! A simulated link.

use std::time::Duration;

use fastrand::Rng;
use pioneer_net::Cable;
use pioneer_net::cable::{Length, Retrying, Timed};
use pioneer_protocol::{Frame, Instant};

use super::packet::Packet;

pub(super) struct SimCable {
    retrying: Retrying<Packet>,
    /// Set if a frame counts as arrived once its head has.
    cuts_through: bool,
}

impl SimCable {
    pub(super) fn new(rate: u64, delay: Duration, error_rate: f64, cuts_through: bool) -> Self {
        let mut timed = Timed::default();
        timed.set_speed(Some(rate), delay);
        Self {
            retrying: Retrying::new(timed, error_rate),
            cuts_through,
        }
    }

    pub(super) fn timed(&self) -> &Timed<Packet> {
        &self.retrying.timed
    }

    pub(super) fn retransmits(&self) -> u64 {
        self.retrying.retransmits()
    }
}

impl Cable for SimCable {
    type Signal = Packet;

    #[inline(always)]
    fn send(
        &mut self,
        now: Instant,
        packet: Packet,
        random: &mut Rng,
        mut arrive: impl FnMut(Instant, Packet),
    ) {
        let early = match packet {
            Packet::Frame(..) if self.cuts_through => {
                self.timed().nanos_for(packet.bytes())
                    - self.timed().nanos_for(Frame::HEAD_LEN as u64)
            }
            _ => 0,
        };
        (self.retrying).send(
            now,
            packet,
            random,
            #[inline(always)]
            |time, packet| {
                arrive(Instant::from_nanos(time.as_nanos() - early), packet);
            },
        );
    }

    #[inline]
    fn is_idle(&self, now: Instant) -> bool {
        self.retrying.is_idle(now)
    }

    fn clear(&mut self) {
        self.retrying.clear();
    }
}
