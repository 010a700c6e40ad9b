//! The two clocks that a rank is timed by.

use std::time::Instant;

/// Gives times in nanoseconds. Tests bring one of their own.
pub(super) trait Clock {
    /// The time of day, from any start. This is cheap.
    fn wall(&self) -> u64;

    /// The calling thread, and the processor time that it has used. This is a system call.
    fn processor(&self) -> (usize, u64);
}

pub(super) struct SystemClock(pub(super) Instant);

impl Clock for SystemClock {
    fn wall(&self) -> u64 {
        self.0.elapsed().as_nanos() as u64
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
