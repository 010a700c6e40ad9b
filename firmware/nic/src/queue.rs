//! A queue of bytes whose contents are always one slice.

/// Bytes in first-in, first-out order.
#[derive(Debug, Default)]
pub(super) struct ByteQueue {
    bytes: Vec<u8>,
    head: usize,
}

impl ByteQueue {
    pub(super) fn as_slice(&self) -> &[u8] {
        &self.bytes[self.head..]
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.head
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        // Moving only what is no longer than the gap keeps the cost per byte constant.
        if self.head >= self.len() {
            self.bytes.drain(..self.head);
            self.head = 0;
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Drops up to `count` bytes from the front, and says how many.
    pub(super) fn pop(&mut self, count: usize) -> usize {
        let count = count.min(self.len());
        self.head += count;
        count
    }
}
