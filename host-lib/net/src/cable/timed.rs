//! Cables that take time.

use std::marker::PhantomData;
use std::num::NonZero;
use std::time::Duration;

use fastrand::Rng;
use pioneer_protocol::Instant;

use super::seam::{Cable, Length};

/// A cable that sends one signal after another at a data rate, each arriving a delay later.
///
/// The default has no limit and no delay, as memory does. Times are kept in nanoseconds, since the
/// simulator does this arithmetic for every frame on every hop.
pub struct Timed<S> {
    bits_per_second: Option<NonZero<u64>>,
    delay: u64,
    free_at: u64,
    busy: u64,
    bytes: u64,
    signal: PhantomData<S>,
}

impl<S> Default for Timed<S> {
    fn default() -> Self {
        Self {
            bits_per_second: None,
            delay: 0,
            free_at: 0,
            busy: 0,
            bytes: 0,
            signal: PhantomData,
        }
    }
}

impl<S> Timed<S> {
    /// Sets the rate, if there is a limit, and the delay of what is sent from now on.
    pub fn set_speed(&mut self, bits_per_second: Option<u64>, delay: Duration) {
        let delay = (Instant::ZERO + delay).as_nanos();
        // With a shorter delay, the next signal must still arrive behind the last.
        self.free_at = (self.free_at).saturating_add(self.delay.saturating_sub(delay));
        self.bits_per_second = bits_per_second.and_then(|rate| NonZero::new(rate.max(1)));
        self.delay = delay;
    }

    /// When it has sent all that it was given.
    pub fn free_at(&self) -> Instant {
        Instant::from_nanos(self.free_at)
    }

    /// How long it has spent sending.
    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.busy)
    }

    /// The bytes that it has been given.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The nanoseconds that it takes to send so many bytes.
    #[inline]
    pub fn nanos_for(&self, bytes: u64) -> u64 {
        let rate = self.bits_per_second;
        rate.map_or(0, |rate| (8_000_000_000 * bytes).div_ceil(rate.get()))
    }

    /// Occupies the cable, and gives the time at which the last byte arrives. Each failed attempt
    /// wastes a transmission, and the round trip until the sender hears of it.
    #[inline(always)]
    fn transmit(&mut self, now: Instant, bytes: u64, failed_attempts: u64) -> Instant {
        let once = self.nanos_for(bytes);
        let span = once + failed_attempts * (once + self.delay.saturating_mul(2));
        self.bytes += bytes;
        self.busy = self.busy.saturating_add(span);
        self.free_at = self.free_at.max(now.as_nanos()).saturating_add(span);
        Instant::from_nanos(self.free_at.saturating_add(self.delay))
    }
}

impl<S: Length> Cable for Timed<S> {
    type Signal = S;

    fn send(&mut self, now: Instant, signal: S, _: &mut Rng, mut arrive: impl FnMut(Instant, S)) {
        arrive(self.transmit(now, signal.bytes(), 0), signal);
    }

    #[inline]
    fn is_idle(&self, now: Instant) -> bool {
        self.free_at() <= now
    }

    fn clear(&mut self) {
        self.free_at = 0;
    }
}

/// A timed cable together with a link layer that repairs its errors, for signals that have no
/// bytes to damage: an error only costs time.
pub struct Retrying<S> {
    /// The cable itself.
    pub timed: Timed<S>,
    /// Most cables have none, and then fit a cache line together with their link.
    errors: Option<Box<Errors>>,
}

struct Errors {
    rate: f64,
    retransmits: u64,
}

impl<S> Retrying<S> {
    /// `error_rate` is the probability that one attempt fails, which must be below 1.
    pub fn new(timed: Timed<S>, error_rate: f64) -> Self {
        let errors = (error_rate > 0.0).then_some(Errors {
            rate: error_rate,
            retransmits: 0,
        });
        let errors = errors.map(Box::new);
        Self { timed, errors }
    }

    /// The attempts that have failed.
    pub fn retransmits(&self) -> u64 {
        self.errors.as_ref().map_or(0, |errors| errors.retransmits)
    }
}

impl Errors {
    /// One draw from the geometric distribution stands for all the attempts to send one signal.
    #[cold]
    fn draw(&mut self, random: &mut Rng) -> u64 {
        let failures = ((1.0 - random.f64()).ln() / self.rate.ln()) as u64;
        self.retransmits += failures;
        failures
    }
}

impl<S: Length> Cable for Retrying<S> {
    type Signal = S;

    #[inline(always)]
    fn send(
        &mut self,
        now: Instant,
        signal: S,
        random: &mut Rng,
        mut arrive: impl FnMut(Instant, S),
    ) {
        let failures = self.errors.as_mut().map_or(0, |it| it.draw(random));
        arrive(self.timed.transmit(now, signal.bytes(), failures), signal);
    }

    #[inline]
    fn is_idle(&self, now: Instant) -> bool {
        self.timed.is_idle(now)
    }

    /// A transmitter finishes what it has started, whether or not anybody hears it.
    fn clear(&mut self) {}
}
