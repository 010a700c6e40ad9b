//! The fabric object, and its event queues.

use std::ffi::{c_int, c_void};
use std::thread;
use std::time::Duration;

use super::{cq, domain, object};
use crate::abi::*;

static FABRIC_FID: fi_ops = object::closed_by(object::close_stateless::<fid_fabric>);

static FABRIC_OPS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: domain::open,
    passive_ep: unsupported,
    eq_open: open_event_queue,
    wait_open: unsupported,
    trywait: unsupported,
};

pub(super) unsafe extern "C" fn open(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    let fabric = fid_fabric {
        fid: object::header(FI_CLASS_FABRIC, &FABRIC_FID, context),
        ops: &FABRIC_OPS,
        api_version: 0,
    };
    // SAFETY: libfabric's contract.
    unsafe { object::publish(out, 0, fabric) };
    0
}

static EVENT_QUEUE_FID: fi_ops = object::closed_by(object::close_stateless::<fid_eq>);

/// There are no connections, and every control call is done when it returns, so an event queue is
/// always empty. Portable programs open one all the same.
static EVENT_QUEUE_OPS: fi_ops_eq = fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read: no_event,
    readerr: no_event,
    write: unsupported,
    sread: wait_for_no_event,
    strerror: cq::describe_error,
};

unsafe extern "C" fn open_event_queue(
    _: *mut fid_fabric,
    _attributes: *mut c_void,
    out: *mut *mut fid_eq,
    context: *mut c_void,
) -> c_int {
    let queue = fid_eq {
        fid: object::header(FI_CLASS_EQ, &EVENT_QUEUE_FID, context),
        ops: &EVENT_QUEUE_OPS,
    };
    // SAFETY: libfabric's contract.
    unsafe { object::publish(out, 0, queue) };
    0
}

extern "C" fn no_event() -> isize {
    -FI_EAGAIN as isize
}

extern "C" fn wait_for_no_event(
    _: *mut fid_eq,
    _event: *mut u32,
    _entry: *mut c_void,
    _room: usize,
    milliseconds: c_int,
    _flags: u64,
) -> isize {
    thread::sleep(u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis));
    no_event()
}
