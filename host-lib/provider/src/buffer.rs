//! Memory that the caller lends to the provider.

use std::ptr::NonNull;

use libc::iovec;
use pioneer::Region;

use crate::abi::FI_EINVAL;
use crate::{Errno, Outcome};

/// A span of the caller's memory, on loan until its operation completes.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the loan is to the provider, not to one thread.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) const EMPTY: Self = Self {
        start: NonNull::dangling(),
        length: 0,
    };

    /// # Safety
    ///
    /// The memory must stay valid, and writable if it is to be filled, until the operation that it
    /// is given to completes or its registration is closed. `start` may be null if `length` is 0.
    #[inline]
    pub(crate) unsafe fn new(start: *mut u8, length: usize) -> Self {
        let start = NonNull::new(start).unwrap_or(NonNull::dangling());
        Self { start, length }
    }

    /// The one buffer, or none, that a vector may hold here.
    ///
    /// # Safety
    ///
    /// `vector` must have `count` entries, each fit for [`Buffer::new`].
    pub(crate) unsafe fn from_vector(vector: *const iovec, count: usize) -> Outcome<Self> {
        match count {
            0 => Ok(Self::EMPTY),
            // SAFETY: by this function's contract.
            1 => Ok(unsafe { Self::new((*vector).iov_base.cast(), (*vector).iov_len) }),
            _ => Err(Errno(FI_EINVAL)),
        }
    }

    /// Bytes of the provider's own, and a buffer over them.
    ///
    /// # Safety
    ///
    /// The vector must be kept, unchanged, for as long as the buffer is used.
    pub(crate) unsafe fn owned(mut bytes: Vec<u8>) -> (Vec<u8>, Self) {
        // SAFETY: by this function's contract.
        let buffer = unsafe { Self::new(bytes.as_mut_ptr(), bytes.len()) };
        (bytes, buffer)
    }

    pub(crate) fn address(self) -> usize {
        self.start.as_ptr().expose_provenance()
    }

    pub(crate) fn len(self) -> usize {
        self.length
    }

    /// The `length` bytes at `offset`, if they lie inside.
    pub(crate) fn part(self, offset: usize, length: usize) -> Option<Self> {
        if offset.checked_add(length)? > self.length {
            return None;
        }
        // SAFETY: the offset is inside the span.
        let start = unsafe { self.start.add(offset) };
        Some(Self { start, length })
    }

    /// The first `length` bytes, or as many as there are, and the rest.
    pub(crate) fn split(self, length: usize) -> (Self, Self) {
        let length = length.min(self.length);
        let rest = self.part(length, self.length - length);
        (Self { length, ..self }, rest.unwrap_or(Self::EMPTY))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is on loan.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the memory is on loan, and only buffers lent for filling come here.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }

    #[inline]
    pub(crate) fn region(self) -> Region {
        // SAFETY: the loan lasts until the completion, which is what a region asks.
        unsafe { Region::from_raw(self.start.as_ptr(), self.length) }
    }
}
