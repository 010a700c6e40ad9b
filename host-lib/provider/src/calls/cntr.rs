//! Counters of completed operations.

use std::ffi::{c_int, c_void};

use super::{Deadline, check_wait_object, flags, info, object, status};
use crate::abi::*;
use crate::state::{Counter, Resource};
use crate::threads::Call;
use crate::{Errno, guard};

static FID: fi_ops = object::closed_by(close);

static OPS: fi_ops_cntr = fi_ops_cntr {
    size: size_of::<fi_ops_cntr>(),
    read: read::<false>,
    readerr: read::<true>,
    add: change::<false, true>,
    set: change::<false, false>,
    wait,
    adderr: change::<true, true>,
    seterr: change::<true, false>,
};

pub(super) unsafe extern "C" fn open(
    _: *mut fid_domain,
    attributes: *mut fi_cntr_attr,
    out: *mut *mut fid_cntr,
    context: *mut c_void,
) -> c_int {
    status(guard::control(|state| {
        // SAFETY: libfabric's contract.
        let attributes = unsafe { info::or_zeros(attributes) };
        check_wait_object(attributes.wait_obj)?;
        flags::check(attributes.flags, 0)?;
        if attributes.events != FI_CNTR_EVENTS_COMP {
            return Err(Errno(FI_ENOSYS));
        }
        let counter = fid_cntr {
            fid: object::header(FI_CLASS_CNTR, &FID, context),
            ops: &OPS,
        };
        let id = state.counters.insert(Counter::default());
        // SAFETY: libfabric's contract.
        unsafe { object::publish(out, id, counter) };
        Ok(())
    }))
}

unsafe extern "C" fn close(counter: *mut fid) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { object::close::<fid_cntr>(counter, Resource::Counter) }
}

unsafe extern "C" fn read<const ERRORS: bool>(counter: *mut fid_cntr) -> u64 {
    // SAFETY: libfabric's contract.
    let id = unsafe { object::id(counter) };
    let value = guard::enter(|state| {
        state.progress();
        Ok(*state.counters[id].value(ERRORS))
    });
    value.unwrap_or(0)
}

/// Adds to a counter, or sets it. A second thread may do this to end the first one's wait.
unsafe extern "C" fn change<const ERRORS: bool, const ADD: bool>(
    counter: *mut fid_cntr,
    operand: u64,
) -> c_int {
    // SAFETY: libfabric's contract.
    let id = unsafe { object::id(counter) };
    status(guard::control(|state| {
        state.progress();
        let value = state.counters[id].value(ERRORS);
        *value = operand.wrapping_add(if ADD { *value } else { 0 });
        Ok(())
    }))
}

unsafe extern "C" fn wait(counter: *mut fid_cntr, threshold: u64, milliseconds: c_int) -> c_int {
    // SAFETY: libfabric's contract.
    let id = unsafe { object::id(counter) };
    let deadline = Deadline::after(milliseconds);
    let mut errors_at_first = None;
    loop {
        let outcome = guard::enter(|state| {
            let errors = *errors_at_first.get_or_insert(*state.counters[id].value(true));
            let busy = state.progress();
            if *state.counters[id].value(false) >= threshold {
                return Ok(());
            } else if *state.counters[id].value(true) != errors {
                return Err(Errno(FI_EAVAIL));
            } else if !busy {
                state.idle(Call::Wait);
            }
            Err(Errno(FI_ETIMEDOUT))
        });
        if outcome != Err(Errno(FI_ETIMEDOUT)) || deadline.has_passed() {
            return status(outcome);
        }
    }
}
