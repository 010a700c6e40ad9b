//! The wire between two NICs: a ring of frames with one writer and one reader.
//!
//! A frame is one cache line with its ready stamp inside, so a small message moves one line
//! between cores. Longer payloads lie in a second ring, whose positions this one keeps.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::cache::prefetch_for_write;
use super::sync::{AtomicU32, AtomicU64};

const STAMP_SHIFT: u32 = 48;
/// How many frames ahead the writer prefetches.
const WRITE_AHEAD: u32 = 8;
/// The first frames take this many cells at the end, which share a page with the positions.
pub(crate) const FIRST_CELLS: usize = 8;

/// Gives a value two cache lines of its own, since processors fetch lines in pairs.
#[repr(C, align(128))]
pub(crate) struct CachePadded<T>(pub(crate) T);

#[repr(C, align(64))]
pub(super) struct Cell(pub(super) [AtomicU64; 8]);

/// A frame that has arrived, read in place. It is valid until it is popped.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    first: u64,
    cell: &'a Cell,
}

impl Frame<'_> {
    #[inline]
    pub(crate) fn word(self, index: usize) -> u64 {
        match index {
            0 => self.first & ((1 << STAMP_SHIFT) - 1),
            _ => self.cell.0[index].load(Relaxed),
        }
    }

    pub(crate) fn words(self) -> [u64; 8] {
        std::array::from_fn(|index| self.word(index))
    }
}

/// How far one end has come, in frames and in payload slots.
#[repr(C)]
pub(super) struct Position {
    pub(super) frames: AtomicU32,
    pub(super) payload: AtomicU32,
}

#[repr(C)]
pub(super) struct Writer {
    pub(super) written: Position,
    /// A copy of the reader's position, refreshed only when it shows no room: that costs a cache miss.
    pub(super) credit: Position,
}

/// The notifications that each end asks of the other. Both read this often and write it seldom.
#[repr(C)]
pub(super) struct Requests {
    pub(super) watched: AtomicU32,
    pub(super) credit_waiters: AtomicU32,
}

/// A ring of `FRAMES` frames and `PAYLOAD` slots of payload, both powers of two.
#[repr(C)]
pub(crate) struct Ring<const FRAMES: usize, const PAYLOAD: usize> {
    pub(super) cells: [Cell; FRAMES],
    pub(super) writer: CachePadded<Writer>,
    pub(super) read: CachePadded<Position>,
    pub(super) requests: CachePadded<Requests>,
}

impl<const FRAMES: usize, const PAYLOAD: usize> Ring<FRAMES, PAYLOAD> {
    /// Writer: whether there is credit for a frame.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        let Writer { written, credit } = &self.writer.0;
        let end = written.frames.load(Relaxed).wrapping_add(1);
        covered(end, FRAMES, &credit.frames, &self.read.0.frames)
    }

    /// Writer: the position for `slots` of payload, if there is credit for them.
    ///
    /// Only the first `window` slots of the ring are used, and so only their pages are touched.
    /// A payload is at most half a window.
    #[inline]
    pub(crate) fn place_payload(&self, slots: usize, window: usize) -> Option<u32> {
        let Writer { written, credit } = &self.writer.0;
        let mut start = written.payload.load(Relaxed);
        let offset = start as usize % PAYLOAD;
        if offset + slots > window {
            start = start.wrapping_add((PAYLOAD - offset) as u32);
        }
        let end = start.wrapping_add(slots as u32);
        covered(end, PAYLOAD, &credit.payload, &self.read.0.payload).then_some(start)
    }

    /// Writer: has the next payload start the ring again, if the reader has given all back.
    pub(crate) fn rewind_payload_if_drained(&self) {
        let Writer { written, credit } = &self.writer.0;
        let end = written.payload.load(Relaxed);
        if self.read.0.payload.load(Acquire) == end {
            let start = end.wrapping_add(end.wrapping_neg() % PAYLOAD as u32);
            written.payload.store(start, Relaxed);
            credit.payload.store(start, Relaxed);
        }
    }

    /// Writer: marks the payload ring as written up to position `end`.
    #[inline]
    pub(crate) fn commit_payload(&self, end: u32) {
        self.writer.0.written.payload.store(end, Relaxed);
    }

    /// Writer: prefetches the next frame's line for writing. The reader polls it, and so holds it.
    #[inline]
    pub(crate) fn prefetch_next_cell(&self) {
        prefetch_for_write(self.cell(self.writer.0.written.frames.load(Relaxed)));
    }

    /// Writer: publishes a frame, for which there is room: `first`, whose top 16 bits are the
    /// ring's, and what `word` gives for the indexes 1 to 7.
    #[inline(always)]
    pub(crate) fn push(&self, first: u64, word: impl Fn(usize) -> u64) {
        let frames = &self.writer.0.written.frames;
        let number = frames.load(Relaxed);
        let next = number.wrapping_add(1);
        let Cell(cell) = self.cell(number);
        for (index, place) in cell.iter().enumerate().skip(1) {
            place.store(word(index), Relaxed);
        }
        cell[0].store(first | u64::from(next) << STAMP_SHIFT, Release);
        frames.store(next, Relaxed);
        // Stores retire in order, so a stream would otherwise wait for one line at a time.
        prefetch_for_write(self.cell(number.wrapping_add(WRITE_AHEAD)));
    }

    /// Reader: the next frame, if it has arrived.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Frame<'_>> {
        self.frame(self.next_to_read())
    }

    /// Reader: the number of the next frame.
    #[inline]
    pub(crate) fn next_to_read(&self) -> u32 {
        self.read.0.frames.load(Relaxed)
    }

    /// Reader: the frame with this number, if it has arrived. All before it must have arrived.
    #[inline]
    pub(crate) fn frame(&self, number: u32) -> Option<Frame<'_>> {
        let cell = self.cell(number);
        let first = cell.0[0].load(Acquire);
        let is_stamped = (first >> STAMP_SHIFT) as u16 == number.wrapping_add(1) as u16;
        is_stamped.then_some(Frame { first, cell })
    }

    /// Reader: gives back the next `count` frames.
    #[inline]
    pub(crate) fn pop(&self, count: u32) {
        let next = self.next_to_read().wrapping_add(count);
        self.read.0.frames.store(next, Release);
    }

    /// Reader: gives back the payload ring up to position `end`.
    #[inline]
    pub(crate) fn release_payload(&self, end: u32) {
        self.read.0.payload.store(end, Release);
    }

    /// Whether the reader polls this ring. If not, the writer has to tell it of each frame.
    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        self.requests.0.watched.load(Relaxed) != 0
    }

    /// Reader: starts or stops polling. After stopping it must fence and peek once more.
    pub(crate) fn set_watched(&self, watched: bool) {
        self.requests.0.watched.store(watched.into(), Relaxed);
    }

    /// Writer: asks that `waiter`, a bit, be told of the next credit. It must fence and try again.
    pub(crate) fn request_credit(&self, waiter: u32) {
        self.requests.0.credit_waiters.fetch_or(waiter, AcqRel);
    }

    /// Reader: who must be told of the credit just given.
    #[inline]
    pub(crate) fn take_credit_waiters(&self) -> u32 {
        let waiters = &self.requests.0.credit_waiters;
        match waiters.load(Relaxed) {
            0 => 0,
            _ => waiters.swap(0, AcqRel),
        }
    }

    #[inline]
    fn cell(&self, number: u32) -> &Cell {
        &self.cells[(number as usize).wrapping_sub(FIRST_CELLS) % FRAMES]
    }
}

/// Whether writing up to `end` stays within `capacity` of the reader.
#[inline]
fn covered(end: u32, capacity: usize, remembered: &AtomicU32, reader: &AtomicU32) -> bool {
    let fits = |read: u32| end.wrapping_sub(read) as usize <= capacity;
    fits(remembered.load(Relaxed)) || {
        let read = reader.load(Acquire);
        remembered.store(read, Relaxed);
        fits(read)
    }
}
