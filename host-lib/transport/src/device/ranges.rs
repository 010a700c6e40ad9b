//! Hands out the parts of a pool of memory or of bus addresses.

use std::collections::BTreeMap;

/// Ranges that do not overlap, each with a value.
pub(super) struct Ranges<T> {
    size: usize,
    /// Each one's length and value, by its offset.
    taken: BTreeMap<usize, (usize, T)>,
}

impl<T> Ranges<T> {
    pub(super) fn new(size: usize) -> Self {
        let taken = BTreeMap::new();
        Self { size, taken }
    }

    /// Takes the first gap that holds `length`, which is not zero. Gives its offset.
    pub(super) fn insert(&mut self, length: usize, value: T) -> Option<usize> {
        let mut offset = 0;
        for (&start, (taken, _)) in &self.taken {
            if start - offset >= length {
                break;
            }
            offset = start + taken;
        }
        (length <= self.size - offset).then(|| {
            self.taken.insert(offset, (length, value));
            offset
        })
    }

    /// Frees the range at `offset`, and gives its length and value.
    pub(super) fn remove(&mut self, offset: usize) -> Option<(usize, T)> {
        self.taken.remove(&offset)
    }

    /// Frees every range for good, and gives their offsets and lengths.
    pub(super) fn close(&mut self) -> impl Iterator<Item = (usize, usize)> + use<T> {
        let taken = std::mem::replace(self, Self::new(0)).taken;
        (taken.into_iter()).map(|(offset, (length, _))| (offset, length))
    }
}
