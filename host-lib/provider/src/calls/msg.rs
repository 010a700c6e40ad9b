//! Untagged messages, which carry MPICH's one-sided calls and other active messages.

use libc::iovec;

use super::{flags, object, status, tagged};
use crate::abi::*;
use crate::buffer::{Buffer, Buffers};
use crate::state::State;
use crate::{Outcome, guard};

pub(super) static OPS: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv: receive,
    recvv: receive_vector,
    recvmsg: receive_message,
    send,
    sendv: send_vector,
    sendmsg: send_message,
    inject,
    senddata: send_data,
    injectdata: inject_data,
};

const NO_TAG: u64 = 0;

unsafe extern "C" fn inject(ep: *mut fid_ep, start: *mut u8, length: usize, to: u64) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe { tagged::inject::<FI_MSG>(ep, start, length, to, NO_TAG) }
}

unsafe extern "C" fn inject_data(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    data: u64,
    to: u64,
) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe { tagged::inject_data::<FI_MSG>(ep, start, length, data, to, NO_TAG) }
}

unsafe extern "C" fn send(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    descriptor: usize,
    to: u64,
    context: usize,
) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe { tagged::send::<FI_MSG>(ep, start, length, descriptor, to, NO_TAG, context) }
}

unsafe extern "C" fn send_data(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    descriptor: usize,
    data: u64,
    to: u64,
    context: usize,
) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe { tagged::send_data::<FI_MSG>(ep, start, length, descriptor, data, to, NO_TAG, context) }
}

unsafe extern "C" fn send_vector(
    ep: *mut fid_ep,
    vector: *const iovec,
    descriptors: usize,
    count: usize,
    to: u64,
    context: usize,
) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe { tagged::send_vector::<FI_MSG>(ep, vector, descriptors, count, to, NO_TAG, context) }
}

unsafe extern "C" fn send_message(ep: *mut fid_ep, given: *const fi_msg, flags: u64) -> isize {
    // SAFETY: libfabric's contract.
    let given = unsafe { *given };
    let message = fi_msg_tagged {
        msg_iov: given.msg_iov,
        desc: given.desc,
        iov_count: given.iov_count,
        addr: given.addr,
        tag: NO_TAG,
        ignore: 0,
        context: given.context,
        data: given.data,
    };
    // SAFETY: libfabric's contract, passed on.
    unsafe { tagged::send_message::<FI_MSG>(ep, &message, flags) }
}

unsafe extern "C" fn receive(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    _descriptor: usize,
    from: u64,
    context: usize,
) -> isize {
    // SAFETY: libfabric's contract.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    status(guard::enter(|state| {
        state.post(ep, from, buffer, context, None)
    }))
}

unsafe extern "C" fn receive_vector(
    ep: *mut fid_ep,
    vector: *const iovec,
    _descriptors: usize,
    count: usize,
    from: u64,
    context: usize,
) -> isize {
    status(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let (ep, buffers) = unsafe { (object::id(ep), Buffers::from_vector(vector, count)?) };
        post(state, ep, from, buffers, context, None)
    }))
}

unsafe extern "C" fn receive_message(ep: *mut fid_ep, given: *const fi_msg, flags: u64) -> isize {
    status(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let (ep, given) = unsafe { (object::id(ep), *given) };
        // SAFETY: libfabric's contract.
        let buffers = unsafe { Buffers::from_vector(given.msg_iov, given.iov_count) }?;
        flags::check(flags, flags::RECEIVE)?;
        post(state, ep, given.addr, buffers, given.context, Some(flags))
    }))
}

fn post(
    state: &mut State,
    ep: usize,
    from: u64,
    buffers: Buffers,
    context: usize,
    flags: Option<u64>,
) -> Outcome {
    let post = |state: &mut State, room, context, flags| state.post(ep, from, room, context, flags);
    state.scattered(ep, FI_RECV, buffers, context, flags, post)
}
