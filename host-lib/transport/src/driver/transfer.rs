//! Transfers: memory that the NIC reads or writes while it is mapped.

use std::collections::VecDeque;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Kind, Loss, Queue, TRANSFER_SLOTS, Transfer, TransferSlot};

use super::{Driver, NicEvent, Region, Source};
use crate::device::{Access, Unmappable};

/// Why a transfer was not started.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum TransferError {
    /// The peer's queue has room again when one of its transfers ends.
    QueueFull,
    /// The device cannot address the buffer.
    Unmappable,
}

/// The mappings of the transfers in one peer's queues, oldest first.
#[derive(Default)]
pub(super) struct Mappings {
    /// Each with its bytes, which must outlive the transfer.
    sends: VecDeque<(u64, Source)>,
    /// Each with the memory of the driver's own that it fills, if any, and how much of that.
    receives: VecDeque<(u64, Vec<u8>, usize)>,
}

impl Driver {
    /// Has the NIC stream the first `length` bytes of `source`, at least one, to a peer that has
    /// posted a receive transfer of that length.
    pub(crate) fn send_transfer(
        &self,
        to: HostId,
        source: Source,
        length: usize,
    ) -> Result<(), TransferError> {
        let memory = (&raw const source.bytes()[..length]).cast_mut();
        let (queue, slots) = (&self.registers(to).sends, &self.queues(to).sends);
        // SAFETY: `source` is kept until the mapping ends, and its bytes do not move with it.
        let address = unsafe { self.post_transfer(queue, slots, memory, Access::Read) }?;
        self.mappings(to).sends.push_back((address, source));
        self.ring_doorbell(to);
        Ok(())
    }

    /// Has the NIC fill the first `length` bytes of `buffer`, at least one, from a peer's stream.
    pub(crate) fn receive_transfer(
        &self,
        from: HostId,
        buffer: &Region,
        length: usize,
    ) -> Result<(), TransferError> {
        let memory = buffer.prefix(length);
        let (queue, slots) = (&self.registers(from).receives, &self.queues(from).receives);
        // SAFETY: a region stays lent until its completion, which follows the mapping's end.
        let address = unsafe { self.post_transfer(queue, slots, memory, Access::Write) }?;
        self.mappings(from)
            .receives
            .push_back((address, Vec::new(), 0));
        self.announce_receive(from);
        Ok(())
    }

    /// As [`Driver::receive_transfer`], into new memory that [`NicEvent::Filled`] hands over.
    pub(crate) fn receive_owned(&self, from: HostId, length: usize) -> Result<(), TransferError> {
        let mut bytes = Vec::with_capacity(length);
        let memory = std::ptr::slice_from_raw_parts_mut(bytes.as_mut_ptr(), length);
        let (queue, slots) = (&self.registers(from).receives, &self.queues(from).receives);
        // SAFETY: the vector is kept, untouched, until the mapping ends.
        let address = unsafe { self.post_transfer(queue, slots, memory, Access::Write) }?;
        self.mappings(from)
            .receives
            .push_back((address, bytes, length));
        self.announce_receive(from);
        Ok(())
    }

    /// Whether a transfer is under way that [another process](crate::device::Device::is_relayed)
    /// carries.
    #[inline]
    pub(crate) fn awaits_relay(&self) -> bool {
        self.transfers.get() > 0 && self.device.is_relayed()
    }

    /// Stops the NIC for good. It gives back every transfer, and no event reports that.
    pub(crate) fn stop(&self) {
        self.device.stop();
        self.transfers.set(0);
        for peer in &self.peers {
            peer.mappings.take();
        }
    }

    /// Decodes an event that is not a message, and unmaps the transfers that it ends.
    #[inline(never)]
    pub(super) fn end_transfers(
        &self,
        kind: Kind,
        peer: HostId,
        code: u64,
    ) -> Option<NicEvent<'static>> {
        let Mappings { sends, receives } = &mut *self.mappings(peer);
        match kind {
            Kind::Sent => {
                let (address, _source) = sends.pop_front()?;
                self.unmap(address, true);
                Some(NicEvent::Sent(peer))
            }
            Kind::Filled => {
                let (address, mut bytes, length) = receives.pop_front()?;
                self.unmap(address, true);
                // SAFETY: that much was reserved, and the NIC has written all of it.
                unsafe { bytes.set_len(length) };
                Some(NicEvent::Filled(peer, bytes))
            }
            Kind::Lost => {
                let unmap = |address| self.unmap(address, false);
                sends
                    .drain(..)
                    .for_each(|(address, _source)| unmap(address));
                receives
                    .drain(..)
                    .for_each(|(address, _bytes, _)| unmap(address));
                Some(NicEvent::Lost(peer, Loss::from_code(code)?))
            }
            _ => None,
        }
    }

    fn unmap(&self, address: u64, is_complete: bool) {
        self.device.unmap(address, is_complete);
        self.transfers.update(|count| count - 1);
    }

    fn announce_receive(&self, from: HostId) {
        // SAFETY: a transfer is mapped before it is queued, and until the NIC gives it back.
        unsafe { self.device.announce_receive(from) };
    }

    fn mappings(&self, peer: HostId) -> std::cell::RefMut<'_, Mappings> {
        self.peers[peer.index()].mappings.borrow_mut()
    }

    /// Maps `memory` and queues it. Gives its address.
    ///
    /// # Safety
    /// As for [`Device::map`](crate::device::Device::map).
    unsafe fn post_transfer(
        &self,
        queue: &Queue,
        slots: &[TransferSlot; TRANSFER_SLOTS],
        memory: *mut [u8],
        access: Access,
    ) -> Result<u64, TransferError> {
        if queue.waiting() == TRANSFER_SLOTS {
            return Err(TransferError::QueueFull);
        }
        // SAFETY: the caller's promise.
        let mapped = unsafe { self.device.map(memory, access) };
        let address = mapped.map_err(|Unmappable| TransferError::Unmappable)?;
        let (tail, length) = (queue.tail.read(), memory.len() as u64);
        slots[tail as usize % TRANSFER_SLOTS].write(Transfer { address, length });
        queue.tail.write(tail.wrapping_add(1));
        self.transfers.update(|count| count + 1);
        Ok(address)
    }
}
