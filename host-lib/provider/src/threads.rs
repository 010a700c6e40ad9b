//! Whether a poll may sleep.
//!
//! An MPI holds a lock of its own around a poll, and nothing shows here that another thread waits
//! for it. So a poll sleeps only while the process has no thread that could.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// What the caller expects of a call that finds nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    Poll,
    Wait,
}

/// The threads that were there when the MPI started, which are its own or a maths library's.
static AT_START: AtomicU64 = AtomicU64::new(0);
static HAVE_MET: AtomicBool = AtomicBool::new(false);

/// The threads of this process, plus a constant.
fn count() -> Option<u64> {
    Some(fs::metadata("/proc/self/task").ok()?.nlink())
}

pub(crate) fn note_start() {
    AT_START.store(count().unwrap_or(0), Relaxed);
}

/// Two threads have wanted the provider at once.
pub(crate) fn note_meeting() {
    HAVE_MET.store(true, Relaxed);
}

/// Whether no other thread seems to use the MPI. This is a system call.
pub(crate) fn is_alone() -> bool {
    !HAVE_MET.load(Relaxed) && count().is_some_and(|count| count <= AT_START.load(Relaxed))
}
