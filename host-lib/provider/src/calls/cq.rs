//! Completion queues.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::{Deadline, check_wait_object, count, flags, object, status};
use crate::abi::*;
use crate::state::{Queue, Resource};
use crate::threads::Call;
use crate::{Errno, guard};

/// A queue as the caller holds it. Its signals are kept here, outside the guard, because
/// `fi_cq_signal` comes from a second thread while the first is inside.
#[repr(C)]
struct QueueObject {
    visible: fid_cq,
    /// How many signals there have been.
    signals: AtomicU64,
    /// How many of those have ended a wait.
    signals_taken: AtomicU64,
}

static FID: fi_ops = object::closed_by(close);

// Each format is the start of the next, so they differ only in how much of an entry is written.
static CONTEXT_OPS: fi_ops_cq = ops::<{ offset_of!(fi_cq_tagged_entry, flags) }>();
static MESSAGE_OPS: fi_ops_cq = ops::<{ offset_of!(fi_cq_tagged_entry, buf) }>();
static DATA_OPS: fi_ops_cq = ops::<{ offset_of!(fi_cq_tagged_entry, tag) }>();
static TAGGED_OPS: fi_ops_cq = ops::<{ size_of::<fi_cq_tagged_entry>() }>();

const fn ops<const ENTRY_SIZE: usize>() -> fi_ops_cq {
    fi_ops_cq {
        size: size_of::<fi_ops_cq>(),
        read: read::<ENTRY_SIZE>,
        readfrom: read_from::<ENTRY_SIZE>,
        readerr: read_error,
        sread: wait::<ENTRY_SIZE>,
        sreadfrom: wait_from::<ENTRY_SIZE>,
        signal,
        strerror: describe_error,
    }
}

pub(super) unsafe extern "C" fn open(
    _: *mut fid_domain,
    attributes: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: libfabric's contract.
    let attributes = unsafe { *attributes };
    status(guard::control(|state| {
        check_wait_object(attributes.wait_obj)?;
        flags::check(attributes.flags, FI_AFFINITY)?;
        let ops = match attributes.format {
            FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => &CONTEXT_OPS,
            FI_CQ_FORMAT_MSG => &MESSAGE_OPS,
            FI_CQ_FORMAT_DATA => &DATA_OPS,
            FI_CQ_FORMAT_TAGGED => &TAGGED_OPS,
            _ => return Err(Errno(FI_EINVAL)),
        };
        let fid = object::header(FI_CLASS_CQ, &FID, context);
        let id = state.queues.insert(Queue::default());
        let queue = QueueObject {
            visible: fid_cq { fid, ops },
            signals: AtomicU64::new(0),
            signals_taken: AtomicU64::new(0),
        };
        // SAFETY: libfabric's contract. The object starts with the `fid_cq` that the caller expects.
        unsafe { object::publish(out.cast(), id, queue) };
        Ok(())
    }))
}

unsafe extern "C" fn close(queue: *mut fid) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { object::close::<QueueObject>(queue, Resource::Queue) }
}

unsafe extern "C" fn read<const ENTRY_SIZE: usize>(
    queue: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe { read_once::<ENTRY_SIZE>(queue, entries, room, Call::Poll) }
}

#[inline(always)]
unsafe fn read_once<const ENTRY_SIZE: usize>(
    queue: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
    call: Call,
) -> isize {
    // SAFETY: libfabric's contract.
    let id = unsafe { object::id(queue) };
    count(guard::enter(
        #[inline(always)]
        move |state| {
            state.read_queue(id, room, call, move |index, entry| {
                // SAFETY: libfabric's contract: there is room for `room` entries, and `index` is less.
                unsafe {
                    let place = entries.byte_add(index * ENTRY_SIZE);
                    place.copy_from_nonoverlapping((&raw const entry).cast(), ENTRY_SIZE);
                }
            })
        },
    ))
}

/// Without `FI_SOURCE`, which is not offered, none of the entries that were `found` has a source.
unsafe fn without_sources(found: isize, sources: *mut u64) -> isize {
    for index in 0..found {
        // SAFETY: libfabric's contract: there is room for a source for each entry.
        unsafe { sources.offset(index).write(FI_ADDR_NOTAVAIL) };
    }
    found
}

unsafe extern "C" fn read_from<const ENTRY_SIZE: usize>(
    queue: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe { without_sources(read::<ENTRY_SIZE>(queue, entries, room), sources) }
}

unsafe extern "C" fn wait_from<const ENTRY_SIZE: usize>(
    queue: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
    sources: *mut u64,
    condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe {
        let found = wait::<ENTRY_SIZE>(queue, entries, room, condition, milliseconds);
        without_sources(found, sources)
    }
}

/// A signal ends every wait that is under way, or the next one if there is none.
unsafe extern "C" fn wait<const ENTRY_SIZE: usize>(
    queue: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
    _condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: libfabric's contract: `open` made the object.
    let object = unsafe { &*queue.cast::<QueueObject>() };
    let taken = object.signals_taken.load(SeqCst);
    let deadline = Deadline::after(milliseconds);
    loop {
        // SAFETY: libfabric's contract, passed on.
        let found = unsafe { read_once::<ENTRY_SIZE>(queue, entries, room, Call::Wait) };
        if found != -FI_EAGAIN as isize || deadline.has_passed() {
            return found;
        }
        let signals = object.signals.load(SeqCst);
        if signals != taken {
            object.signals_taken.fetch_max(signals, SeqCst);
            return found;
        }
    }
}

unsafe extern "C" fn signal(queue: *mut fid_cq) -> c_int {
    // SAFETY: libfabric's contract: `open` made the object.
    unsafe { (*queue.cast::<QueueObject>()).signals.fetch_add(1, SeqCst) };
    guard::wake();
    0
}

unsafe extern "C" fn read_error(queue: *mut fid_cq, out: *mut fi_cq_err_entry, _: u64) -> isize {
    count(guard::enter(|state| {
        // SAFETY: libfabric's contract.
        let failure = state.queues[unsafe { object::id(queue) }].take_failure();
        let (entry, Errno(errno)) = failure.ok_or(Errno(FI_EAGAIN))?;
        // SAFETY: libfabric's contract. `err_data` is the caller's own buffer, and stays.
        unsafe {
            out.cast::<fi_cq_tagged_entry>().write(entry.tagged);
            (*out).olen = entry.overflow;
            (*out).err = errno;
            (*out).prov_errno = errno;
            (*out).err_data_size = 0;
        }
        Ok(1)
    }))
}

pub(super) unsafe extern "C" fn describe_error(
    _: *mut fid,
    errno: c_int,
    _data: *const c_void,
    out: *mut c_char,
    room: usize,
) -> *const c_char {
    let text = match errno {
        FI_ETRUNC => c"the message was longer than the buffer",
        FI_ECANCELED => c"the operation was cancelled",
        FI_ENOMSG => c"no message matched",
        FI_EACCES => c"the target has not registered that memory for that access",
        FI_EHOSTUNREACH => c"the peer has ended, or the fabric cannot reach it",
        _ => c"the Pioneer fabric failed",
    };
    // SAFETY: libfabric's contract.
    unsafe { object::copy_text(text, out, room) };
    text.as_ptr()
}
