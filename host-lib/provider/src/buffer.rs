//! Memory that the caller lends to the provider.

use std::ptr::{NonNull, with_exposed_provenance_mut};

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

    /// The first `length` bytes, or as many as there are, and the rest.
    pub(crate) fn split(self, length: usize) -> (Self, Self) {
        let length = length.min(self.length);
        let rest = Self {
            // SAFETY: the offset is inside the span.
            start: unsafe { self.start.add(length) },
            length: self.length - length,
        };
        (Self { length, ..self }, rest)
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

/// The buffers of one call, in order, without the empty ones.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    list: [Buffer; Self::MOST],
    count: usize,
}

impl Buffers {
    pub(crate) const MOST: usize = 8;
    pub(crate) const NONE: Self = Self {
        list: [Buffer::EMPTY; Self::MOST],
        count: 0,
    };

    /// Takes `count` buffers from `nth`. Fails with `FI_EINVAL` if they are too many or too long.
    pub(crate) fn from_fn(count: usize, nth: impl Fn(usize) -> Buffer) -> Outcome<Self> {
        if count > Self::MOST {
            return Err(Errno(FI_EINVAL));
        }
        let (mut buffers, mut room) = (Self::NONE, isize::MAX as usize);
        for buffer in (0..count).map(nth).filter(|buffer| buffer.len() > 0) {
            room = room.checked_sub(buffer.len()).ok_or(Errno(FI_EINVAL))?;
            buffers.list[buffers.count] = buffer;
            buffers.count += 1;
        }
        Ok(buffers)
    }

    /// # Safety
    ///
    /// `vector` must have `count` entries, each fit for [`Buffer::new`].
    pub(crate) unsafe fn from_vector(vector: *const iovec, count: usize) -> Outcome<Self> {
        // SAFETY: by this function's contract.
        Self::from_fn(count, |index| unsafe {
            let entry = vector.add(index).read();
            Buffer::new(entry.iov_base.cast(), entry.iov_len)
        })
    }

    /// The one buffer, unless there are several.
    pub(crate) fn single(&self) -> Option<Buffer> {
        (self.count <= 1).then_some(self.list[0])
    }

    pub(crate) fn len(&self) -> usize {
        self.list.iter().map(|buffer| buffer.len()).sum()
    }

    pub(crate) fn gather(&self) -> Vec<u8> {
        self.list.each_ref().map(Buffer::bytes).concat()
    }

    /// Fills the buffers from the first on, as far as `bytes` go.
    pub(crate) fn scatter(self, mut bytes: &[u8]) {
        for buffer in self.list {
            let (mut part, _) = buffer.split(bytes.len());
            let (first, rest) = bytes.split_at(part.len());
            part.bytes_mut().copy_from_slice(first);
            bytes = rest;
        }
    }
}

/// Memory that peers may reach. It need not all exist: MPICH registers every address, from zero,
/// for a dynamic window.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: usize,
    length: usize,
}

impl Span {
    /// # Safety
    ///
    /// Whatever part a peer names must be fit for [`Buffer::new`], until its registration is closed.
    pub(crate) unsafe fn new(memory: iovec) -> Self {
        Self {
            start: memory.iov_base.expose_provenance(),
            length: memory.iov_len,
        }
    }

    /// The `length` bytes at `offset`, if they lie inside.
    pub(crate) fn part(self, offset: usize, length: usize) -> Option<Buffer> {
        let start = self.start.checked_add(offset)?;
        let is_inside = offset.checked_add(length)? <= self.length && (start != 0 || length == 0);
        // SAFETY: by the contract of `new`.
        is_inside.then(|| unsafe { Buffer::new(with_exposed_provenance_mut(start), length) })
    }
}
