//! The C side of an object: libfabric's structure, and before it the object's id in the state.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::status;
use crate::abi::{FI_ENOSYS, FI_ETOOSMALL, fi_ops, fid, unsupported};
use crate::state::Resource;
use crate::{Errno, Outcome, guard};

#[repr(C)]
struct Object<T> {
    id: usize,
    visible: T,
}

/// Allocates an object, and gives it to the caller.
///
/// # Safety
///
/// `out` must be writable.
pub(super) unsafe fn publish<T>(out: *mut *mut T, id: usize, visible: T) {
    const { assert!(std::mem::offset_of!(Object<T>, visible) == size_of::<usize>()) };
    let object = Box::into_raw(Box::new(Object { id, visible }));
    // SAFETY: `object` was just allocated, and `out` is writable.
    unsafe { out.write(&raw mut (*object).visible) };
}

/// An object's id.
///
/// # Safety
///
/// `object` must come from [`publish`], and not have been freed.
pub(super) unsafe fn id<T>(object: *mut T) -> usize {
    // SAFETY: `publish` put the id just before it.
    unsafe { object.cast::<usize>().sub(1).read() }
}

/// Frees an object.
///
/// # Safety
///
/// As for [`id`], and `T` must be the type that it was published with.
pub(super) unsafe fn free<T>(object: *mut fid) {
    // SAFETY: this is the box that `publish` made.
    drop(unsafe { Box::from_raw(object.cast::<usize>().sub(1).cast::<Object<T>>()) });
}

/// Closes an object that has no entry in the state.
///
/// # Safety
///
/// As for [`free`].
pub(super) unsafe extern "C" fn close_stateless<T>(object: *mut fid) -> c_int {
    // SAFETY: by this function's contract.
    unsafe { free::<T>(object) };
    0
}

/// Closes and frees an object, unless something depends on it.
///
/// # Safety
///
/// As for [`free`].
pub(super) unsafe fn close<T>(object: *mut fid, resource: fn(usize) -> Resource) -> c_int {
    // SAFETY: by this function's contract.
    let resource = resource(unsafe { id(object) });
    let closed = guard::control(|state| state.close(resource));
    // SAFETY: by this function's contract.
    status(closed.map(|()| unsafe { free::<T>(object) }))
}

/// The operations of an object that can only be closed.
pub(super) const fn closed_by(close: unsafe extern "C" fn(*mut fid) -> c_int) -> fi_ops {
    extern "C" fn bind(_: *mut fid, _: *mut fid, _: u64) -> c_int {
        -FI_ENOSYS
    }
    extern "C" fn control(_: *mut fid, _: c_int, _: *mut c_void) -> c_int {
        -FI_ENOSYS
    }
    fi_ops {
        size: size_of::<fi_ops>(),
        close,
        bind,
        control,
        ops_open: unsupported,
    }
}

pub(super) fn header(fclass: usize, ops: &'static fi_ops, context: *mut c_void) -> fid {
    fid {
        fclass,
        context,
        ops,
    }
}

/// Copies as much of `bytes` as fits, and tells the caller how many there are.
///
/// # Safety
///
/// `room` must be readable and writable, and `out` writable for that many bytes.
pub(super) unsafe fn copy_out(bytes: &[u8], out: *mut c_void, room: *mut usize) -> Outcome {
    // SAFETY: by this function's contract.
    let room = unsafe { room.replace(bytes.len()) };
    if room > 0 {
        // SAFETY: no more than `room` bytes are written.
        unsafe { out.copy_from(bytes.as_ptr().cast(), room.min(bytes.len())) };
    }
    match room < bytes.len() {
        true => Err(Errno(FI_ETOOSMALL)),
        false => Ok(()),
    }
}

/// Copies as much of `text` as fits, always ending it, and returns the copy.
///
/// # Safety
///
/// `out` must be null, or writable for `room` bytes.
pub(super) unsafe fn copy_text(text: &CStr, out: *mut c_char, room: usize) -> *const c_char {
    if !out.is_null() {
        // SAFETY: `snprintf` writes no more than `room` bytes.
        unsafe { libc::snprintf(out, room, c"%s".as_ptr(), text.as_ptr()) };
    }
    out
}
