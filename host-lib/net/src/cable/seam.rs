//! The seam between a network and what carries its signals.

use fastrand::Rng;
use pioneer_protocol::Instant;

/// One direction of a cable. It decides what arrives and when; the network holds it meanwhile.
pub trait Cable {
    /// What it carries.
    type Signal;

    /// Takes a signal, and calls `arrive` with whatever will reach the far end, and its time. Times
    /// never go backwards, so nothing overtakes.
    fn send(
        &mut self,
        now: Instant,
        signal: Self::Signal,
        random: &mut Rng,
        arrive: impl FnMut(Instant, Self::Signal),
    );

    /// Whether a signal would start to leave at once.
    fn is_idle(&self, now: Instant) -> bool;

    /// The carrier has changed, and all that was on the cable is lost.
    fn clear(&mut self);
}

/// A signal that takes time to send.
pub trait Length {
    /// The bytes that it takes on a cable, framing included.
    fn bytes(&self) -> u64;
}
