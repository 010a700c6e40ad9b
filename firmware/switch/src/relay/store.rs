//! Frames that wait for their outgoing lane: a small ring for each incoming lane.

use core::hash::{Hash, Hasher};
use core::ops::{DerefMut, Range};

use pioneer_protocol::{LaneId, PortId};

use crate::router::PortLane;

/// Each buffer starts with the length of its frame.
const LEN_BYTES: usize = 2;

/// The sizes from which every place in the memory follows. First come the ports' turns, then each
/// ring's oldest buffer and count, then the buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) ports: usize,
    pub(super) lanes: usize,
    pub(super) buffers: usize,
    pub(super) frame_len: usize,
}

impl Shape {
    pub(super) const fn memory(&self) -> usize {
        self.buffer(self.rings(), 0).start
    }

    const fn rings(&self) -> usize {
        self.ports * self.lanes
    }

    fn ring(&self, lane: PortLane) -> usize {
        lane.port.index() * self.lanes + lane.lane.index()
    }

    const fn cursor(&self, ring: usize) -> usize {
        self.ports + 2 * ring
    }

    const fn buffer(&self, ring: usize, position: usize) -> Range<usize> {
        let size = LEN_BYTES + self.frame_len;
        let start = self.cursor(self.rings()) + (ring * self.buffers + position) * size;
        start..start + size
    }
}

#[derive(Clone, Debug)]
pub(super) struct Store<M> {
    shape: Shape,
    memory: M,
    /// How many frames all rings hold.
    frames: usize,
}

impl<M: DerefMut<Target = [u8]>> Store<M> {
    pub(super) fn new(shape: Shape, mut memory: M) -> Self {
        assert!(
            memory.len() >= shape.memory(),
            "the relay's memory is too small"
        );
        memory[..shape.cursor(shape.rings())].fill(0);
        Self {
            shape,
            memory,
            frames: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames == 0
    }

    /// The oldest frame's position in a ring, and how many it holds.
    fn cursor(&self, ring: usize) -> (usize, usize) {
        let at = self.shape.cursor(ring);
        (self.memory[at].into(), self.memory[at + 1].into())
    }

    fn set_cursor(&mut self, ring: usize, oldest: usize, count: usize) {
        let at = self.shape.cursor(ring);
        // An empty ring starts over, so that a host touches few of its pages.
        self.memory[at] = if count == 0 { 0 } else { oldest as u8 };
        self.memory[at + 1] = count as u8;
    }

    pub(super) fn has_room(&self, from: PortLane, frame: &[u8]) -> bool {
        from.port.index() < self.shape.ports
            && from.lane.index() < self.shape.lanes
            && frame.len() <= self.shape.frame_len
            && self.cursor(self.shape.ring(from)).1 < self.shape.buffers
    }

    /// Adds a frame, for which there must be room.
    pub(super) fn push(&mut self, from: PortLane, frame: &[u8]) {
        let ring = self.shape.ring(from);
        let (oldest, count) = self.cursor(ring);
        let place = self
            .shape
            .buffer(ring, (oldest + count) % self.shape.buffers);
        let (len, buffer) = self.memory[place].split_at_mut(LEN_BYTES);
        len.copy_from_slice(&(frame.len() as u16).to_le_bytes());
        buffer[..frame.len()].copy_from_slice(frame);
        self.set_cursor(ring, oldest, count + 1);
        self.frames += 1;
    }

    pub(super) fn pop(&mut self, from: PortLane) -> Option<&[u8]> {
        let ring = self.shape.ring(from);
        let (oldest, count) = self.cursor(ring);
        let rest = count.checked_sub(1)?;
        self.set_cursor(ring, (oldest + 1) % self.shape.buffers, rest);
        self.frames -= 1;
        Some(self.frame(ring, oldest))
    }

    fn frame(&self, ring: usize, position: usize) -> &[u8] {
        let buffer = &self.memory[self.shape.buffer(ring, position)];
        &buffer[LEN_BYTES..][..u16::from_le_bytes([buffer[0], buffer[1]]).into()]
    }

    /// The outgoing lane of `port` that is the first to be served next.
    pub(super) fn turn(&self, port: PortId) -> LaneId {
        LaneId(self.memory[port.index()])
    }

    pub(super) fn set_turn(&mut self, port: PortId, lane: LaneId) {
        self.memory[port.index()] = lane.0;
    }

    /// What bears on behaviour: the turns, and each frame with its ring.
    fn contents(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let frames = (0..self.shape.rings()).flat_map(move |ring| {
            let (oldest, count) = self.cursor(ring);
            (oldest..oldest + count)
                .map(move |at| (ring, self.frame(ring, at % self.shape.buffers)))
        });
        frames.chain([(self.shape.rings(), &self.memory[..self.shape.ports])])
    }
}

impl<M: DerefMut<Target = [u8]>> PartialEq for Store<M> {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.contents().eq(other.contents())
    }
}

impl<M: DerefMut<Target = [u8]>> Eq for Store<M> {}

impl<M: DerefMut<Target = [u8]>> Hash for Store<M> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.contents().for_each(|item| item.hash(hasher));
    }
}
