//! Atomics, and a pair of fences of unequal cost.
//!
//! Every handshake here has the shape "store mine, fence, load yours". One side does it for each
//! message and the other seldom, so the seldom side pays for both: `membarrier` runs a fence on
//! every core, and the busy side only has to stop the compiler from reordering.

use std::sync::atomic::Ordering::SeqCst;
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::atomic::{compiler_fence, fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, Timespec, futex, membarrier};

/// How this process fences.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fences {
    unequal: bool,
    /// Set if other processes use the light fence and this one may not use `membarrier`.
    falls_short: bool,
}

impl Fences {
    /// Both sides use the processor's fence.
    pub(crate) const EQUAL: Self = Self {
        unequal: false,
        falls_short: false,
    };

    /// Unequal fences, unless the kernel or a container refuses them.
    pub(crate) fn cheapest() -> Self {
        Self {
            unequal: membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(),
            falls_short: false,
        }
    }

    /// The fences of a process whose peers use unequal ones.
    pub(crate) fn among_unequal() -> Self {
        let Self { unequal, .. } = Self::cheapest();
        Self {
            unequal,
            falls_short: !unequal,
        }
    }

    /// Whether the heavy fence does its job. If not, only a time-out may stand in for it.
    pub(crate) fn heavy_is_sound(self) -> bool {
        !self.falls_short
    }

    pub(crate) fn are_unequal(self) -> bool {
        self.unequal
    }

    #[inline]
    pub(crate) fn light(self) {
        if self.unequal {
            compiler_fence(SeqCst);
        } else {
            std::hint::cold_path();
            fence(SeqCst);
        }
    }

    pub(crate) fn heavy(self) {
        fence(SeqCst);
        if self.unequal {
            // Once registration has worked, only a passing lack of kernel memory fails this.
            while membarrier(MembarrierCommand::GlobalExpedited) == Err(rustix::io::Errno::NOMEM) {}
        }
    }
}

/// Sleeps while `word` holds `value`, for at most `timeout`.
pub(crate) fn sleep_on(word: &AtomicU32, value: u32, timeout: Duration) {
    let timeout = Timespec::try_from(timeout).ok();
    // A time-out, a signal and a changed word all mean the same: look again.
    let _ = futex::wait(word, futex::Flags::empty(), value, timeout.as_ref());
}

/// Ends a [`sleep_on`], in whichever process.
pub(crate) fn wake(word: &AtomicU32) {
    // This fails only on an address that is not mapped.
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
