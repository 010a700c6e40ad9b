//! How processes that share memory get each other's attention, and take turns.

use std::hint::cold_path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::sync::{AtomicU32, AtomicU64, Fences, sleep_on, wake};

/// A set that many raise numbers into and one empties. Finding it empty takes one load.
#[repr(C)]
pub(crate) struct Flags<const WORDS: usize> {
    pub(super) summary: AtomicU64,
    pub(super) words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> Flags<WORDS> {
    pub(crate) fn raise(&self, number: usize) {
        self.words[number / 64].fetch_or(1 << (number % 64), AcqRel);
        self.summary.fetch_or(1 << (number / 64), SeqCst);
    }

    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.summary.load(Acquire) != 0
    }

    /// Lowers every flag and gives its number.
    pub(crate) fn take(&self) -> impl Iterator<Item = usize> {
        ones(self.summary.swap(0, AcqRel))
            .flat_map(|word| ones(self.words[word].swap(0, AcqRel)).map(move |bit| word * 64 + bit))
    }
}

fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// Lets one process sleep until another has news for it.
///
/// The sleeper arms, fences, looks for news once more and sleeps. The other publishes its news,
/// fences and fires. So at least one of them sees what the other stored.
#[repr(C)]
pub(crate) struct Interrupt {
    pub(super) armed: AtomicU32,
}

impl Interrupt {
    pub(crate) fn arm(&self) {
        self.armed.swap(1, SeqCst);
    }

    #[inline]
    pub(crate) fn is_armed(&self) -> bool {
        self.armed.load(Relaxed) != 0
    }

    /// Says whether it was armed.
    #[inline]
    pub(crate) fn disarm(&self) -> bool {
        self.is_armed() && self.armed.swap(0, AcqRel) != 0
    }

    /// Returns at once if the interrupt has fired since it was armed.
    pub(crate) fn sleep(&self, timeout: Duration) {
        sleep_on(&self.armed, 1, timeout);
    }

    #[inline]
    pub(crate) fn fire(&self) {
        if self.disarm() {
            wake(&self.armed);
        }
    }
}

/// Decides who steps a NIC: its rank, with no locked instruction, or the fabric. Neither waits.
#[repr(C)]
pub(crate) struct Turn {
    /// Counts the rank's entries and exits, so it is odd while the rank is inside. It may hold
    /// [`CAREFUL`] too.
    pub(super) rank: AtomicU64,
    pub(super) fabric: AtomicU32,
}

/// The rank's promise to enter with a full fence, which spares the fabric its heavy one.
const CAREFUL: u64 = 1 << 63;

impl Turn {
    /// Runs `work` unless the fabric has the turn. The rank stays careful while it `expects_fabric`.
    #[inline(always)]
    pub(crate) fn as_rank<T>(
        &self,
        fences: Fences,
        expects_fabric: impl FnOnce() -> bool,
        work: impl FnOnce() -> T,
    ) -> Option<T> {
        let entry = self.rank.load(Relaxed) + 1;
        self.rank.store(entry, Release);
        fences.light();
        if entry & CAREFUL != 0 {
            cold_path();
            Fences::EQUAL.heavy();
            if !expects_fabric() {
                self.rank.store(entry & !CAREFUL, Release);
            }
        }
        let result = match self.fabric.load(Acquire) {
            0 => Some(work()),
            _ => None,
        };
        self.rank.store(self.rank.load(Relaxed) + 1, Release);
        result
    }

    /// For a rank that is inside, and has called the fabric.
    pub(crate) fn become_careful(&self) {
        self.rank.store(self.rank.load(Relaxed) | CAREFUL, Release);
    }

    /// Runs `work` unless the rank has the turn.
    pub(crate) fn as_fabric<T>(&self, fences: Fences, work: impl FnOnce() -> T) -> Option<T> {
        self.fabric.store(1, Release);
        Fences::EQUAL.heavy();
        let mut rank = self.rank.load(Acquire);
        if rank.is_multiple_of(2) && rank & CAREFUL == 0 {
            fences.heavy();
            rank = self.rank.load(Acquire);
        }
        let result = rank.is_multiple_of(2).then(work);
        self.fabric.store(0, Release);
        result
    }

    /// Ends the turn of a rank that no longer runs. Says whether it had the turn.
    pub(crate) fn evict_rank(&self) -> bool {
        self.rank.fetch_and(!1, AcqRel) % 2 == 1
    }

    /// Changes whenever the rank calls the library, and is odd while it has the turn.
    pub(crate) fn rank_activity(&self) -> u64 {
        self.rank.load(Acquire)
    }
}
