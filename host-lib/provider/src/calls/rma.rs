//! Remote reads, writes and atomics, which carry Open MPI 5's one-sided calls.

use std::ffi::c_int;
use std::ptr::null_mut;

use libc::iovec;

use super::{object, status};
use crate::abi::*;
use crate::buffer::Buffer;
use crate::state::{Arithmetic, Family, Target};
use crate::{Errno, guard};

pub(super) static RMA_OPS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: access::<FI_READ>,
    readv: access_vector::<FI_READ>,
    readmsg: access_message::<FI_READ>,
    write: access::<FI_WRITE>,
    writev: access_vector::<FI_WRITE>,
    writemsg: access_message::<FI_WRITE>,
    inject,
    writedata: unsupported,
    injectdata: unsupported,
};

pub(super) static ATOMIC_OPS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: update,
    writev: unsupported,
    writemsg: unsupported,
    inject: unsupported,
    readwrite: fetch,
    readwritev: unsupported,
    readwritemsg: unsupported,
    compwrite: atomic::<FI_COMPARE_ATOMIC>,
    compwritev: unsupported,
    compwritemsg: unsupported,
    writevalid: max_count::<0>,
    readwritevalid: max_count::<FI_FETCH_ATOMIC>,
    compwritevalid: max_count::<FI_COMPARE_ATOMIC>,
};

unsafe extern "C" fn access<const DIRECTION: u64>(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    _descriptor: usize,
    peer: u64,
    offset: u64,
    key: u64,
    context: usize,
) -> isize {
    // SAFETY: libfabric's contract.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    let target = Target { peer, offset, key };
    status(guard::enter(|state| {
        state.access(ep, DIRECTION, target, buffer, context, None)
    }))
}

unsafe extern "C" fn access_vector<const DIRECTION: u64>(
    ep: *mut fid_ep,
    vector: *const iovec,
    _descriptors: usize,
    count: usize,
    peer: u64,
    offset: u64,
    key: u64,
    context: usize,
) -> isize {
    status(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let (ep, buffer) = unsafe { (object::id(ep), Buffer::from_vector(vector, count)?) };
        let target = Target { peer, offset, key };
        state.access(ep, DIRECTION, target, buffer, context, None)
    }))
}

unsafe extern "C" fn access_message<const DIRECTION: u64>(
    ep: *mut fid_ep,
    given: *const fi_msg_rma,
    flags: u64,
) -> isize {
    status(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let (ep, given) = unsafe { (object::id(ep), *given) };
        if flags & FI_REMOTE_CQ_DATA != 0 {
            return Err(Errno(FI_EBADFLAGS));
        } else if given.rma_iov_count != 1 {
            return Err(Errno(FI_EINVAL));
        }
        // SAFETY: libfabric's contract.
        let buffer = unsafe { Buffer::from_vector(given.msg_iov, given.iov_count) }?;
        // SAFETY: libfabric's contract, and there is one entry.
        let remote = unsafe { *given.rma_iov };
        if remote.len != buffer.len() {
            return Err(Errno(FI_EINVAL));
        }
        let target = Target {
            peer: given.addr,
            offset: remote.addr,
            key: remote.key,
        };
        state.access(ep, DIRECTION, target, buffer, given.context, Some(flags))
    }))
}

unsafe extern "C" fn inject(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    peer: u64,
    offset: u64,
    key: u64,
) -> isize {
    // SAFETY: libfabric's contract.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    status(guard::enter(|state| {
        state.inject_write(ep, Target { peer, offset, key }, buffer)
    }))
}

const fn family(flags: u64) -> Family {
    if flags & FI_COMPARE_ATOMIC != 0 {
        Family::Compare
    } else if flags & FI_FETCH_ATOMIC != 0 {
        Family::Fetch
    } else {
        Family::Update
    }
}

unsafe extern "C" fn update(
    ep: *mut fid_ep,
    operands: *mut u8,
    count: usize,
    _descriptor: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    let none = null_mut();
    // SAFETY: libfabric's contract, passed on.
    unsafe {
        atomic::<0>(
            ep, operands, count, 0, none, 0, none, 0, peer, offset, key, datatype, operation,
            context,
        )
    }
}

unsafe extern "C" fn fetch(
    ep: *mut fid_ep,
    operands: *mut u8,
    count: usize,
    _descriptor: usize,
    results: *mut u8,
    _results_descriptor: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    let none = null_mut();
    // SAFETY: libfabric's contract, passed on.
    unsafe {
        atomic::<FI_FETCH_ATOMIC>(
            ep, operands, count, 0, none, 0, results, 0, peer, offset, key, datatype, operation,
            context,
        )
    }
}

unsafe extern "C" fn atomic<const FAMILY: u64>(
    ep: *mut fid_ep,
    operands: *mut u8,
    count: usize,
    _descriptor: usize,
    comparands: *mut u8,
    _comparands_descriptor: usize,
    results: *mut u8,
    _results_descriptor: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    status(guard::enter(|state| {
        let arithmetic = Arithmetic::new(family(FAMILY), datatype, operation)?;
        if count > Arithmetic::MAX_COUNT {
            return Err(Errno(FI_EMSGSIZE));
        }
        let buffers = [
            (operands, !arithmetic.only_reads()),
            (comparands, FAMILY == FI_COMPARE_ATOMIC),
            (results, FAMILY != 0),
        ];
        let buffers = buffers.map(|(start, used)| match used {
            // SAFETY: libfabric's contract: each buffer that the call uses has `count` integers.
            true => unsafe { Buffer::new(start, count * arithmetic.width()) },
            false => Buffer::EMPTY,
        });
        // SAFETY: libfabric's contract.
        let ep = unsafe { object::id(ep) };
        let target = Target { peer, offset, key };
        state.atomic(ep, target, arithmetic, buffers, context)
    }))
}

unsafe extern "C" fn max_count<const FAMILY: u64>(
    _: *mut fid_ep,
    datatype: c_int,
    operation: c_int,
    out: *mut usize,
) -> c_int {
    let arithmetic = Arithmetic::new(family(FAMILY), datatype, operation);
    // SAFETY: libfabric's contract.
    status(arithmetic.map(|_| unsafe { out.write(Arithmetic::MAX_COUNT) }))
}

pub(super) unsafe extern "C" fn query_atomic(
    _: *mut fid_domain,
    datatype: c_int,
    operation: c_int,
    out: *mut fi_atomic_attr,
    flags: u64,
) -> c_int {
    let limits =
        Arithmetic::new(family(flags), datatype, operation).map(|arithmetic| fi_atomic_attr {
            count: Arithmetic::MAX_COUNT,
            size: arithmetic.width(),
        });
    // SAFETY: libfabric's contract.
    status(limits.map(|limits| unsafe { out.write(limits) }))
}
