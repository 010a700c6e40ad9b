//! The NIC on a host, whose storage grows with the peers that it talks to and is never full.

extern crate alloc;

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::fmt::Debug;
use core::time::Duration;

use pioneer_protocol::management::Name;
use pioneer_protocol::{HostId, Instant, Token, link};

use crate::Routing;
use crate::storage::{List, Queue, Storage};

/// [`crate::Channels`] on the heap.
pub type Channels = crate::Channels<Heap>;
/// [`crate::Port`] on the heap.
pub type Port = crate::Port<Heap, Vec<u8>>;

const NEVER_FULL: &str = "storage on the heap grows";

impl Channels {
    /// As [`try_want`](Self::try_want), which cannot fail here.
    pub fn want(&mut self, peer: HostId) {
        self.try_want(peer).expect(NEVER_FULL);
    }

    /// As [`try_handle_token`](Self::try_handle_token), which cannot fail here.
    pub fn handle_token(&mut self, now: Instant, token: Token) {
        self.try_handle_token(now, &token).expect(NEVER_FULL);
    }
}

impl Port {
    /// As [`with_memory`](Self::with_memory), with the link's memory on the heap too.
    ///
    /// # Panics
    ///
    /// If `link` is outside its stated limits.
    pub fn new(host: HostId, name: Name, link: link::Config, seed: u32, hold: Duration) -> Self {
        Self::with_memory(host, name, link, seed, hold, alloc::vec![0; link.memory()])
    }

    /// As [`transmit`](Self::transmit), with the bytes for the cable in one buffer.
    pub fn take_output(&mut self, now: Instant, routing: &dyn Routing) -> Vec<u8> {
        self.fill_link(now, routing);
        let mut output = Vec::with_capacity(self.link().output_hint());
        self.drain_link(now, &mut |packet| output.extend_from_slice(packet));
        output
    }

    /// As [`try_receive`](Self::try_receive), which takes all of `bytes` here.
    pub fn receive(&mut self, now: Instant, mut bytes: &[u8], tap: &mut dyn FnMut(&[u8])) {
        self.try_receive(now, &mut bytes, tap).expect(NEVER_FULL);
    }
}

/// Storage that starts empty and grows.
#[derive(Debug)]
pub struct Heap;

impl Storage for Heap {
    const LANES: u8 = u8::MAX;
    const WINDOW: usize = 512 << 10;

    type PerLane<T: Debug> = Vec<T>;
    type PerPeer<T: Debug> = Vec<T>;
    type PeerQueue = VecDeque<HostId>;
    type Events<T: Debug> = VecDeque<T>;
    type Bytes = Vec<u8>;
}

impl<T: Debug> List<T> for Vec<T> {
    const CAPACITY: usize = usize::MAX;

    fn insert(&mut self, index: usize, item: T) {
        self.insert(index, item);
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

impl<T: Debug> Queue<T> for VecDeque<T> {
    const CAPACITY: usize = usize::MAX;

    fn as_slices(&self) -> (&[T], &[T]) {
        self.as_slices()
    }

    fn push_back(&mut self, item: T) {
        self.push_back(item);
    }

    fn push_front(&mut self, item: T) {
        self.push_front(item);
    }

    fn pop_front(&mut self) -> Option<T> {
        self.pop_front()
    }

    fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.retain(keep);
    }

    fn count(&self) -> usize {
        self.len()
    }
}
