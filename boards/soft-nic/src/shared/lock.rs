//! The lock that lets either a rank or the fabric's process run a NIC's engine, never both.

use std::hint::cold_path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicU32, AtomicU64, Fences};

/// Dekker's lock for two sides, neither of which waits: each stores its own word, fences, and
/// backs out if it then finds the other's set. The rank needs no locked instruction.
#[repr(C)]
pub(crate) struct EngineLock {
    /// Counts the rank's entries and exits, so it is odd while the rank holds or tries for the
    /// lock. The top bit is [`FULL_FENCE`].
    pub(super) rank: AtomicU64,
    /// One while the fabric holds or tries for the lock.
    pub(super) fabric: AtomicU32,
}

/// While this is set the rank enters with the processor's fence, so the fabric needs no `membarrier`.
const FULL_FENCE: u64 = 1 << 63;

/// Counts the rank's exit, also on a panic. Without that the count would stay odd, and the rank's
/// next entry would make it even and so let the fabric in.
struct RankGuard<'a>(&'a AtomicU64);

impl Drop for RankGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(self.0.load(Relaxed) + 1, Release);
    }
}

impl EngineLock {
    /// Runs `work` in the rank, unless the fabric holds the lock.
    ///
    /// A [promise](Self::promise_full_fence) lasts until an entry at which `keep_promise` is false.
    #[inline(always)]
    pub(crate) fn try_as_rank<T>(
        &self,
        fences: Fences,
        keep_promise: impl FnOnce() -> bool,
        work: impl FnOnce() -> T,
    ) -> Option<T> {
        let entry = self.rank.load(Relaxed) + 1;
        self.rank.store(entry, Release);
        let _guard = RankGuard(&self.rank);
        fences.light();
        if entry & FULL_FENCE != 0 {
            cold_path();
            Fences::SYMMETRIC.heavy();
            if !keep_promise() {
                self.rank.store(entry & !FULL_FENCE, Release);
            }
        }
        match self.fabric.load(Acquire) {
            0 => Some(work()),
            _ => None,
        }
    }

    /// Has the rank's later entries use the processor's fence. The rank must hold the lock.
    ///
    /// A rank does this when it asks for a channel, since the fabric takes the lock on the grant.
    pub(crate) fn promise_full_fence(&self) {
        self.rank
            .store(self.rank.load(Relaxed) | FULL_FENCE, Release);
    }

    /// Runs `work` in the fabric's process, unless the rank holds the lock.
    pub(crate) fn try_as_fabric<T>(&self, fences: Fences, work: impl FnOnce() -> T) -> Option<T> {
        self.fabric.store(1, Release);
        Fences::SYMMETRIC.heavy();
        let mut rank = self.rank.load(Acquire);
        if rank.is_multiple_of(2) && rank & FULL_FENCE == 0 {
            fences.heavy();
            rank = self.rank.load(Acquire);
        }
        let result = rank.is_multiple_of(2).then(work);
        self.fabric.store(0, Release);
        result
    }

    /// Unlocks for a rank whose process has ended. Says whether it held the lock.
    pub(crate) fn evict_rank(&self) -> bool {
        self.rank.fetch_and(!1, AcqRel) % 2 == 1
    }

    /// A number that changes whenever the rank tries for the lock.
    pub(crate) fn rank_activity(&self) -> u64 {
        self.rank.load(Acquire)
    }
}
