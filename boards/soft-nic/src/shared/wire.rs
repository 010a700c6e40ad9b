//! Frames and their payloads on the ring between two NICs.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Header, INLINE_BYTES, Kind, SLOT_BYTES, Slot};

use super::cache::{prefetch_for_read, prefetch_for_write};
use super::copier::Copier;
use super::ring::{CachePadded, FIRST_CELLS, Ring};

const FRAMES: usize = 256;
/// The payload slots of a pair that moves much data. They exceed most cores' own caches, since a
/// line that the reader still holds is several times slower to write.
pub(crate) const WIDE: usize = (2 << 20) / SLOT_BYTES;
/// The payload slots that any other pair touches.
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
#[repr(C)]
pub(crate) struct Wire {
    pub(crate) payloads: [Slot; WIDE],
    copier: CachePadded<Copier>,
    /// Places the ring so that its `FIRST_CELLS` start the page that also holds its positions.
    _gap: [Slot; FIRST_CELLS - size_of::<CachePadded<Copier>>() / SLOT_BYTES],
    pub(crate) ring: Ring<FRAMES, WIDE>,
}

/// Credit for one frame: where its payload goes.
#[derive(Clone, Copy)]
pub(crate) struct Credit(u32);

impl Wire {
    /// Writer: credit for a frame with this header, within `window` payload slots.
    #[inline(always)]
    pub(crate) fn credit(&self, header: Header, window: usize) -> Option<Credit> {
        if !self.ring.has_room() {
            return None;
        }
        match header.payload_slots() {
            0 => Some(Credit(0)),
            slots => self.ring.place_payload(slots, window).map(Credit),
        }
    }

    /// Writer: sends `frame`, with `payload` unless that is inline.
    #[inline(always)]
    pub(crate) fn send(&self, Credit(start): Credit, mut frame: Descriptor, payload: &[u8]) {
        if frame.header.payload_slots() > 0 {
            let slots = &self.payloads[start as usize % WIDE..];
            // SAFETY: the credit shows that the reader has given these slots back.
            unsafe { self.copier.0.write(slots, payload) };
            frame.body[0] = start.into();
            self.ring.commit_payload(payload_end(&frame));
        }
        let words = frame.words();
        self.ring.push(frame.header.0, |index| words[index]);
        // Prefetch the next payload's slots, guessing that it is as long. The reader does not
        // poll them, so this takes no line that it needs.
        (self.leading_slots(payload_end(&frame), frame.header).iter()).for_each(prefetch_for_write);
    }

    /// Reader: starts to fetch the payload of `frame`, while its receive is looked for.
    #[inline]
    pub(crate) fn prefetch_payload(&self, frame: &Descriptor) {
        (self
            .leading_slots(frame.body[0] as u32, frame.header)
            .iter())
        .for_each(prefetch_for_read);
    }

    /// The first few of the slots that a payload with this header takes from position `start` on.
    #[inline]
    fn leading_slots(&self, start: u32, header: Header) -> &[Slot] {
        let slots = &self.payloads[start as usize % WIDE..];
        &slots[..header
            .payload_slots()
            .min(PREFETCHED_SLOTS)
            .min(slots.len())]
    }

    /// Reader: the next frame.
    #[inline]
    pub(crate) fn peek(&self) -> Option<Descriptor> {
        Some(Descriptor::from_words(self.ring.peek()?.words()))
    }

    /// Reader: shows `read` the payload of the frame that `peek` gave.
    #[inline]
    pub(crate) fn with_payload(&self, frame: &Descriptor, read: impl FnOnce(&[u8])) {
        match frame.header.length() {
            length @ 0..=INLINE_BYTES => {
                read(&frame.body.map(u64::to_le_bytes).as_flattened()[..length])
            }
            length => {
                let slots = &self.payloads[frame.body[0] as usize % WIDE..];
                // SAFETY: the writer gets these slots back only after the frame is popped.
                read(unsafe { &*Slot::bytes(slots, 0, length) });
            }
        }
    }
}
