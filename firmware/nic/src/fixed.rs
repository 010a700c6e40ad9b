//! Storage of a fixed size, for a chip.

use core::fmt::Debug;

use heapless::{Deque, Vec};
use pioneer_protocol::HostId;

use crate::storage::{List, Queue, Storage};

/// Storage inside the NIC itself, for `LANES` lanes, `PEERS` peers, `EVENTS` steps or notices that
/// wait to be taken, and `WINDOW` bytes of each peer's stream in each direction.
///
/// `PEERS` must exceed `LANES`, and `EVENTS` three times `LANES`; the compiler checks both.
/// Sequence numbers belong to the pair, so a stream keeps its place among the `PEERS` for good.
#[derive(Debug)]
pub struct Fixed<const LANES: usize, const PEERS: usize, const EVENTS: usize, const WINDOW: usize>;

impl<const LANES: usize, const PEERS: usize, const EVENTS: usize, const WINDOW: usize> Storage
    for Fixed<LANES, PEERS, EVENTS, WINDOW>
{
    const LANES: u8 = {
        assert!(0 < LANES && LANES <= 255, "a link has 1 to 255 lanes");
        // Only a peer that waits in the table makes the NIC take a lane from another.
        assert!(PEERS > LANES, "PEERS must exceed LANES");
        assert!(EVENTS > 3 * LANES, "EVENTS must exceed three times LANES");
        assert!(WINDOW > 0, "WINDOW must hold a byte");
        LANES as u8
    };
    const WINDOW: usize = WINDOW;

    type PerLane<T: Debug> = Vec<T, LANES>;
    type PerPeer<T: Debug> = Vec<T, PEERS>;
    type PeerQueue = Deque<HostId, PEERS>;
    type Events<T: Debug> = Deque<T, EVENTS>;
    type Bytes = Vec<u8, WINDOW>;
}

/// The NIC refuses what would not fit before it starts on it, so an overflow here is its own bug.
fn expect_room<T>(outcome: Result<(), T>) {
    debug_assert!(outcome.is_ok(), "the NIC overran its storage");
}

impl<T: Debug, const N: usize> List<T> for Vec<T, N> {
    const CAPACITY: usize = N;

    fn insert(&mut self, index: usize, item: T) {
        expect_room(self.insert(index, item));
    }

    fn remove(&mut self, index: usize) -> T {
        self.remove(index)
    }

    fn truncate(&mut self, len: usize) {
        self.truncate(len);
    }

    fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.retain(keep);
    }
}

impl<T: Debug, const N: usize> Queue<T> for Deque<T, N> {
    const CAPACITY: usize = N;

    fn as_slices(&self) -> (&[T], &[T]) {
        self.as_slices()
    }

    fn push_back(&mut self, item: T) {
        expect_room(self.push_back(item));
    }

    fn push_front(&mut self, item: T) {
        expect_room(self.push_front(item));
    }

    fn pop_front(&mut self) -> Option<T> {
        self.pop_front()
    }

    fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.retain(keep);
    }
}
