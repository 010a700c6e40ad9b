//! Atomics, futexes and asymmetric fences: all that the loom models replace.
//!
//! Every handshake here has the shape "store mine, fence, load yours". One side does it for each
//! message, and uses the *light* fence, which only stops the compiler from reordering. The other
//! does it seldom, and uses the *heavy* one: `membarrier`, which runs a fence on every core.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, Timespec, futex, membarrier};

/// How this process fences.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fences {
    asymmetric: bool,
    /// Set if other processes use the light fence and this one may not use `membarrier`.
    lacks_membarrier: bool,
}

impl Fences {
    /// Both sides use the processor's fence.
    pub(crate) const SYMMETRIC: Self = Self {
        asymmetric: false,
        lacks_membarrier: false,
    };

    /// Asymmetric fences, unless the kernel or a container refuses them.
    pub(crate) fn cheapest() -> Self {
        Self {
            asymmetric: membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(),
            lacks_membarrier: false,
        }
    }

    /// The fences of a process whose peers use asymmetric ones.
    pub(crate) fn among_asymmetric() -> Self {
        let Self { asymmetric, .. } = Self::cheapest();
        Self {
            asymmetric,
            lacks_membarrier: !asymmetric,
        }
    }

    /// Whether the heavy fence orders other processes' light ones. If not, a handshake can be
    /// missed, so only those that end in a time-out may be used.
    pub(crate) fn heavy_is_sound(self) -> bool {
        !self.lacks_membarrier
    }

    pub(crate) fn are_asymmetric(self) -> bool {
        self.asymmetric
    }

    #[inline]
    pub(crate) fn light(self) {
        if self.asymmetric {
            compiler_fence(SeqCst);
        } else {
            std::hint::cold_path();
            fence(SeqCst);
        }
    }

    pub(crate) fn heavy(self) {
        fence(SeqCst);
        if self.asymmetric {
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
