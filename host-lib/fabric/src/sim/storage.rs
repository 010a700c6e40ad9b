//! Keeps a simulated NIC's tables inside it, so that fetching a host fetches them too.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::{Deref, DerefMut};

use pioneer_nic::heap::Heap;
use pioneer_nic::{List, Queue, Storage};
use pioneer_protocol::HostId;
use smallvec::SmallVec;

/// As [`Heap`], to which it moves what outgrows the usual size.
#[derive(Debug)]
pub(super) struct Inline;

impl Storage for Inline {
    const LANES: u8 = Heap::LANES;
    const WINDOW: usize = Heap::WINDOW;

    type PerLane<T: Debug> = Short<T, 8>;
    type PerPeer<T: Debug> = Short<T, 12>;
    type PeerQueue = Short<HostId, 8>;
    type Events<T: Debug> = VecDeque<T>;
    type Bytes = Vec<u8>;
}

#[derive(Debug)]
pub(super) struct Short<T, const N: usize>(SmallVec<[T; N]>);

impl<T, const N: usize> Default for Short<T, N> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T, const N: usize> Deref for Short<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for Short<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T, const N: usize> Extend<T> for Short<T, N> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        self.0.extend(items);
    }
}

impl<T, const N: usize> FromIterator<T> for Short<T, N> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect())
    }
}

impl<T: Debug, const N: usize> List<T> for Short<T, N> {
    const CAPACITY: usize = usize::MAX;

    fn insert(&mut self, index: usize, item: T) {
        self.0.insert(index, item);
    }

    fn remove(&mut self, index: usize) -> T {
        self.0.remove(index)
    }

    fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.0.retain(|item| keep(item));
    }

    fn push(&mut self, item: T) {
        self.0.push(item);
    }

    fn pop(&mut self) -> Option<T> {
        self.0.pop()
    }
}

/// A pop moves the other items, which is cheaper than a cache miss for up to hundreds of peers.
impl<T: Debug, const N: usize> Queue<T> for Short<T, N> {
    const CAPACITY: usize = usize::MAX;

    fn as_slices(&self) -> (&[T], &[T]) {
        (self, &[])
    }

    fn push_back(&mut self, item: T) {
        self.push(item);
    }

    fn push_front(&mut self, item: T) {
        self.insert(0, item);
    }

    fn pop_front(&mut self) -> Option<T> {
        (!self.is_empty()).then(|| self.remove(0))
    }

    fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        List::retain(self, keep);
    }
}
