//! Frames and their payloads on the ring between two NICs.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Header, INLINE_BYTES, Kind, SLOT_BYTES, Slot};

use super::cache::{Stores, prefetch_for_read, prefetch_for_write};
use super::copier::Copier;
use super::direct::DirectReader;
use super::layout::RelaxedU64;
use super::ring::{CachePadded, FIRST_CELLS, Ring};

const FRAMES: usize = 256;
/// The payload slots of a pair that moves much data. They exceed most cores' own caches, since a
/// line that the reader still holds is several times slower to write.
pub(crate) const WIDE: usize = (2 << 20) / SLOT_BYTES;
/// The payload slots of any other pair.
pub(crate) const NARROW: usize = 64 * 1024 / SLOT_BYTES;
/// The longest frame, and so the most that is sent between two checks of the gate.
pub(crate) const BURST_BYTES: usize = 32 * 1024;

const _: () = assert!(2 * BURST_BYTES <= NARROW * SLOT_BYTES);

/// How much of a payload is prefetched. Past that, the processor's own prefetcher takes over.
const PREFETCHED_SLOTS: usize = 16;

const SEQUENCE_SHIFT: u32 = 40;

/// Who waits for credit on a ring.
pub(crate) mod waiter {
    /// The sender's rank, asleep.
    pub(crate) const RANK: u32 = 1;
    /// The fabric, which steps the sender's NIC.
    pub(crate) const FABRIC: u32 = 2;
    /// The receiver's port, which holds frames from a byte link.
    pub(crate) const PORT: u32 = 4;
}

/// Adds the low bits of the pair's sequence number to a header.
#[inline]
pub(crate) fn numbered(header: Header, sequence: u64) -> Header {
    Header(header.0 | (sequence & 0xff) << SEQUENCE_SHIFT)
}

/// Whether a frame's header has this destination and this sequence number.
#[inline]
pub(crate) fn is_expected(header: Header, host: HostId, sequence: u64) -> bool {
    let expected = numbered(Header::new(Kind::Message, host, 0), sequence);
    // Below the host lie only the kind and the length.
    header.0 ^ expected.0 < Header::new(Kind::Message, HostId(1), 0).0
}

/// The position in the payload ring behind the payload of `frame`, which is not inline.
#[inline]
pub(crate) fn payload_end(frame: &Descriptor) -> u32 {
    (frame.body[0] as u32).wrapping_add(frame.header.payload_slots() as u32)
}

/// Carries frames one way.
///
/// A frame's payload lies in the wire's own slots until it [widens](super::window). Word 0 of the
/// frame's body is its position, and word 1 is zero or one more than the number of its wide buffer.
/// Methods that need a payload take a function from that number to the buffer.
#[repr(C, align(4096))]
pub(crate) struct Wire {
    payloads: [Slot; NARROW],
    writer: CachePadded<PayloadWriter>,
    /// Places the ring so that its `FIRST_CELLS` start the page that also holds its positions.
    _gap: [Slot; FIRST_CELLS - size_of::<CachePadded<PayloadWriter>>() / SLOT_BYTES],
    pub(crate) ring: Ring<FRAMES, WIDE>,
    pub(crate) direct: CachePadded<DirectReader>,
}

#[repr(C)]
struct PayloadWriter {
    copier: Copier,
    /// Word 1 of a frame's body.
    buffer: RelaxedU64,
    /// How many slots it uses beyond those of a narrow wire.
    extra_slots: RelaxedU64,
    narrow_slots_sent: RelaxedU64,
}

/// Credit for one frame: where its payload goes.
#[derive(Clone, Copy)]
pub(crate) struct Credit(u32);

impl Wire {
    /// Something in the only page that its first short frames touch.
    pub(crate) fn first_page(&self) -> &impl Sized {
        &self.ring.read
    }

    /// Writer: how many payload slots it uses.
    #[inline]
    pub(crate) fn window(&self) -> usize {
        NARROW + self.writer.0.extra_slots.get() as usize
    }

    #[inline]
    pub(crate) fn is_wide(&self) -> bool {
        self.writer.0.buffer.is_set()
    }

    /// Writer: puts later payloads in the first `slots` of a wide buffer.
    pub(crate) fn widen(&self, buffer: usize, slots: usize) {
        self.writer.0.buffer.set(buffer as u64 + 1);
        self.writer.0.extra_slots.set((slots - NARROW) as u64);
    }

    /// Writer: counts the slots of a payload. Gives true each time that they would fill a wide buffer.
    #[inline]
    pub(crate) fn count_narrow_slots(&self, slots: usize) -> bool {
        let count = &self.writer.0.narrow_slots_sent;
        let total = count.get() as usize + slots;
        count.set((total % WIDE) as u64);
        total >= WIDE
    }

    /// Writer: credit for a frame with this header.
    #[inline(always)]
    pub(crate) fn credit(&self, header: Header) -> Option<Credit> {
        if !self.ring.has_room() {
            return None;
        }
        match header.payload_slots() {
            0 => Some(Credit(0)),
            slots => self.ring.place_payload(slots, self.window()).map(Credit),
        }
    }

    /// Writer: sends `frame`, with `payload` unless that is inline.
    #[inline(always)]
    pub(crate) fn send<'a>(
        &'a self,
        Credit(start): Credit,
        mut frame: Descriptor,
        payload: &[u8],
        wide: impl FnOnce(usize) -> &'a [Slot],
    ) {
        let (slots, mut following) = (frame.header.payload_slots(), &[][..]);
        if slots > 0 {
            [frame.body[0], frame.body[1]] = [start.into(), self.writer.0.buffer.get()];
            let target = self.slots(&frame, wide);
            // SAFETY: the credit shows that the reader has given these slots back.
            let stores = unsafe { self.writer.0.copier.write(target, payload) };
            self.ring.commit_payload(payload_end(&frame));
            if stores == Stores::Cached {
                following = &target[slots..];
            }
        }
        let words = frame.words();
        self.ring.push(frame.header.0, |index| words[index]);
        // Prefetch the next payload's slots, guessing that it is as long. The reader does not
        // poll them, so this takes no line that it needs.
        (leading(following, frame.header).iter()).for_each(prefetch_for_write);
    }

    /// The slots from the start of `frame`'s payload, which is not inline, to the end of its buffer.
    #[inline(always)]
    pub(crate) fn slots<'a>(
        &'a self,
        frame: &Descriptor,
        wide: impl FnOnce(usize) -> &'a [Slot],
    ) -> &'a [Slot] {
        let buffer = match frame.body[1].checked_sub(1) {
            Some(number) => wide(number as usize),
            None => &self.payloads,
        };
        &buffer[frame.body[0] as usize % WIDE..]
    }

    /// Reader: the next frame.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Descriptor> {
        Some(Descriptor::from_words(self.ring.peek()?.words()))
    }

    /// Reader: shows `read` the payload of the frame that `peek` gave.
    #[inline]
    pub(crate) fn with_payload<'a>(
        &'a self,
        frame: &Descriptor,
        wide: impl FnOnce(usize) -> &'a [Slot],
        read: impl FnOnce(&[u8]),
    ) {
        match frame.header.length() {
            length @ 0..=INLINE_BYTES => {
                read(&frame.body.map(u64::to_le_bytes).as_flattened()[..length])
            }
            // SAFETY: the writer gets these slots back only after the frame is popped.
            length => read(unsafe { &*Slot::bytes(self.slots(frame, wide), 0, length) }),
        }
    }
}

/// Reader: starts to fetch a payload with this header from `slots`, while its receive is looked for.
#[inline]
pub(crate) fn prefetch_payload(slots: &[Slot], header: Header) {
    leading(slots, header).iter().for_each(prefetch_for_read);
}

/// The first few of `slots` that a payload with this header would take.
#[inline]
fn leading(slots: &[Slot], header: Header) -> &[Slot] {
    &slots[..(header.payload_slots().min(PREFETCHED_SLOTS)).min(slots.len())]
}
