//! How processes that share memory get each other's attention.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{AtomicU32, AtomicU64, sleep_on, wake};

/// A set of numbers that many processes add to and one empties. Finding it empty takes one load.
#[repr(C)]
pub(crate) struct Flags<const WORDS: usize> {
    /// A bit for each of `words`, set after any bit in that word.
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
        self.take_from(0)
    }

    /// As [`Flags::take`], but the numbers below `first` come last.
    pub(crate) fn take_from(&self, first: usize) -> impl Iterator<Item = usize> {
        let mut words = [0; WORDS];
        let summary = match self.any() {
            true => self.summary.swap(0, AcqRel),
            false => 0,
        };
        ones(summary).for_each(|word| words[word] = self.words[word].swap(0, AcqRel));
        let all = move || {
            ones(summary).flat_map(move |word| ones(words[word]).map(move |bit| word * 64 + bit))
        };
        let later = all().filter(move |&number| number >= first);
        later.chain(all().take_while(move |&number| number < first))
    }
}

fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// A futex on which one process sleeps until another fires it. It fires once for each arming.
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
