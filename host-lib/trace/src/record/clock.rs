//! The two clocks that a rank is timed by.

use std::fs;
use std::time::Instant;

use super::counter::Counter;

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// Gives times in nanoseconds. Tests bring one of their own.
pub(super) trait Clock {
    /// The time of day, from any start. This is cheap, and may step back a little.
    fn wall(&self) -> u64;

    /// The calling thread, and the processor time that it has used. This is a system call.
    fn processor(&self) -> (usize, u64);
}

pub(super) struct SystemClock {
    start: Instant,
    counter: Option<Counter>,
}

impl SystemClock {
    pub(super) fn new() -> Self {
        // The kernel uses the counter only if it is steady, and the same on every core.
        let is_steady = fs::read(CLOCK_SOURCE).is_ok_and(|name| name == b"tsc\n");
        Self {
            start: Instant::now(),
            counter: (cfg!(target_arch = "x86_64") && is_steady).then(Counter::default),
        }
    }
}

#[inline]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every processor of this kind has the instruction, which touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

impl Clock for SystemClock {
    #[inline]
    fn wall(&self) -> u64 {
        let nanos = || self.start.elapsed().as_nanos() as u64;
        (self.counter.as_ref()).map_or_else(nanos, |counter| counter.read(ticks, nanos))
    }

    fn processor(&self) -> (usize, u64) {
        let mut time = libc::timespec::default();
        // SAFETY: the one pointer is to a value that may be written. rustix's call reads the vDSO,
        // which crashes under Valgrind.
        let thread = unsafe {
            libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
            libc::pthread_self()
        };
        let nanos = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        (thread as usize, nanos)
    }
}
