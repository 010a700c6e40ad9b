//! Chooses how long payloads are written into a ring, by timing both ways.
//!
//! Between cores that share a cache, ordinary stores are the fastest. Between cores that do not,
//! each one first fetches its line from the reader, and going through memory is twice as fast.
//! Which it is changes as processes move, and a virtual machine does not tell.

use std::time::Instant;

use pioneer_protocol::nic::Slot;

use super::cache::{Stores, copy};
use super::layout::RelaxedU64;

/// A shorter payload always takes cached stores: timing it costs too much, and its reader would
/// wait for main memory.
const TIMED_BYTES: usize = 16 * 1024;
/// One timed payload in this many goes the way that seems slower, in case that has changed.
const TRIAL_EVERY: u64 = 256;
const FIRST_TRIAL: u64 = 32;

/// Writes the payloads of one ring.
#[repr(C)]
pub(crate) struct Copier {
    copies: RelaxedU64,
    /// Recent nanoseconds for 64 KiB.
    cached_cost: RelaxedU64,
    uncached_cost: RelaxedU64,
}

impl Copier {
    /// Copies `bytes` to the start of `slots`.
    ///
    /// # Safety
    /// Nothing else uses the slots.
    #[inline(never)]
    pub(crate) unsafe fn write(&self, slots: &[Slot], bytes: &[u8]) {
        let target = Slot::bytes(slots, 0, bytes.len()).cast::<u8>();
        if bytes.len() < TIMED_BYTES {
            // SAFETY: the range is checked, and the caller holds the slots.
            return unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        self.copies.add(1);
        let is_trial = self.copies.get() % TRIAL_EVERY == FIRST_TRIAL;
        let (stores, estimate) = match self.prefers_uncached() != is_trial {
            true => (Stores::Uncached, &self.uncached_cost),
            false => (Stores::Cached, &self.cached_cost),
        };
        let start = Instant::now();
        // SAFETY: the range is checked, and the caller holds the slots.
        unsafe { copy(bytes, target, stores) };
        let cost = (start.elapsed().as_nanos() as u64) * (64 << 10) / bytes.len() as u64;
        estimate.set(smoothed(estimate.get(), cost));
    }

    /// Uncached stores slow the reader too, so they must be a third faster here to be chosen.
    fn prefers_uncached(&self) -> bool {
        self.uncached_cost.is_set() && self.uncached_cost.get() * 3 < self.cached_cost.get() * 2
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
