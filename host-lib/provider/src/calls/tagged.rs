//! Tagged messages: the path of every MPI send and receive.

use libc::iovec;

use super::{flags, object, status};
use crate::abi::*;
use crate::buffer::{Buffer, Buffers};
use crate::guard;
use crate::state::{Incoming, Outgoing, State};

pub(super) static OPS: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: receive,
    recvv: receive_vector,
    recvmsg: receive_message,
    send: send::<FI_TAGGED>,
    sendv: send_vector::<FI_TAGGED>,
    sendmsg: send_message::<FI_TAGGED>,
    inject: inject::<FI_TAGGED>,
    senddata: send_data::<FI_TAGGED>,
    injectdata: inject_data::<FI_TAGGED>,
};

// The sends serve untagged messages too, so `KIND` is `FI_TAGGED` or `FI_MSG`.

pub(super) unsafe extern "C" fn inject<const KIND: u64>(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    to: u64,
    tag: u64,
) -> isize {
    // SAFETY: libfabric's contract.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    let message = Outgoing::new(KIND, buffer, to, tag);
    status(guard::enter(
        #[inline(always)]
        move |state| state.inject(ep, message),
    ))
}

pub(super) unsafe extern "C" fn inject_data<const KIND: u64>(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    data: u64,
    to: u64,
    tag: u64,
) -> isize {
    // SAFETY: libfabric's contract.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    let message = Outgoing::new(KIND, buffer, to, tag).with_data(data);
    status(guard::enter(
        #[inline(always)]
        move |state| state.inject(ep, message),
    ))
}

pub(super) unsafe extern "C" fn send<const KIND: u64>(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    _descriptor: usize,
    to: u64,
    tag: u64,
    context: usize,
) -> isize {
    // SAFETY: libfabric's contract.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    let message = Outgoing::new(KIND, buffer, to, tag);
    status(guard::enter(
        #[inline(always)]
        move |state| state.send_plain(ep, message, context),
    ))
}

pub(super) unsafe extern "C" fn send_data<const KIND: u64>(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    _descriptor: usize,
    data: u64,
    to: u64,
    tag: u64,
    context: usize,
) -> isize {
    // SAFETY: libfabric's contract.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    let message = Outgoing::new(KIND, buffer, to, tag).with_data(data);
    status(guard::enter(
        #[inline(always)]
        move |state| state.send_plain(ep, message, context),
    ))
}

pub(super) unsafe extern "C" fn send_vector<const KIND: u64>(
    ep: *mut fid_ep,
    vector: *const iovec,
    _descriptors: usize,
    count: usize,
    to: u64,
    tag: u64,
    context: usize,
) -> isize {
    status(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let (ep, buffers) = unsafe { (object::id(ep), Buffers::from_vector(vector, count)?) };
        state.gathered(
            ep,
            buffers,
            context,
            None,
            |state, buffer, context, flags| {
                state.send(ep, Outgoing::new(KIND, buffer, to, tag), context, flags)
            },
        )
    }))
}

pub(super) unsafe extern "C" fn send_message<const KIND: u64>(
    ep: *mut fid_ep,
    given: *const fi_msg_tagged,
    flags: u64,
) -> isize {
    status(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let (ep, given) = unsafe { (object::id(ep), *given) };
        // SAFETY: libfabric's contract.
        let buffers = unsafe { Buffers::from_vector(given.msg_iov, given.iov_count) }?;
        flags::check(flags, flags::TRANSMIT)?;
        let has_data = flags & FI_REMOTE_CQ_DATA != 0;
        let send = |state: &mut State, buffer, context, flags| {
            let mut message = Outgoing::new(KIND, buffer, given.addr, given.tag);
            if has_data {
                message = message.with_data(given.data);
            }
            state.send(ep, message, context, flags)
        };
        state.gathered(ep, buffers, given.context, Some(flags), send)
    }))
}

unsafe extern "C" fn receive(
    ep: *mut fid_ep,
    start: *mut u8,
    length: usize,
    _descriptor: usize,
    from: u64,
    tag: u64,
    ignore: u64,
    context: usize,
) -> isize {
    // SAFETY: libfabric's contract.
    let (ep, buffer) = unsafe { (object::id(ep), Buffer::new(start, length)) };
    let wanted = Incoming { from, tag, ignore };
    status(guard::enter(
        #[inline(always)]
        move |state| state.receive(ep, wanted, buffer, context, None),
    ))
}

unsafe extern "C" fn receive_vector(
    ep: *mut fid_ep,
    vector: *const iovec,
    _descriptors: usize,
    count: usize,
    from: u64,
    tag: u64,
    ignore: u64,
    context: usize,
) -> isize {
    status(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let (ep, buffers) = unsafe { (object::id(ep), Buffers::from_vector(vector, count)?) };
        let receive = |state: &mut State, buffer, context, flags| {
            state.receive(ep, Incoming { from, tag, ignore }, buffer, context, flags)
        };
        state.scattered(ep, FI_RECV, buffers, context, None, receive)
    }))
}

unsafe extern "C" fn receive_message(
    ep: *mut fid_ep,
    given: *const fi_msg_tagged,
    flags: u64,
) -> isize {
    status(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let (ep, given) = unsafe { (object::id(ep), *given) };
        let wanted = Incoming {
            from: given.addr,
            tag: given.tag,
            ignore: given.ignore,
        };
        flags::check(flags, flags::TAGGED_RECEIVE)?;
        if flags & FI_PEEK != 0 {
            return state.peek(ep, wanted, given.context, flags);
        }
        if flags & FI_DISCARD != 0 {
            return state.receive_claimed(ep, Buffer::EMPTY, given.context, flags);
        }
        // SAFETY: libfabric's contract.
        let buffers = unsafe { Buffers::from_vector(given.msg_iov, given.iov_count) }?;
        let receive = |state: &mut State, buffer, context, flags: Option<u64>| match flags {
            Some(flags) if flags & FI_CLAIM != 0 => {
                state.receive_claimed(ep, buffer, context, flags)
            }
            _ => state.receive(ep, wanted, buffer, context, flags),
        };
        state.scattered(ep, FI_RECV, buffers, given.context, Some(flags), receive)
    }))
}
