//! The contract between driver and NIC: registers, queues and descriptors.
//!
//! Every queue has one writer, which owns `tail`, and one reader, which owns `head`. Both count
//! the entries since reset, modulo 2^32. `docs/registers.md` is the specification.
//!
//! The hidden methods are for Pioneer's own driver and NIC, and may change.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::HostId;

/// How many peers the BAR has queues for.
pub const MAX_HOSTS: usize = 1024;
/// The size of a descriptor, and the unit in which queues hand out space: one cache line.
pub const SLOT_BYTES: usize = 64;
/// The longest payload that travels inside its descriptor.
pub const INLINE_BYTES: usize = 40;
/// The longest payload of a message. Anything longer is a [`Transfer`].
pub const MESSAGE_BYTES: usize = 8192;
/// The length of each peer's message queue.
pub const MESSAGE_SLOTS: usize = 32768;
/// The length of each peer's two transfer queues.
pub const TRANSFER_SLOTS: usize = 64;
/// The length of the event queue.
pub const EVENT_SLOTS: usize = 64;

/// A 32-bit register. A write is one store, and publishes everything written before it.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Register(AtomicU32);

impl Register {
    /// Loads the register.
    #[inline]
    pub fn read(&self) -> u32 {
        self.0.load(Acquire)
    }

    /// Stores to the register.
    #[inline]
    pub fn write(&self, value: u32) {
        self.0.store(value, Release);
    }
}

/// The two ends of a queue.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Queue {
    /// The next entry to read.
    pub head: Register,
    /// The next entry to write.
    pub tail: Register,
}

impl Queue {
    /// How many entries are written and not yet read.
    #[inline]
    pub fn waiting(&self) -> usize {
        self.tail.read().wrapping_sub(self.head.read()) as usize
    }
}

/// The registers of one NIC.
#[repr(C)]
pub struct Bar {
    /// Holds a [`Doorbell`]. The driver writes it after moving the tail of a sending queue.
    pub doorbell: Register,
    /// What the NIC tells the driver.
    pub events: Queue,
    /// The data rate of the host's cable, in Mb/s.
    pub link_rate: Register,
    /// The entries of `events`.
    pub event_slots: [Slot; EVENT_SLOTS],
    /// Each peer has queues of its own, so a slow peer holds up no other.
    pub peers: [PeerRegisters; MAX_HOSTS],
}

/// The queues between the driver and the NIC for one peer.
#[repr(C, align(32))]
pub struct PeerRegisters {
    /// Messages to send, counted in slots.
    pub messages: Queue,
    /// Memory to stream to the peer.
    pub sends: Queue,
    /// Memory to fill from the peer's stream.
    pub receives: Queue,
}

/// The entries of the queues in [`PeerRegisters`].
#[repr(C)]
pub struct PeerQueues {
    /// The entries of [`PeerRegisters::sends`].
    pub sends: [TransferSlot; TRANSFER_SLOTS],
    /// The entries of [`PeerRegisters::receives`].
    pub receives: [TransferSlot; TRANSFER_SLOTS],
    /// The registered buffers: each descriptor is followed by its payload, unless that is inline.
    pub messages: [Slot; MESSAGE_SLOTS],
}

/// The value of the doorbell. A NIC that sees its count jump has missed a ring, and looks at every peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doorbell(pub u32);

impl Doorbell {
    const PEER_BITS: u32 = MAX_HOSTS.ilog2();

    /// The value that the driver writes after this one, to ring for `peer`.
    #[inline]
    pub fn next(self, peer: HostId) -> Self {
        Self((self.0 >> Self::PEER_BITS).wrapping_add(1) << Self::PEER_BITS | peer.0)
    }

    /// The peer that was rung for.
    #[inline]
    pub fn peer(self) -> HostId {
        HostId(self.0 % MAX_HOSTS as u32)
    }
}

/// What a descriptor describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// A message whose payload is the application's.
    Message = 0,
    /// A message whose payload is the library's own, and so is not counted as delivered bytes.
    Control = 1,
    /// On the wire: the next part of a transfer.
    Burst = 2,
    /// In a message queue: go on at the queue's first slot.
    Rewind = 3,
    /// An event: the peer's oldest send transfer has been read to its end.
    Sent = 4,
    /// An event: the peer's oldest receive transfer is full.
    Filled = 5,
    /// An event: the peer is lost, and `immediate[0]` holds the [`Loss`].
    Lost = 6,
    /// Never written.
    Reserved = 7,
}

/// Why a peer is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Loss {
    /// Its process has ended, and everything that it sent has been delivered.
    Exited = 1,
    /// No route has led to it for too long.
    Unreachable = 2,
    /// A frame between the two hosts landed at the wrong NIC.
    Misdelivered = 3,
}

impl Loss {
    /// The reason with this code, if there is one.
    pub fn from_code(code: u64) -> Option<Self> {
        [Self::Exited, Self::Unreachable, Self::Misdelivered]
            .into_iter()
            .find(|loss| *loss as u64 == code)
    }
}

/// A descriptor's first word. Its top 24 bits belong to the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header(pub u64);

impl Header {
    /// A header for `length` payload bytes, less than 2^20, to or from `host`.
    #[inline]
    pub fn new(kind: Kind, host: HostId, length: usize) -> Self {
        Self(length as u64 | (kind as u64) << 20 | u64::from(host.0) << 24)
    }

    /// The payload's length in bytes.
    #[inline]
    pub fn length(self) -> usize {
        (self.0 & 0xf_ffff) as usize
    }

    /// What the descriptor describes.
    #[inline]
    pub fn kind(self) -> Kind {
        match self.0 >> 20 & 7 {
            0 => Kind::Message,
            1 => Kind::Control,
            2 => Kind::Burst,
            3 => Kind::Rewind,
            4 => Kind::Sent,
            5 => Kind::Filled,
            6 => Kind::Lost,
            _ => Kind::Reserved,
        }
    }

    /// The length of a message, of either kind, whose payload is inline.
    #[inline]
    #[doc(hidden)]
    pub fn short_length(self) -> Option<usize> {
        // Any other kind has a bit above the length, which makes it look long.
        Some((self.0 & 0x6f_ffff) as usize).filter(|&length| length <= INLINE_BYTES)
    }

    /// The destination, or in an event the peer.
    #[inline]
    pub fn host(self) -> HostId {
        HostId((self.0 >> 24 & 0xffff) as u32)
    }

    /// How many slots the payload takes outside the descriptor.
    #[inline]
    pub fn payload_slots(self) -> usize {
        match self.length() {
            0..=INLINE_BYTES => 0,
            length => length.div_ceil(SLOT_BYTES),
        }
    }
}

/// A message or an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// Kind, host and length.
    pub header: Header,
    /// Two words that reach the receiver unchanged, and mean nothing to the NIC.
    pub immediate: [u64; 2],
    /// An inline payload. Otherwise, in an event, word 0 is the payload's first receive buffer.
    pub body: [u64; INLINE_BYTES / 8],
}

impl Descriptor {
    /// A descriptor with no payload.
    #[inline]
    pub fn bare(kind: Kind, host: HostId) -> Self {
        Self::from_words([Header::new(kind, host, 0).0, 0, 0, 0, 0, 0, 0, 0])
    }

    /// The descriptor in a slot's eight words.
    #[inline]
    pub fn from_words([header, a, b, body @ ..]: [u64; 8]) -> Self {
        Self {
            header: Header(header),
            immediate: [a, b],
            body,
        }
    }

    /// Sets the body to a payload of at most [`INLINE_BYTES`].
    #[inline(always)]
    #[doc(hidden)]
    pub fn set_inline(&mut self, payload: &[u8]) {
        if payload.len() <= 8 {
            self.body[0] = pack(payload);
            return;
        }
        // With constant indexes, the words stay in registers.
        let word = |index: usize| payload.get(8 * index..).map_or(0, pack);
        self.body = [word(0), word(1), word(2), word(3), word(4)];
    }

    /// The words of a slot that holds this descriptor.
    #[inline]
    pub fn words(&self) -> [u64; 8] {
        let ([a, b], [c, d, e, f, g]) = (self.immediate, self.body);
        [self.header.0, a, b, c, d, e, f, g]
    }
}

/// Up to eight bytes as a whole word, because a load that spans two recent stores stalls.
#[inline(always)]
fn pack(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(whole) => u64::from_le_bytes(*whole),
        None => (bytes.iter()).rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// One line of a queue: a [`Descriptor`], or payload. Moving the queue's tail publishes it.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Slot([AtomicU64; 8]);

impl Slot {
    /// Loads the descriptor.
    #[inline]
    pub fn read(&self) -> Descriptor {
        Descriptor::from_words(core::array::from_fn(|index| self.word(index)))
    }

    /// Loads one of its eight words.
    #[inline]
    #[doc(hidden)]
    pub fn word(&self, index: usize) -> u64 {
        self.0[index].load(Relaxed)
    }

    /// Stores a descriptor.
    #[inline]
    pub fn write(&self, descriptor: &Descriptor) {
        let words = descriptor.words();
        self.write_words(descriptor.header, |index| words[index]);
    }

    /// Stores a header, and behind it what `word` gives for the indexes 1 to 7.
    #[inline(always)]
    #[doc(hidden)]
    pub fn write_words(&self, header: Header, word: impl Fn(usize) -> u64) {
        self.0[0].store(header.0, Relaxed);
        for index in 1..8 {
            self.0[index].store(word(index), Relaxed);
        }
    }

    /// Stores a descriptor's first word alone.
    #[inline]
    #[doc(hidden)]
    pub fn write_header(&self, header: Header) {
        self.0[0].store(header.0, Relaxed);
    }

    /// The `length` bytes that start `offset` bytes into `slots`. Panics unless all lie inside.
    ///
    /// Whoever holds the slots by their queue's rules may read and write through the pointer.
    #[inline]
    #[doc(hidden)]
    pub fn bytes(slots: &[Self], offset: usize, length: usize) -> *mut [u8] {
        assert!(offset <= size_of_val(slots) && length <= size_of_val(slots) - offset);
        // Slots are atomics, so a shared reference to them allows writing.
        let start = slots.as_ptr().cast::<u8>().cast_mut();
        core::ptr::slice_from_raw_parts_mut(start.wrapping_add(offset), length)
    }

    /// Stores a descriptor whose body starts with `inline`, which has at most [`INLINE_BYTES`].
    #[inline(always)]
    #[doc(hidden)]
    pub fn write_message(&self, header: Header, immediate: [u64; 2], inline: &[u8]) {
        let [first, second, third, body @ ..] = &self.0;
        first.store(header.0, Relaxed);
        second.store(immediate[0], Relaxed);
        third.store(immediate[1], Relaxed);
        if inline.len() <= 8 {
            return body[0].store(pack(inline), Relaxed);
        }
        for (word, bytes) in body.iter().zip(inline.chunks(8)) {
            word.store(pack(bytes), Relaxed);
        }
    }
}

/// Memory that the NIC reads or writes in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// An address in the driver's process, or [`Transfer::REGISTERED`] plus an offset.
    pub address: u64,
    /// The length in bytes: not zero, and the same at both ends.
    pub length: u64,
}

impl Transfer {
    /// Marks an offset into the NIC's registered memory, which it reaches from any process.
    pub const REGISTERED: u64 = 1 << 63;
}

/// Holds a [`Transfer`].
#[derive(Debug, Default)]
#[repr(C)]
pub struct TransferSlot([AtomicU64; 2]);

impl TransferSlot {
    /// Loads the transfer.
    #[inline]
    pub fn read(&self) -> Transfer {
        Transfer {
            address: self.0[0].load(Relaxed),
            length: self.0[1].load(Relaxed),
        }
    }

    /// Stores a transfer. Moving the queue's tail publishes it.
    #[inline]
    pub fn write(&self, transfer: Transfer) {
        self.0[0].store(transfer.address, Relaxed);
        self.0[1].store(transfer.length, Relaxed);
    }
}

const _: () = {
    use core::mem::offset_of;
    assert!(size_of::<Slot>() == SLOT_BYTES && size_of::<PeerRegisters>() == 0x20);
    assert!(offset_of!(Bar, events) == 0x4 && offset_of!(Bar, event_slots) == 0x40);
    assert!(offset_of!(Bar, peers) == 0x1040);
    assert!(offset_of!(PeerQueues, receives) == 0x400 && offset_of!(PeerQueues, messages) == 0x800);
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_has_the_specified_bits() {
        let header = Header::new(Kind::Control, HostId(0x3ff), 0x2000);
        assert_eq!(header, Header(0x03_ff10_2000));
        assert_eq!(
            (header.kind(), header.host(), header.length()),
            (Kind::Control, HostId(0x3ff), 0x2000)
        );
    }

    #[test]
    fn only_messages_with_an_inline_payload_are_short() {
        for kind in 0..8 {
            for length in [0, INLINE_BYTES, INLINE_BYTES + 1, 0xf_ffff] {
                let header = Header(!0 << 24 | kind << 20 | length as u64);
                let is_message = matches!(header.kind(), Kind::Message | Kind::Control);
                let expected = (is_message && length <= 40).then_some(length);
                assert_eq!(header.short_length(), expected);
            }
        }
    }

    #[test]
    fn doorbell_count_wraps_without_touching_the_peer() {
        assert_eq!(Doorbell(0).next(HostId(5)), Doorbell(0x405));
        assert_eq!(Doorbell(u32::MAX).next(HostId(5)), Doorbell(5));
    }
}
