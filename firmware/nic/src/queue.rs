//! A queue of bytes whose contents are always one slice.

use crate::storage::List;

/// Bytes in first-in, first-out order.
#[derive(Debug, Default)]
pub(super) struct ByteQueue<B> {
    bytes: B,
    head: usize,
}

impl<B: List<u8> + for<'a> Extend<&'a u8>> ByteQueue<B> {
    pub(super) fn as_slice(&self) -> &[u8] {
        &self.bytes[self.head..]
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.head
    }

    /// The caller keeps the length within what `B` holds.
    pub(super) fn push(&mut self, bytes: &[u8]) {
        // Moving only what is much shorter than the gap keeps the cost per byte small.
        let len = self.len();
        if self.head >= 3 * len || bytes.len() > B::CAPACITY - self.bytes.len() {
            self.bytes.copy_within(self.head.., 0);
            self.bytes.truncate(len);
            self.head = 0;
        }
        self.bytes.extend(bytes);
    }

    /// Drops up to `count` bytes from the front, and says how many.
    pub(super) fn pop(&mut self, count: usize) -> usize {
        let count = count.min(self.len());
        self.head += count;
        count
    }
}
