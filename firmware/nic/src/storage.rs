//! Where a NIC keeps its lanes, peers and bytes.

use core::fmt::Debug;
use core::ops::DerefMut;

use pioneer_protocol::HostId;

/// The collections that [`Channels`](crate::Channels) and [`Port`](crate::Port) are made of:
/// [`Fixed`](crate::Fixed) on a chip, `heap::Heap` on a host.
///
/// Both give the same decisions in the same order, for as long as nothing is full.
pub trait Storage: Debug {
    /// The most lanes that the NIC uses.
    const LANES: u8;
    /// The bytes that it holds for each peer in each direction, and so a sender's first credit.
    /// NICs whose windows differ lose nothing, but may have to resend the start of a stream.
    const WINDOW: usize;

    /// Holds [`LANES`](Self::LANES) items.
    type PerLane<T: Debug>: List<T>;
    /// Holds an item for each peer.
    type PerPeer<T: Debug>: List<T>;
    /// Holds as many peers as [`PerPeer`](Self::PerPeer).
    type PeerQueue: Queue<HostId>;
    /// Holds the steps or notices that the owner has yet to take: more than three for each lane.
    type Events<T: Debug>: Queue<T>;
    /// Holds [`WINDOW`](Self::WINDOW) bytes.
    type Bytes: List<u8> + for<'a> Extend<&'a u8>;
}

/// What the NIC needs of a `Vec`. It adds an item only where it knows that there is room.
pub trait List<T>: Debug + Default + DerefMut<Target = [T]> + Extend<T> + FromIterator<T> {
    /// The most items that it holds.
    const CAPACITY: usize;

    /// Puts `item` at `index`, before the item that was there.
    fn insert(&mut self, index: usize, item: T);
    /// Takes out the item at `index`.
    fn remove(&mut self, index: usize) -> T;
    /// Keeps the first `len` items.
    fn truncate(&mut self, len: usize);
    /// Keeps the items for which `keep` holds.
    fn retain(&mut self, keep: impl FnMut(&T) -> bool);

    /// Adds `item` at the end.
    fn push(&mut self, item: T) {
        self.insert(self.len(), item);
    }

    /// Takes out the last item.
    fn pop(&mut self) -> Option<T> {
        Some(self.remove(self.len().checked_sub(1)?))
    }
}

/// What the NIC needs of a `VecDeque`. It adds an item only where it knows that there is room.
pub trait Queue<T>: Debug + Default {
    /// The most items that it holds.
    const CAPACITY: usize;

    /// Its items, front first.
    fn as_slices(&self) -> (&[T], &[T]);
    /// Adds `item` at the back.
    fn push_back(&mut self, item: T);
    /// Adds `item` at the front.
    fn push_front(&mut self, item: T);
    /// Takes out the item at the front.
    fn pop_front(&mut self) -> Option<T>;
    /// Keeps the items for which `keep` holds.
    fn retain(&mut self, keep: impl FnMut(&T) -> bool);

    /// Its items, front first.
    fn iter<'a>(&'a self) -> impl DoubleEndedIterator<Item = &'a T>
    where
        T: 'a,
    {
        let (front, back) = self.as_slices();
        front.iter().chain(back)
    }

    /// How many items it has.
    fn count(&self) -> usize {
        let (front, back) = self.as_slices();
        front.len() + back.len()
    }

    /// How many more items it would take.
    fn room(&self) -> usize {
        Self::CAPACITY - self.count()
    }
}

/// The NIC's storage has no room for this now. Nothing has been lost, and the call may be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the NIC's storage is full")]
pub struct Full;
