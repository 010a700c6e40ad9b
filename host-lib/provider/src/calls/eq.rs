//! Event queues. There are no connections, and every control call is done when it returns, so a
//! queue holds only what the program itself writes to it.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::{Deadline, check_wait_object, count, cq, flags, info, object, status};
use crate::abi::*;
use crate::buffer::Buffer;
use crate::{Errno, Outcome, guard};

/// An event's number and its entry.
type Event = (u32, Vec<u8>);

#[repr(C)]
struct EventQueue {
    visible: fid_eq,
    events: Mutex<VecDeque<Event>>,
    /// Readable while there are events.
    ready: OwnedFd,
}

impl EventQueue {
    /// # Safety
    ///
    /// `queue` must be an event queue that is open.
    unsafe fn at<'a, T>(queue: *mut T) -> &'a Self {
        // SAFETY: `open` made the object.
        unsafe { &*queue.cast() }
    }

    fn events(&self) -> MutexGuard<'_, VecDeque<Event>> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

static FID: fi_ops = fi_ops {
    control,
    ..object::closed_by(object::close_stateless::<EventQueue>)
};

static OPS: fi_ops_eq = fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read,
    readerr: no_error,
    write,
    sread: wait,
    strerror: cq::describe_error,
};

pub(super) unsafe extern "C" fn open(
    _: *mut fid_fabric,
    attributes: *mut fi_eq_attr,
    out: *mut *mut fid_eq,
    context: *mut c_void,
) -> c_int {
    status(guard::catch(|| {
        // SAFETY: libfabric's contract.
        let attributes = unsafe { info::or_zeros(attributes) };
        flags::check(attributes.flags, FI_WRITE | FI_AFFINITY)?;
        if attributes.wait_obj != FI_WAIT_FD {
            check_wait_object(attributes.wait_obj)?;
        }
        let ready = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let queue = EventQueue {
            visible: fid_eq {
                fid: object::header(FI_CLASS_EQ, &FID, context),
                ops: &OPS,
            },
            events: Mutex::default(),
            ready: ready.map_err(|error| Errno(error.raw_os_error()))?,
        };
        // SAFETY: libfabric's contract. The object starts with the `fid_eq` that the caller expects.
        unsafe { object::publish(out.cast(), 0, queue) };
        Ok(())
    }))
}

unsafe extern "C" fn control(queue: *mut fid, command: c_int, out: *mut c_void) -> c_int {
    if command != FI_GETWAIT {
        return -FI_ENOSYS;
    }
    // SAFETY: libfabric's contract: this command comes with a place for a descriptor.
    unsafe { (out.cast::<c_int>()).write(EventQueue::at(queue).ready.as_raw_fd()) };
    0
}

/// `fi_trywait`: whether the caller may block on these objects. Only event queues have descriptors.
pub(super) unsafe extern "C" fn may_block(
    _: *mut fid_fabric,
    objects: *mut *mut fid,
    count: c_int,
) -> c_int {
    // SAFETY: libfabric's contract: there are `count` objects.
    status((0..count as isize).try_for_each(|index| unsafe {
        let object = objects.offset(index).read();
        match (*object).fclass {
            FI_CLASS_EQ if EventQueue::at(object).events().is_empty() => Ok(()),
            FI_CLASS_EQ => Err(Errno(FI_EAGAIN)),
            _ => Err(Errno(FI_EINVAL)),
        }
    }))
}

unsafe extern "C" fn write(
    queue: *mut fid_eq,
    event: u32,
    entry: *const c_void,
    length: usize,
    flags: u64,
) -> isize {
    count(guard::catch(|| {
        flags::check(flags, 0)?;
        // SAFETY: libfabric's contract.
        let (queue, entry) = unsafe {
            (
                EventQueue::at(queue),
                Buffer::new(entry.cast_mut().cast(), length),
            )
        };
        let mut events = queue.events();
        events.push_back((event, entry.bytes().to_vec()));
        // Only a full counter refuses, and that is readable too.
        _ = rustix::io::write(&queue.ready, &1u64.to_ne_bytes());
        Ok(length)
    }))
}

unsafe extern "C" fn read(
    queue: *mut fid_eq,
    event: *mut u32,
    out: *mut c_void,
    mut room: usize,
    flags: u64,
) -> isize {
    count(guard::catch(|| -> Outcome<usize> {
        flags::check(flags, FI_PEEK)?;
        // SAFETY: libfabric's contract.
        let queue = unsafe { EventQueue::at(queue) };
        let mut events = queue.events();
        let (number, entry) = events.front().ok_or(Errno(FI_EAGAIN))?;
        // SAFETY: libfabric's contract.
        unsafe {
            object::copy_out(entry, out, &mut room)?;
            event.write(*number);
        }
        if flags & FI_PEEK == 0 {
            events.pop_front();
        }
        if events.is_empty() {
            _ = rustix::io::read(&queue.ready, &mut [0; 8]);
        }
        Ok(room)
    }))
}

unsafe extern "C" fn wait(
    queue: *mut fid_eq,
    event: *mut u32,
    out: *mut c_void,
    room: usize,
    milliseconds: c_int,
    flags: u64,
) -> isize {
    let deadline = Deadline::after(milliseconds);
    loop {
        // SAFETY: libfabric's contract, passed on.
        let found = unsafe { read(queue, event, out, room, flags) };
        if found != -FI_EAGAIN as isize || deadline.has_passed() {
            return found;
        }
        // SAFETY: libfabric's contract.
        let ready = &unsafe { EventQueue::at(queue) }.ready;
        let left = deadline
            .left()
            .and_then(|left| Timespec::try_from(left).ok());
        _ = poll(&mut [PollFd::new(ready, PollFlags::IN)], left.as_ref());
    }
}

extern "C" fn no_error() -> isize {
    -FI_EAGAIN as isize
}
