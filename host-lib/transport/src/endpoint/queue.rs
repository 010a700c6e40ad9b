//! A queue for matching, whose entries carry a number that orders them among all queues.
//!
//! It is a vector that starts over whenever it drains. That takes fewer instructions than a ring
//! that wraps, and stays in the same few cache lines.

use std::mem::take;

#[derive(Default)]
pub(super) struct Queue<T> {
    /// Those before `first` have been removed. The vector is cleared when all of them have.
    entries: Vec<(u64, T)>,
    first: usize,
}

impl<T: Default> Queue<T> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, order: u64, entry: T) {
        // Room is made out of line, so that `entry` is written straight from registers.
        while self.entries.len() == self.entries.capacity() {
            self.make_room();
        }
        self.entries.push((order, entry));
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        Some(&mut self.entries.get_mut(self.first + index)?.1)
    }

    /// Removes the first entry. The queue must not be empty.
    #[inline]
    pub(super) fn pop_front(&mut self) {
        self.first += 1;
        if self.first == self.entries.len() {
            self.entries.clear();
            self.first = 0;
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries[self.first..].iter().map(|(_, entry)| entry)
    }

    /// The order and index of the first entry that `fits`.
    #[inline]
    pub(super) fn find(&self, fits: impl Fn(&T) -> bool) -> Option<(u64, usize)> {
        let index = self.iter().position(fits)?;
        Some((self.entries[self.first + index].0, index))
    }

    /// Removes the entry at `index`, in time proportional to `index`.
    #[inline]
    pub(super) fn remove(&mut self, index: usize) -> T {
        if index > 0 {
            self.entries[self.first..][..=index].rotate_right(1);
        }
        let entry = take(&mut self.entries[self.first].1);
        self.pop_front();
        entry
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = T> {
        let entries = self.entries.drain(..).skip(take(&mut self.first));
        entries.map(|(_, entry)| entry)
    }

    #[cold]
    fn make_room(&mut self) {
        self.entries.drain(..take(&mut self.first));
        // Doubling, so that entries are moved no more often than they are added.
        self.entries.reserve(self.entries.len() + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queue_that_never_drains_keeps_its_order_and_does_not_grow() {
        let (mut queue, mut model) = (Queue::default(), Vec::new());
        for number in 0..10_000 {
            queue.push(number, number);
            model.push(number);
            if model.len() > 9 {
                let wanted = model.remove(number as usize * 7 % 10);
                let (order, index) = queue.find(|&entry| entry == wanted).unwrap();
                assert_eq!((order, queue.remove(index)), (wanted, wanted));
            }
            assert!(queue.iter().eq(&model));
        }
        assert!(queue.entries.capacity() < 64);
        assert!(queue.drain().eq(model));
        assert!(queue.is_empty() && queue.get_mut(0).is_none());
    }
}
