//! Copies of transfers that have been written and not yet acknowledged.
//!
//! A dropped connection needs a transfer again, so its send cannot complete before the peer
//! acknowledges it, and for a transfer of middle size that costs a good part of its time. So the
//! engine keeps a copy instead, made while the bytes are already on their way. The copies lie in
//! one of the NIC's wide buffers, where the fabric can send them again for a rank that has gone. A
//! pair that finds none left waits for its acknowledgements.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Kind, Slot, Transfer};

use super::record::TCP_MESSAGE_BYTES;
use crate::engine::Engine;
use crate::shared::tcp::{RETAINED_TRANSFERS, RetainedList};
use crate::shared::wire::WIDE;

/// The longest transfer that is copied, and so completes with no round trip.
pub const TCP_RETAINED_BYTES: usize = 512 << 10;
/// Marks an address as an offset into the pair's copies.
const IN_COPIES: u64 = 1 << 62;

const _: () = assert!(WIDE * size_of::<Slot>() <= RETAINED_TRANSFERS * TCP_MESSAGE_BYTES);

/// Whether a transfer of this length completes without an acknowledgement.
pub(super) fn is_retained(length: u64) -> bool {
    (TCP_MESSAGE_BYTES + 1..=TCP_RETAINED_BYTES).contains(&(length as usize))
}

/// The copies of one pair, in the order of its stream, which they cover up to the oldest transfer
/// that is still queued.
#[derive(Clone, Copy)]
pub(super) struct Retained<'a> {
    pub(super) engine: &'a Engine<'a>,
    pub(super) peer: HostId,
    pub(super) list: &'a RetainedList,
}

impl<'a> Retained<'a> {
    /// The pair's wide buffer, which it claims when it first needs it.
    fn memory(self) -> Option<&'a [Slot]> {
        let (Self { engine, list, .. }, id) = (self, self.engine.id);
        if !list.buffer.is_set() {
            let number = engine.shared.claim_wide_buffer(id, Kind::Burst)?;
            list.buffer.set(number as u64 + 1);
        }
        Some(engine.wide_buffer(self.peer, id, list.buffer.get() as usize - 1))
    }

    /// Each copy, with where it starts in the stream. Its address is its offset in `memory`.
    fn copies(self) -> impl Iterator<Item = (u64, Transfer)> {
        (self.list.head.get()..self.list.tail.get()).map(move |number| {
            let (start, place) = &self.list.entries[number as usize % RETAINED_TRANSFERS];
            (start.get(), place.read())
        })
    }

    /// Frees the copies that end at or before `position` in the stream.
    pub(super) fn free_up_to(self, position: u64) {
        let done = (self.copies()).take_while(|(start, copy)| start + copy.length <= position);
        self.list.head.add(done.count() as u64);
    }

    /// The rest of the copy that holds `position` of the stream.
    pub(super) fn rest_from(self, position: u64) -> Option<Transfer> {
        let (start, copy) = (self.copies())
            .find(|(start, copy)| (*start..start + copy.length).contains(&position))?;
        Some(Transfer {
            address: IN_COPIES + copy.address + (position - start),
            length: start + copy.length - position,
        })
    }

    /// Where a part that [`Retained::rest_from`] gave lies, if `part` is one.
    pub(super) fn locate(self, part: Transfer) -> Option<*mut u8> {
        let offset = (part.address >> 62 == IN_COPIES >> 62).then(|| part.address - IN_COPIES)?;
        Some(Slot::bytes(self.memory()?, offset as usize, part.length as usize).cast())
    }

    /// Keeps `bytes`, which start at `start` in the stream, if there is room.
    pub(super) fn keep(self, start: u64, bytes: &[u8]) -> bool {
        let Some((memory, address)) = self.memory().zip(self.place(bytes.len() as u64)) else {
            return false;
        };
        // SAFETY: no copy lies there, and only the engine uses this memory.
        unsafe { &mut *Slot::bytes(memory, address as usize, bytes.len()) }.copy_from_slice(bytes);
        let (first, place) = &self.list.entries[self.list.tail.get() as usize % RETAINED_TRANSFERS];
        let length = bytes.len() as u64;
        first.set(start);
        place.write(Transfer { address, length });
        self.list.tail.add(1);
        true
    }

    /// The memory is a ring that starts over whenever it can, so that it stays in the cache.
    fn place(self, length: u64) -> Option<u64> {
        let (Some((_, oldest)), Some((_, newest))) = (self.copies().next(), self.copies().last())
        else {
            return Some(0);
        };
        let (end, has_wrapped) = (
            newest.address + newest.length,
            newest.address < oldest.address,
        );
        match has_wrapped {
            true => (end + length <= oldest.address).then_some(end),
            false if length <= oldest.address => Some(0),
            false => (end + length <= size_of::<[Slot; WIDE]>() as u64).then_some(end),
        }
    }
}
