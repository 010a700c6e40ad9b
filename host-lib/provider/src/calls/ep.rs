//! Opening, binding and closing endpoints.

use std::ffi::{c_int, c_void};
use std::ptr::null;

use super::{atomic, flags, info, msg, object, rma, status, tagged};
use crate::abi::*;
use crate::state::Resource;
use crate::{Errno, Outcome, guard};

static FID: fi_ops = fi_ops {
    bind,
    control,
    ..object::closed_by(close)
};

static OPS: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel,
    getopt: get_option,
    setopt: set_option,
    tx_ctx: unsupported,
    rx_ctx: unsupported,
    rx_size_left: unsupported,
    tx_size_left: unsupported,
};

static NAME_OPS: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: unsupported,
    getname: name,
    getpeer: unsupported,
    connect: unsupported,
    listen: unsupported,
    accept: unsupported,
    reject: unsupported,
    shutdown: unsupported,
};

pub(super) unsafe extern "C" fn open(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    context: *mut c_void,
) -> c_int {
    let ep = fid_ep {
        fid: object::header(FI_CLASS_EP, &FID, context),
        ops: &OPS,
        cm: &NAME_OPS,
        msg: &msg::OPS,
        rma: &rma::OPS,
        tagged: &tagged::OPS,
        atomic: &atomic::OPS,
        collective: null(),
    };
    // SAFETY: libfabric's contract.
    let (domain, info) = unsafe { (object::id(domain), *info) };
    // SAFETY: libfabric's contract.
    let (transmit, receive) =
        unsafe { (info::or_zeros(info.tx_attr), info::or_zeros(info.rx_attr)) };
    let id = guard::control(|state| {
        // SAFETY: libfabric's contract.
        unsafe { info::check(&info) }?;
        state.open_ep(domain, info.caps, transmit.op_flags, receive.op_flags)
    });
    // SAFETY: libfabric's contract.
    status(id.map(|id| unsafe { object::publish(out, id, ep) }))
}

unsafe extern "C" fn close(ep: *mut fid) -> c_int {
    // SAFETY: libfabric's contract.
    let id = unsafe { object::id(ep) };
    // SAFETY: libfabric's contract.
    unsafe { object::free::<fid_ep>(ep) };
    status(guard::control(|state| state.close_ep(id)))
}

unsafe extern "C" fn bind(ep: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: libfabric's contract.
    let (ep, class, id) = unsafe { (object::id(ep), (*other).fclass, object::id(other)) };
    let (resource, honoured) = match class {
        FI_CLASS_AV => (Resource::Vector(id), 0),
        FI_CLASS_CQ => (
            Resource::Queue(id),
            FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION,
        ),
        FI_CLASS_CNTR => (
            Resource::Counter(id),
            FI_SEND | FI_RECV | FI_READ | FI_WRITE,
        ),
        FI_CLASS_EQ => return 0,
        _ => return -FI_EINVAL,
    };
    status(guard::control(|state| {
        flags::check(flags, honoured)?;
        state.bind(ep, resource, flags)
    }))
}

unsafe extern "C" fn control(ep: *mut fid, command: c_int, _argument: *mut c_void) -> c_int {
    // SAFETY: libfabric's contract.
    let ep = unsafe { object::id(ep) };
    match command {
        FI_ENABLE => status(guard::control(|state| state.eps[ep].check_bindings())),
        _ => -FI_ENOSYS,
    }
}

unsafe extern "C" fn cancel(ep: *mut fid, context: usize) -> isize {
    // SAFETY: libfabric's contract.
    let ep = unsafe { object::id(ep) };
    status(guard::enter(|state| state.cancel(ep, context)))
}

/// There is one option: the least room that keeps a multi-receive buffer in use.
fn check_option(level: c_int, option: c_int) -> Outcome {
    match (level, option) {
        (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV) => Ok(()),
        _ => Err(Errno(FI_ENOPROTOOPT)),
    }
}

unsafe extern "C" fn get_option(
    ep: *mut fid,
    level: c_int,
    option: c_int,
    out: *mut c_void,
    room: *mut usize,
) -> c_int {
    status(guard::control(|state| {
        check_option(level, option)?;
        // SAFETY: libfabric's contract.
        let value = state.eps[unsafe { object::id(ep) }].min_multi_recv;
        // SAFETY: libfabric's contract.
        unsafe { object::copy_out(&value.to_ne_bytes(), out, room) }
    }))
}

unsafe extern "C" fn set_option(
    ep: *mut fid,
    level: c_int,
    option: c_int,
    value: *const c_void,
    size: usize,
) -> c_int {
    status(guard::control(|state| {
        check_option(level, option)?;
        if size != size_of::<usize>() {
            return Err(Errno(FI_EINVAL));
        }
        // SAFETY: libfabric's contract, and the size is right.
        unsafe {
            state.eps[object::id(ep)].min_multi_recv = value.cast::<usize>().read_unaligned()
        };
        Ok(())
    }))
}

unsafe extern "C" fn name(ep: *mut fid, out: *mut c_void, room: *mut usize) -> c_int {
    status(guard::control(|state| {
        // SAFETY: libfabric's contract.
        unsafe { object::copy_out(&state.eps[object::id(ep)].name.to_bytes(), out, room) }
    }))
}
