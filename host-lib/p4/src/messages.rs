//! Sending and receiving. A message's type is its tag.

use std::ffi::{c_int, c_void};

use pioneer::communicator::{Communicator, Error, Process, Source, Status, Tag};

use crate::error::Result;
use crate::memory;
use crate::session::in_job;

const ANY: c_int = -1;

fn tag_of(kind: c_int) -> Option<Tag> {
    (kind != ANY).then_some(kind.cast_unsigned())
}

fn process(world: &Communicator, id: c_int) -> Result<Process<'_>> {
    let last = world.size() - 1;
    match usize::try_from(id) {
        Ok(rank) if rank <= last => Ok(world.process_at_rank(rank)),
        _ => Err(format!("there is no process {id}; the ids are 0 to {last}").into()),
    }
}

fn source(world: &Communicator, from: c_int) -> Result<Source<'_>> {
    match from {
        ANY => Ok(world.any_process()),
        _ => Ok(*process(world, from)?),
    }
}

fn deliver(to: Process<'_>, kind: c_int, bytes: &[u8]) -> Result<c_int> {
    let tag = tag_of(kind).ok_or("type -1 is the wildcard, and cannot be sent")?;
    to.buffered_send_with_tag(bytes, tag)?;
    Ok(0)
}

/// A message's type and sender.
fn origin(status: Status) -> (c_int, c_int) {
    (status.tag().cast_signed(), status.source_rank() as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_send(
    kind: c_int,
    to: c_int,
    message: *const c_void,
    length: c_int,
) -> c_int {
    in_job("p4_send", |world| {
        // SAFETY: the caller's message has that length.
        deliver(process(world, to)?, kind, unsafe {
            memory::bytes(message, length)
        }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_sendfc(
    kind: c_int,
    to: c_int,
    message: *const c_void,
    length: c_int,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { p4_send(kind, to, message, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_sendx(
    kind: c_int,
    to: c_int,
    message: *const c_void,
    length: c_int,
    _data_type: c_int,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { p4_send(kind, to, message, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_broadcast(kind: c_int, message: *const c_void, length: c_int) -> c_int {
    in_job("p4_broadcast", |world| {
        // SAFETY: the caller's message has that length.
        let bytes = unsafe { memory::bytes(message, length) }?;
        for rank in (0..world.size()).filter(|&rank| rank != world.rank()) {
            deliver(world.process_at_rank(rank), kind, bytes)?;
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_broadcastx(
    kind: c_int,
    message: *const c_void,
    length: c_int,
    _data_type: c_int,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { p4_broadcast(kind, message, length) }
}

/// Receives the probed message into `buffer`, or if that is null into a new one, which it gives.
///
/// # Safety
/// A buffer that p4 did not allocate has room for the message.
unsafe fn take(world: &Communicator, probed: Status, buffer: *mut c_void) -> Result<*mut c_void> {
    let (rank, length) = (probed.source_rank(), probed.count::<u8>());
    c_int::try_from(length).map_err(|_| format!("a message of {length} bytes is too long"))?;
    if let Some(room) = memory::room_at(buffer.addr()).filter(|&room| room < length) {
        return Err(
            format!("process {rank} sent {length} bytes, but the buffer holds {room}").into(),
        );
    }
    let target = if buffer.is_null() {
        memory::allocate(length)
    } else {
        buffer
    };
    if target.is_null() {
        return Err(format!("there is no memory for a message of {length} bytes").into());
    }
    // SAFETY: the caller's promise, or the check or the allocation above.
    let bytes = unsafe { &mut *memory::checked(target, length)? };
    let received = world
        .process_at_rank(rank)
        .receive_into_with_tag(bytes, probed.tag());
    if received.is_err() && buffer.is_null() {
        memory::free(target)?;
    }
    Ok(received.map(|_| target)?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_recv(
    kind: *mut c_int,
    from: *mut c_int,
    message: *mut *mut c_void,
    length: *mut c_int,
) -> c_int {
    in_job("p4_recv", |world| {
        if kind.is_null() || from.is_null() || message.is_null() || length.is_null() {
            return Err("an argument is null".into());
        }
        // SAFETY: the arguments point to the caller's variables, and its buffer has room.
        unsafe {
            let source = source(world, *from)?;
            let probed =
                tag_of(*kind).map_or_else(|| source.probe(), |tag| source.probe_with_tag(tag))?;
            *message = take(world, probed, *message)?;
            (*kind, *from) = origin(probed);
            *length = probed.count::<u8>() as c_int;
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_recvfc(
    kind: *mut c_int,
    from: *mut c_int,
    message: *mut *mut c_void,
    length: *mut c_int,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { p4_recv(kind, from, message, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_messages_available(kind: *mut c_int, from: *mut c_int) -> c_int {
    let found = in_job("p4_messages_available", |world| {
        if kind.is_null() || from.is_null() {
            return Err("an argument is null".into());
        }
        // SAFETY: the arguments point to the caller's variables.
        let (tag, source) = unsafe { (tag_of(*kind), source(world, *from)?) };
        let probed = tag.map_or_else(
            || source.immediate_probe(),
            |tag| source.immediate_probe_with_tag(tag),
        );
        let status = match probed {
            Ok(Some(status)) => status,
            Ok(None)
            | Err(Error::Lost {
                cause: pioneer::Failure::PeerExited(_),
                ..
            }) => return Ok(0),
            Err(error) => return Err(error.into()),
        };
        // SAFETY: as above.
        unsafe { (*kind, *from) = origin(status) };
        Ok(1)
    });
    // A soft error must not read as true.
    found.max(0)
}
