//! Memory that the application lends to the NIC.

/// A buffer that is lent to the endpoint until its operation completes.
#[derive(Debug)]
pub struct Region {
    start: *mut u8,
    length: usize,
}

// SAFETY: the region is the only way to its memory while it is lent, from whichever thread.
unsafe impl Send for Region {}

impl Region {
    /// Lends `length` bytes at `start`, which may be null if `length` is zero.
    ///
    /// # Safety
    /// The memory stays valid until the operation that it is given to has completed, or the
    /// endpoint is dropped. Until then nothing else writes it, nor reads it if it is given to a
    /// receive. A send only reads it.
    #[inline]
    pub unsafe fn from_raw(start: *mut u8, length: usize) -> Self {
        let start = match start.is_null() {
            true => std::ptr::dangling_mut(),
            false => start,
        };
        Self { start, length }
    }

    /// A buffer of no bytes. Receiving into it discards a message.
    pub const fn empty() -> Self {
        Self {
            start: std::ptr::dangling_mut(),
            length: 0,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// The first `length` bytes. Panics if there are fewer.
    pub(super) fn prefix(&self, length: usize) -> *mut [u8] {
        assert!(length <= self.length);
        std::ptr::slice_from_raw_parts_mut(self.start, length)
    }

    /// The contents of a send buffer.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the promise of `from_raw`.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }

    /// Copies as much of `payload` as fits into a receive buffer.
    #[inline]
    pub(crate) fn fill(&mut self, payload: &[u8]) {
        let length = self.length.min(payload.len());
        // SAFETY: the promise of `from_raw`. The buffer may be uninitialised, so no slice is made.
        let copy = |length| unsafe {
            self.start
                .copy_from_nonoverlapping(payload.as_ptr(), length)
        };
        match length {
            // A copy of a constant size needs no call to `memcpy`.
            8 => copy(8),
            4 => copy(4),
            _ => copy(length),
        }
    }
}

impl Default for Region {
    fn default() -> Self {
        Self::empty()
    }
}

/// The bytes of a message that waits at its sender.
#[derive(Debug)]
pub(crate) enum Source {
    /// The application's own buffer.
    Lent(Region),
    /// A copy, since the application already has its buffer back.
    Owned(Box<[u8]>),
}

impl Source {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Lent(region) => region.bytes(),
            Self::Owned(bytes) => bytes,
        }
    }
}
