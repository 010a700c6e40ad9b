//! Stands in for the product's `sync`: loom's atomics, and models of `membarrier` and the futex.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::time::Duration;

pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use loom::sync::{Condvar, Mutex, atomic::fence};

use crate::sleep::UNFENCED_SLEEP;

loom::lazy_static! {
    static ref FUTEX: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    static ref CORES: [AtomicU32; 2] = [AtomicU32::new(0), AtomicU32::new(0)];
}

#[derive(Clone, Copy)]
pub(crate) enum Fences {
    Symmetric,
    /// A light fence swaps a word of this core's own, and a heavy one the other core's. So a
    /// light fence is ordered against a heavy one and, as on the machine, against nothing else.
    OnCore(usize),
    Absent,
}

impl Fences {
    pub(crate) const SYMMETRIC: Self = Self::Symmetric;

    pub(crate) fn light(self) {
        match self {
            Self::Symmetric => fence(SeqCst),
            Self::OnCore(core) => _ = CORES[core].swap(0, AcqRel),
            Self::Absent => {}
        }
    }

    pub(crate) fn heavy(self) {
        match self {
            Self::Symmetric => fence(SeqCst),
            Self::OnCore(core) => {
                fence(SeqCst);
                CORES[1 - core].swap(0, AcqRel);
            }
            Self::Absent => {}
        }
    }
}

/// Checks `model`, which is given the fences of its two threads, with `membarrier` and without.
pub(crate) fn with_both_kinds_of_fences(
    model: impl Fn([Fences; 2]) + Copy + Send + Sync + 'static,
) {
    for fences in [[Fences::Symmetric; 2], [0, 1].map(Fences::OnCore)] {
        loom::model(move || {
            // Made before the threads start, since a static's first use orders later ones.
            let _ = (&*FUTEX, &*CORES);
            model(fences);
        });
    }
}

/// A short sleep times out. A long one never does, so loom reports a lost wake-up as a deadlock.
pub(crate) fn sleep_on(word: &AtomicU32, value: u32, timeout: Duration) {
    if timeout <= UNFENCED_SLEEP {
        return loom::thread::yield_now();
    }
    let lock = FUTEX.0.lock().unwrap();
    if word.load(Relaxed) == value {
        drop(FUTEX.1.wait(lock));
    }
}

pub(crate) fn wake(_: &AtomicU32) {
    let _lock = FUTEX.0.lock().unwrap();
    FUTEX.1.notify_all();
}
