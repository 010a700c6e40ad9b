//! Counters of completed operations.

use std::ffi::{c_int, c_void};

use super::{Deadline, check_wait_object, info, object, status};
use crate::abi::*;
use crate::node::{Counter, Resource};
use crate::{Errno, Outcome, guard};

static FID: fi_ops = object::closed_by(close);

static OPS: fi_ops_cntr = fi_ops_cntr {
    size: size_of::<fi_ops_cntr>(),
    read: read::<false>,
    readerr: read::<true>,
    add: add::<false>,
    set: set::<false>,
    wait,
    adderr: add::<true>,
    seterr: set::<true>,
};

pub(super) unsafe extern "C" fn open(
    _: *mut fid_domain,
    attributes: *mut fi_cntr_attr,
    out: *mut *mut fid_cntr,
    context: *mut c_void,
) -> c_int {
    status(guard::enter(|node| {
        // SAFETY: libfabric's contract.
        check_wait_object(unsafe { info::or_zeros(attributes) }.wait_obj)?;
        let counter = fid_cntr {
            fid: object::header(FI_CLASS_CNTR, &FID, context),
            ops: &OPS,
        };
        let id = node.counters.insert(Counter::default());
        // SAFETY: libfabric's contract.
        unsafe { object::publish(out, id, counter) };
        Ok(())
    }))
}

unsafe extern "C" fn close(counter: *mut fid) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { object::close::<fid_cntr>(counter, Resource::Counter) }
}

/// Makes progress, then changes one of the counter's two figures and returns it.
unsafe fn update(
    counter: *mut fid_cntr,
    errors: bool,
    change: impl Fn(u64) -> u64,
) -> Outcome<u64> {
    // SAFETY: the caller passes an open counter.
    let id = unsafe { object::id(counter) };
    guard::enter(|node| {
        node.progress();
        let figure = node.counters[id].figure(errors);
        *figure = change(*figure);
        Ok(*figure)
    })
}

unsafe extern "C" fn read<const ERRORS: bool>(counter: *mut fid_cntr) -> u64 {
    // SAFETY: libfabric's contract.
    unsafe { update(counter, ERRORS, |figure| figure) }.unwrap_or(0)
}

unsafe extern "C" fn add<const ERRORS: bool>(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: libfabric's contract.
    status(unsafe { update(counter, ERRORS, |figure| figure.wrapping_add(value)) }.map(drop))
}

unsafe extern "C" fn set<const ERRORS: bool>(counter: *mut fid_cntr, value: u64) -> c_int {
    // SAFETY: libfabric's contract.
    status(unsafe { update(counter, ERRORS, |_| value) }.map(drop))
}

unsafe extern "C" fn wait(counter: *mut fid_cntr, threshold: u64, milliseconds: c_int) -> c_int {
    // SAFETY: libfabric's contract.
    let id = unsafe { object::id(counter) };
    let deadline = Deadline::after(milliseconds);
    let mut errors_at_first = None;
    loop {
        let outcome = guard::enter(|node| {
            let errors = *errors_at_first.get_or_insert(*node.counters[id].figure(true));
            let busy = node.progress();
            if *node.counters[id].figure(false) >= threshold {
                return Ok(());
            } else if *node.counters[id].figure(true) != errors {
                return Err(Errno(FI_EAVAIL));
            } else if !busy {
                node.idle();
            }
            Err(Errno(FI_ETIMEDOUT))
        });
        if outcome != Err(Errno(FI_ETIMEDOUT)) || deadline.has_passed() {
            return status(outcome);
        }
    }
}
