//! The functions that libfabric calls.
//!
//! All the unsafe ones share one contract, which their safety comments call libfabric's: an object
//! is one that this provider opened and has not closed, and every other pointer is valid for what
//! the call's manual page says it is for.

mod atomic;
mod av;
mod cntr;
mod cq;
mod domain;
mod ep;
mod eq;
mod fabric;
mod flags;
mod info;
mod msg;
mod nic;
mod object;
mod poll;
mod rma;
mod tagged;

use std::ffi::c_int;
use std::time::{Duration, Instant};

use crate::abi::{FI_ENOSYS, FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD, fi_provider};
use crate::{Errno, Outcome};

const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// libfabric keeps state of its own in the structure, so it cannot be constant.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(0, 1),
    // libfabric passes over a provider that claims an older interface than the caller asks for.
    fi_version: version(2, 99),
    context: [0; 4],
    name: info::NAME.as_ptr(),
    getinfo: info::getinfo,
    fabric: fabric::open,
    // It would also run when a forked child exits, and must not end the parent's attachment.
    cleanup: None,
};

pub(crate) fn provider() -> *mut fi_provider {
    &raw mut PROVIDER
}

/// Zero, or a negative error number.
fn status<T: From<i16>>(outcome: Outcome) -> T {
    T::from(outcome.map_or_else(|errno| -errno.0 as i16, |()| 0))
}

/// A count, or a negative error number.
fn count(outcome: Outcome<usize>) -> isize {
    outcome.map_or_else(|errno| -errno.0 as isize, |count| count as isize)
}

/// A caller can wait inside the provider, but gets no descriptor to wait on by itself.
fn check_wait_object(wait_object: c_int) -> Outcome {
    match wait_object {
        FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD => Ok(()),
        _ => Err(Errno(FI_ENOSYS)),
    }
}

/// The end of a wait. A negative time-out has none.
struct Deadline(Option<Instant>);

impl Deadline {
    fn after(milliseconds: c_int) -> Self {
        let timeout = u64::try_from(milliseconds).map(Duration::from_millis);
        Self(timeout.ok().map(|timeout| Instant::now() + timeout))
    }

    fn left(&self) -> Option<Duration> {
        Some(self.0?.saturating_duration_since(Instant::now()))
    }

    fn has_passed(&self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }
}
