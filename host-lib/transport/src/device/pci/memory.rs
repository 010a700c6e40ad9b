//! The host memory that a PCI function reaches: its queues, and the buffers of its transfers.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use memmap2::MmapRaw;
use pioneer_protocol::HostId;
use pioneer_protocol::nic::{self, Bar, MAX_HOSTS, PeerQueues, SLOT_BYTES, Slot};
use pioneer_protocol::pci::{RECEIVE_BUFFER_BYTES, Register, peer_stride};

use super::bus::{Bus, PAGE};
use crate::device::Access;
use crate::device::bounce::BounceBuffers;
use crate::device::ranges::Ranges;

/// Mapped memory is pinned, so a peer's queue is an eighth of what the contract allows.
pub(super) const MESSAGE_SLOTS: usize = 4064;
const PEER_BYTES: usize = peer_stride(MESSAGE_SLOTS);
/// Mapping costs more than copying up to this length.
const LONGEST_COPY: usize = 256 << 10;
const BOUNCE_BYTES: usize = 1 << 20;

// The offsets of the parts of the driver's own memory.
const PROGRESS: usize = 0;
const QUEUE_BLOCK: usize = SLOT_BYTES;
const RECEIVE_BUFFERS: usize = (QUEUE_BLOCK + size_of::<Bar>()).next_multiple_of(PAGE);
const BOUNCE: usize = RECEIVE_BUFFERS + RECEIVE_BUFFER_BYTES;
/// Everything before this is mapped from the start, and a peer's entries when it is first used.
pub(super) const PEER_ENTRIES: usize = BOUNCE + BOUNCE_BYTES;
const END: usize = PEER_ENTRIES + MAX_HOSTS * PEER_BYTES + size_of::<PeerQueues>();

const _: () = assert!(PEER_ENTRIES.is_multiple_of(PAGE) && PEER_BYTES.is_multiple_of(PAGE));

/// The bus address of the driver's own memory, clear of the interrupt window below 4 GiB.
const OWN_BASE: u64 = 1 << 32;
/// The bus addresses of buffers that are mapped in place. The narrowest IOMMUs have 39 bits.
const IN_PLACE: Range<u64> = 2 << 32..1 << 39;

/// The driver's own memory. Only what is mapped or touched has pages.
pub(super) struct QueueMemory(MmapRaw);

impl QueueMemory {
    pub(super) fn allocate(bus: &mut dyn Bus) -> io::Result<Self> {
        bus.allocate(END).map(Self)
    }

    /// Tells the function where everything lies.
    pub(super) fn describe(bus: &dyn Bus) {
        use Register::*;
        bus.write(MessageSlots, MESSAGE_SLOTS as u32);
        for (low, high, offset) in [
            (QueueBlockLow, QueueBlockHigh, QUEUE_BLOCK),
            (PeerEntriesLow, PeerEntriesHigh, PEER_ENTRIES),
            (ReceiveBuffersLow, ReceiveBuffersHigh, RECEIVE_BUFFERS),
            (ProgressLow, ProgressHigh, PROGRESS),
        ] {
            let address = OWN_BASE + offset as u64;
            bus.write(low, address as u32);
            bus.write(high, (address >> 32) as u32);
        }
    }

    pub(super) fn progress(&self) -> u32 {
        // SAFETY: a register is an atomic.
        unsafe { self.at::<nic::Register>(PROGRESS) }.read()
    }

    pub(super) fn block(&self) -> &Bar {
        // SAFETY: the block is all atomics.
        unsafe { self.at(QUEUE_BLOCK) }
    }

    /// Its message slots past [`MESSAGE_SLOTS`] are the next peers' entries.
    pub(super) fn entries(&self, peer: HostId) -> &PeerQueues {
        // SAFETY: the entries are all atomics.
        unsafe { self.at(entries_of(peer).start) }
    }

    pub(super) fn receive_buffers(&self) -> &[Slot] {
        // SAFETY: slots are all atomics.
        unsafe { self.at::<[Slot; RECEIVE_BUFFER_BYTES / SLOT_BYTES]>(RECEIVE_BUFFERS) }
    }

    fn bounce_pool(&self) -> &[Slot] {
        // SAFETY: slots are all atomics.
        unsafe { self.at::<[Slot; BOUNCE_BYTES / SLOT_BYTES]>(BOUNCE) }
    }

    /// # Safety
    /// `T` is all atomics, so any bytes are valid for it and may change at any time.
    unsafe fn at<T>(&self, offset: usize) -> &T {
        assert!(offset + size_of::<T>() <= self.0.len() && offset.is_multiple_of(align_of::<T>()));
        // SAFETY: that is inside the mapping and aligned, and the caller vouches for the type.
        unsafe { &*self.0.as_ptr().add(offset).cast() }
    }
}

fn entries_of(peer: HostId) -> Range<usize> {
    let start = PEER_ENTRIES + peer.index() * PEER_BYTES;
    start..start + PEER_BYTES
}

/// Everything that the function can reach.
pub(super) struct Mappings {
    /// The start and end of each part of the driver's own memory that is mapped.
    own: BTreeSet<(usize, usize)>,
    bounce: BounceBuffers,
    in_place: Ranges<()>,
}

impl Mappings {
    pub(super) fn new() -> Self {
        Self {
            own: BTreeSet::new(),
            bounce: BounceBuffers::new(BOUNCE_BYTES),
            in_place: Ranges::new((IN_PLACE.end - IN_PLACE.start) as usize),
        }
    }

    /// Maps what every peer shares or, given one, that peer's entries.
    pub(super) fn map_queues(
        &mut self,
        bus: &dyn Bus,
        memory: &QueueMemory,
        peer: Option<HostId>,
    ) -> io::Result<()> {
        let Range { start, end } = peer.map_or(0..PEER_ENTRIES, entries_of);
        if !self.own.contains(&(start, end)) {
            let first = memory.0.as_mut_ptr().wrapping_add(start);
            let bytes = std::ptr::slice_from_raw_parts_mut(first, end - start);
            // For writing, even where the NIC only reads: an untouched page that is pinned for
            // reading is the kernel's page of zeros, which the driver's first store would replace.
            // SAFETY: the memory is the device's, which closes its mappings before it drops that.
            unsafe { bus.map(OWN_BASE + start as u64, bytes, Access::Write) }?;
            self.own.insert((start, end));
        }
        Ok(())
    }

    /// Gives the bus address of `buffer`, or of a copy.
    ///
    /// # Safety
    /// As for [`Device::map`](crate::device::Device::map).
    pub(super) unsafe fn map(
        &mut self,
        bus: &dyn Bus,
        memory: &QueueMemory,
        buffer: *mut [u8],
        access: Access,
    ) -> io::Result<u64> {
        if buffer.len() <= LONGEST_COPY
            // SAFETY: the caller's promise.
            && let Some(offset) = unsafe { self.bounce.map(memory.bounce_pool(), buffer, access) }
        {
            return Ok(OWN_BASE + (BOUNCE + offset) as u64);
        }
        let skipped = buffer.addr() % PAGE;
        let pages = (skipped + buffer.len()).next_multiple_of(PAGE);
        let offset = (self.in_place.insert(pages, ())).ok_or(io::ErrorKind::StorageFull)?;
        let address = IN_PLACE.start + (offset + skipped) as u64;
        // SAFETY: the caller's promise.
        let mapped = unsafe { bus.map(address, buffer, access) };
        if mapped.is_err() {
            self.in_place.remove(offset);
        }
        mapped.map(|()| address)
    }

    /// As [`Device::unmap`](crate::device::Device::unmap).
    pub(super) fn unmap(
        &mut self,
        bus: &dyn Bus,
        memory: &QueueMemory,
        address: u64,
        is_complete: bool,
    ) {
        let Some(offset) = address.checked_sub(IN_PLACE.start) else {
            let offset = (address - OWN_BASE) as usize - BOUNCE;
            return (self.bounce).unmap(memory.bounce_pool(), offset, is_complete);
        };
        let offset = offset as usize / PAGE * PAGE;
        if let Some((length, ())) = self.in_place.remove(offset) {
            bus.unmap(IN_PLACE.start + offset as u64, length);
        }
    }

    /// Ends every mapping, after which even a broken function reaches nothing.
    pub(super) fn close(&mut self, bus: &dyn Bus) {
        self.bounce.close();
        for (offset, length) in self.in_place.close() {
            bus.unmap(IN_PLACE.start + offset as u64, length);
        }
        for (start, end) in std::mem::take(&mut self.own) {
            bus.unmap(OWN_BASE + start as u64, end - start);
        }
    }
}
