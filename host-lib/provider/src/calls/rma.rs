//! Remote reads and writes, which carry the one-sided calls of MPICH and Open MPI 5.

use libc::iovec;

use super::{flags, object, status};
use crate::abi::*;
use crate::buffer::{Buffer, Buffers};
use crate::state::{State, Target};
use crate::{Errno, Outcome, guard};

pub(super) static OPS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: access::<FI_READ>,
    readv: access_vector::<FI_READ>,
    readmsg: access_message::<FI_READ>,
    write: access::<FI_WRITE>,
    writev: access_vector::<FI_WRITE>,
    writemsg: access_message::<FI_WRITE>,
    inject,
    writedata: write_data,
    injectdata: inject_data,
};

/// Starts a read or a write of one buffer. One with no context is an inject.
unsafe fn start(
    ep: *mut fid_ep,
    direction: u64,
    (start, length): (*mut u8, usize),
    target: Target,
    context: Option<usize>,
) -> isize {
    // SAFETY: the caller passes what libfabric gave it.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    let flags = context.is_none().then_some(FI_INJECT);
    status(guard::enter(|state| {
        state.access(ep, direction, target, buffer, context, flags)
    }))
}

unsafe extern "C" fn access<const DIRECTION: u64>(
    ep: *mut fid_ep,
    buffer: *mut u8,
    length: usize,
    _descriptor: usize,
    peer: u64,
    offset: u64,
    key: u64,
    context: usize,
) -> isize {
    let target = Target::new(peer, offset, key);
    // SAFETY: libfabric's contract, passed on.
    unsafe { start(ep, DIRECTION, (buffer, length), target, Some(context)) }
}

unsafe extern "C" fn write_data(
    ep: *mut fid_ep,
    buffer: *mut u8,
    length: usize,
    _descriptor: usize,
    data: u64,
    peer: u64,
    offset: u64,
    key: u64,
    context: usize,
) -> isize {
    let target = Target::new(peer, offset, key).with_data(data, FI_REMOTE_CQ_DATA);
    // SAFETY: libfabric's contract, passed on.
    unsafe { start(ep, FI_WRITE, (buffer, length), target, Some(context)) }
}

unsafe extern "C" fn inject(
    ep: *mut fid_ep,
    buffer: *mut u8,
    length: usize,
    peer: u64,
    offset: u64,
    key: u64,
) -> isize {
    let target = Target::new(peer, offset, key);
    // SAFETY: libfabric's contract, passed on.
    unsafe { start(ep, FI_WRITE, (buffer, length), target, None) }
}

unsafe extern "C" fn inject_data(
    ep: *mut fid_ep,
    buffer: *mut u8,
    length: usize,
    data: u64,
    peer: u64,
    offset: u64,
    key: u64,
) -> isize {
    let target = Target::new(peer, offset, key).with_data(data, FI_REMOTE_CQ_DATA);
    // SAFETY: libfabric's contract, passed on.
    unsafe { start(ep, FI_WRITE, (buffer, length), target, None) }
}

fn start_vector<const DIRECTION: u64>(
    state: &mut State,
    ep: usize,
    buffers: Buffers,
    target: Target,
    context: usize,
    flags: Option<u64>,
) -> Outcome {
    let access = |state: &mut State, buffer, context, flags| {
        state.access(ep, DIRECTION, target, buffer, Some(context), flags)
    };
    match DIRECTION {
        FI_READ => state.scattered(ep, FI_READ, buffers, context, flags, access),
        _ => state.gathered(ep, buffers, context, flags, access),
    }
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
        let (ep, buffers) = unsafe { (object::id(ep), Buffers::from_vector(vector, count)?) };
        let target = Target::new(peer, offset, key);
        start_vector::<DIRECTION>(state, ep, buffers, target, context, None)
    }))
}

unsafe extern "C" fn access_message<const DIRECTION: u64>(
    ep: *mut fid_ep,
    given: *const fi_msg_rma,
    flags: u64,
) -> isize {
    status(guard::enter(|state| {
        match DIRECTION {
            FI_READ => flags::check(flags, flags::READ)?,
            _ => flags::check(flags, flags::TRANSMIT)?,
        }
        // SAFETY: libfabric's contract.
        let (ep, given) = unsafe { (object::id(ep), *given) };
        if given.rma_iov_count != 1 {
            return Err(Errno(FI_EINVAL));
        }
        // SAFETY: libfabric's contract.
        let buffers = unsafe { Buffers::from_vector(given.msg_iov, given.iov_count) }?;
        // SAFETY: libfabric's contract, and there is one entry.
        let remote = unsafe { *given.rma_iov };
        if remote.len != buffers.len() {
            return Err(Errno(FI_EINVAL));
        }
        let target = Target::new(given.addr, remote.addr, remote.key).with_data(given.data, flags);
        start_vector::<DIRECTION>(state, ep, buffers, target, given.context, Some(flags))
    }))
}
