//! How a rank goes to sleep without missing a frame, a credit or another thread's wake-up.
//!
//! The sleeper arms its interrupt, fences, and looks for work once more. Whoever brings work
//! publishes it, fences, and looks at the interrupt. So at least one sees what the other stored.

use std::sync::atomic::Ordering::AcqRel;
use std::time::Duration;

use super::lock::EngineLock;
use super::ring::Ring;
use super::signal::{Flags, Interrupt};
use super::sync::{AtomicBool, Fences};

/// A sleep no longer than this skips the heavy fence, which interrupts every core. It may then
/// miss its wake-up, and end by its time-out instead.
pub(crate) const UNFENCED_SLEEP: Duration = Duration::from_millis(2);

/// How long a rank sleeps if the fabric holds its engine's lock: longer than a step takes.
const LOCK_RETRY: Duration = Duration::from_micros(50);

/// What going to sleep needs of an engine. The loom models supply one of their own.
pub(crate) trait Steppable {
    /// Whether the fabric has yet to answer a request for a channel.
    fn awaits_channel(&self) -> bool;
    /// Asks for a wake-up when a ring that is full has room again. Needs the lock.
    fn request_credit_wakeup(&self);
    /// Sends and receives, and says whether anything moved. Needs the lock.
    fn step(&self) -> bool;
    /// Whether an event waits for the driver.
    fn has_events(&self) -> bool;
    /// Blocks until `interrupt` fires, for at most `timeout`. Says whether something else ended that.
    fn block(&self, interrupt: &Interrupt, timeout: Duration) -> bool {
        interrupt.sleep(timeout);
        false
    }
}

/// The two words through which a rank's sleep is ended.
#[derive(Clone, Copy)]
pub(crate) struct Sleeper<'a> {
    /// In shared memory, for other processes.
    pub(crate) interrupt: &'a Interrupt,
    /// In the rank's own memory: set by [`Sleeper::wake`], and cleared by the next sleep.
    pub(crate) woken: &'a AtomicBool,
}

impl Sleeper<'_> {
    /// Sleeps for at most `timeout`, unless `last_look` finds work. Says whether there may be work.
    ///
    /// `last_look` runs with the interrupt armed, and must fence before it looks. If it cannot
    /// look it gives `None`, and the sleep is a short one. `block` is as [`Steppable::block`].
    pub(crate) fn sleep(
        self,
        timeout: Duration,
        last_look: impl FnOnce() -> Option<bool>,
        block: impl FnOnce(Duration) -> bool,
    ) -> bool {
        self.interrupt.arm();
        let found = last_look();
        let has_work = self.woken.swap(false, AcqRel)
            || found == Some(true)
            || block(found.map_or(timeout.min(LOCK_RETRY), |_| timeout));
        !self.interrupt.disarm() || has_work
    }

    /// [`Sleeper::sleep`] for a rank that steps its own engine.
    pub(crate) fn step_or_sleep(
        self,
        engine: &impl Steppable,
        lock: &EngineLock,
        fences: Fences,
        timeout: Duration,
    ) -> bool {
        let step = || {
            engine.request_credit_wakeup();
            if timeout > UNFENCED_SLEEP {
                fences.heavy();
            }
            engine.step()
        };
        let last_look = || {
            let moved = lock.try_as_rank(fences, || engine.awaits_channel(), step);
            engine.has_events().then_some(true).or(moved)
        };
        self.sleep(timeout, last_look, |limit| {
            engine.block(self.interrupt, limit)
        })
    }

    /// From another thread: ends the current sleep, or else the next.
    pub(crate) fn wake(self) {
        // If the sleeper's swap came first, this one reads from it and so sees the interrupt armed.
        self.woken.swap(true, AcqRel);
        self.interrupt.fire();
    }
}

/// For a writer that has just pushed a frame: whether the reader is awake and polls `ring`.
/// If not, the writer calls [`flag_if_unwatched`] and then fires the interrupt.
#[inline]
pub(crate) fn is_polled<const F: usize, const P: usize>(
    ring: &Ring<F, P>,
    reader: &Interrupt,
    fences: Fences,
) -> bool {
    fences.light();
    ring.is_watched() && !reader.is_armed()
}

/// Raises the writer's flag among the reader's `arrivals`, unless the reader watches `ring`.
pub(crate) fn flag_if_unwatched<const F: usize, const P: usize, const W: usize>(
    ring: &Ring<F, P>,
    arrivals: &Flags<W>,
    writer: usize,
    fences: Fences,
) {
    if !ring.is_watched() {
        arrivals.raise(writer);
        fences.light();
    }
}
