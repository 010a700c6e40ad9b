//! Chooses how long payloads are written into a ring, by timing both ways.
//!
//! Between cores that share a cache, ordinary stores are the fastest. Between cores that do not,
//! each one first fetches its line from the reader, and going through memory is several times
//! faster. Which it is changes as processes move, and a virtual machine does not tell.

use std::time::Instant;

use pioneer_protocol::nic::Slot;

use super::cache::{Stores, copy};
use super::layout::RelaxedU64;

/// A shorter payload always takes cached stores, since its reader would wait for main memory.
const LEAST_UNCACHED: usize = 768;
/// For a shorter payload the C library's copy is the faster, and the clock costs much of its time.
const LONG: usize = 4096;
/// One payload in this many is timed, of short ones and of long ones.
const TIME_SHORT_EVERY: u64 = 32;
const TIME_LONG_EVERY: u64 = 4;
/// One payload in this many goes the way that seems slower, in case that has changed.
const TRIAL_EVERY: u64 = 256;
const FIRST_TRIAL: u64 = 32;
/// Uncached stores slow the reader too, and leave the lines where cached ones are slow to get
/// them. Measured thus, they are at most twice as fast with a shared cache, and six times without.
const WORTHWHILE_GAIN: u64 = 3;

/// Writes the payloads of one ring.
#[repr(C)]
pub(crate) struct Copier {
    copies: RelaxedU64,
    /// Recent nanoseconds for 64 KiB.
    cached_cost: RelaxedU64,
    uncached_cost: RelaxedU64,
}

impl Copier {
    /// Copies `bytes` to the start of `slots`, and says how.
    ///
    /// # Safety
    /// Nothing else uses the slots.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, slots: &[Slot], bytes: &[u8]) -> Stores {
        let target = Slot::bytes(slots, 0, bytes.len()).cast::<u8>();
        if bytes.len() >= LEAST_UNCACHED {
            self.copies.add(1);
            if bytes.len() >= LONG
                || self.copies.get().is_multiple_of(TIME_SHORT_EVERY)
                || self.prefers_uncached()
            {
                // SAFETY: the range is checked, and the caller holds the slots.
                return unsafe { self.choose_and_write(target, bytes) };
            }
        }
        // SAFETY: as above.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Stores::Cached
    }

    /// # Safety
    /// As for [`copy`].
    #[inline(never)]
    unsafe fn choose_and_write(&self, target: *mut u8, bytes: &[u8]) -> Stores {
        let count = self.copies.get();
        let is_trial = count % TRIAL_EVERY == FIRST_TRIAL;
        let (stores, estimate) = match self.prefers_uncached() != is_trial {
            true => (Stores::Uncached, &self.uncached_cost),
            false => (Stores::Cached, &self.cached_cost),
        };
        let is_timed = count.is_multiple_of(TIME_SHORT_EVERY)
            || (bytes.len() >= LONG && count.is_multiple_of(TIME_LONG_EVERY));
        let start = is_timed.then(Instant::now);
        // SAFETY: the caller's promise.
        unsafe { copy(bytes, target, stores) };
        if let Some(start) = start {
            let cost = (start.elapsed().as_nanos() as u64) * (64 << 10) / bytes.len() as u64;
            estimate.set(smoothed(estimate.get(), cost));
        }
        stores
    }

    #[inline]
    fn prefers_uncached(&self) -> bool {
        self.uncached_cost.is_set()
            && WORTHWHILE_GAIN * self.uncached_cost.get() < self.cached_cost.get()
    }
}

/// A page fault or a preemption only ever makes a copy slower, so estimates fall fast and rise slowly.
pub(super) fn smoothed(estimate: u64, cost: u64) -> u64 {
    match estimate {
        0 => cost,
        _ if cost < estimate => (estimate + 3 * cost) / 4,
        _ => (7 * estimate + cost.min(2 * estimate)) / 8,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stall_does_not_upset_an_estimate() {
        assert_eq!(smoothed(8000, 5_000_000), 9000);
        assert_eq!(smoothed(5_000_000, 8000), 1_256_000);
    }
}
