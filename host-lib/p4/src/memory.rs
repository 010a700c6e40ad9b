//! Buffers. Their lengths are kept in a table, not in a header before each, because a receive may
//! be given memory that p4 did not allocate.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, slice};

use crate::error::{Result, call, natural};

/// The length of each live buffer, by its address.
fn lengths() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    static LENGTHS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    LENGTHS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn allocate(length: usize) -> *mut c_void {
    // SAFETY: any length is allowed. At least one byte, so that null always means failure.
    let buffer = unsafe { libc::malloc(length.max(1)) };
    if !buffer.is_null() {
        lengths().insert(buffer.addr(), length);
    }
    buffer
}

pub(crate) fn free(buffer: *mut c_void) -> Result<c_int> {
    if !buffer.is_null() && lengths().remove(&buffer.addr()).is_none() {
        return Err("the buffer is not one of p4's, or was freed before".into());
    }
    // SAFETY: it is null, or came from `allocate` and was still live.
    unsafe { libc::free(buffer) };
    Ok(0)
}

/// How many bytes there are from `address` on, if it lies in one of our buffers.
pub(crate) fn room_at(address: usize) -> Option<usize> {
    let lengths = lengths();
    let (start, length) = lengths.range(..=address).next_back()?;
    length.checked_sub(address - start)
}

/// The caller's `length` bytes at `start`, which may be null if there are none.
pub(crate) fn checked(start: *const c_void, length: usize) -> Result<*mut [u8]> {
    let start = match (length, start.is_null()) {
        (0, _) => ptr::dangling_mut(),
        (_, true) => return Err(format!("the buffer of {length} bytes is null").into()),
        (_, false) => start.cast_mut().cast(),
    };
    Ok(ptr::slice_from_raw_parts_mut(start, length))
}

/// # Safety
/// `start` has `length` bytes that nothing changes for `'a`.
pub(crate) unsafe fn bytes<'a>(start: *const c_void, length: c_int) -> Result<&'a [u8]> {
    let bytes = checked(start, natural("len", length)?)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(bytes.cast(), bytes.len()) })
}

#[unsafe(no_mangle)]
extern "C" fn p4_msg_alloc(length: c_int) -> *mut c_void {
    usize::try_from(length).map_or(ptr::null_mut(), allocate)
}

#[unsafe(no_mangle)]
extern "C" fn p4_shmalloc(length: c_int) -> *mut c_void {
    p4_msg_alloc(length)
}

#[unsafe(no_mangle)]
extern "C" fn p4_msg_free(buffer: *mut c_void) {
    call("p4_msg_free", || free(buffer));
}

#[unsafe(no_mangle)]
extern "C" fn p4_shfree(buffer: *mut c_void) {
    call("p4_shfree", || free(buffer));
}
