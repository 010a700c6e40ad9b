//! The registers that say where the queues lie, and the bus addresses that follow from them.

use std::mem::offset_of;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{
    Bar, EVENT_SLOTS, MESSAGE_BYTES, MESSAGE_SLOTS, PeerQueues, PeerRegisters, Queue, SLOT_BYTES,
    TRANSFER_SLOTS, TransferSlot,
};
use pioneer_protocol::pci::{Fault, MIN_MESSAGE_SLOTS, Register, peer_stride};

use crate::fault::{Result, ensure};

const FIRST: usize = Register::Ranks as usize;
const LAST: usize = Register::ProgressHigh as usize;

/// The registers that the driver writes before it enables the NIC.
#[derive(Default)]
pub(crate) struct Setup([u32; (LAST - FIRST) / 4 + 1]);

impl Setup {
    pub(crate) fn has(register: Register) -> bool {
        (FIRST..=LAST).contains(&(register as usize))
    }

    /// Panics unless [`Setup::has`] the register. So does [`Setup::write`].
    pub(crate) fn read(&self, register: Register) -> u32 {
        self.0[(register as usize - FIRST) / 4]
    }

    pub(crate) fn write(&mut self, register: Register, value: u32) {
        self.0[(register as usize - FIRST) / 4] = value;
    }

    pub(crate) fn layout(&self) -> Result<Layout> {
        // With the top bit clear, no offset from a base can wrap.
        let base = |low, high| {
            let base = u64::from(self.read(high)) << 32 | u64::from(self.read(low));
            let is_allowed = base.is_multiple_of(SLOT_BYTES as u64) && base >> 63 == 0;
            ensure(is_allowed, Fault::Setup, low as u64).map(|()| base)
        };
        let message_slots = self.read(Register::MessageSlots) as usize;
        let is_allowed = (MIN_MESSAGE_SLOTS..=MESSAGE_SLOTS).contains(&message_slots);
        ensure(is_allowed, Fault::Setup, Register::MessageSlots as u64)?;
        Ok(Layout {
            message_slots,
            block: base(Register::QueueBlockLow, Register::QueueBlockHigh)?,
            entries: base(Register::PeerEntriesLow, Register::PeerEntriesHigh)?,
            buffers: base(Register::ReceiveBuffersLow, Register::ReceiveBuffersHigh)?,
            progress: base(Register::ProgressLow, Register::ProgressHigh)?,
        })
    }
}

/// One of a peer's three queues.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerQueue {
    Messages,
    Sends,
    Receives,
}

/// A setup that is allowed. Its methods give bus addresses.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) message_slots: usize,
    block: u64,
    entries: u64,
    buffers: u64,
    pub(crate) progress: u64,
}

impl Layout {
    pub(crate) fn head(&self, peer: HostId, queue: PeerQueue) -> u64 {
        let queue = match queue {
            PeerQueue::Messages => offset_of!(PeerRegisters, messages),
            PeerQueue::Sends => offset_of!(PeerRegisters, sends),
            PeerQueue::Receives => offset_of!(PeerRegisters, receives),
        };
        let peer = offset_of!(Bar, peers) + peer.index() * size_of::<PeerRegisters>();
        self.block + (peer + queue) as u64
    }

    pub(crate) fn tail(&self, peer: HostId, queue: PeerQueue) -> u64 {
        self.head(peer, queue) + offset_of!(Queue, tail) as u64
    }

    pub(crate) fn entry(&self, peer: HostId, queue: PeerQueue, position: u32) -> u64 {
        let position = position as usize;
        let transfer = position % TRANSFER_SLOTS * size_of::<TransferSlot>();
        let offset = match queue {
            PeerQueue::Sends => offset_of!(PeerQueues, sends) + transfer,
            PeerQueue::Receives => offset_of!(PeerQueues, receives) + transfer,
            PeerQueue::Messages => peer_stride(position % MESSAGE_SLOTS),
        };
        self.entries + (peer.index() * peer_stride(self.message_slots) + offset) as u64
    }

    pub(crate) fn event_tail(&self) -> u64 {
        self.block + offset_of!(Bar, events.tail) as u64
    }

    pub(crate) fn event(&self, position: u32) -> u64 {
        let index = position as usize % EVENT_SLOTS;
        self.block + (offset_of!(Bar, event_slots) + index * SLOT_BYTES) as u64
    }

    /// An event's receive buffer, and how many slots of the buffers lie before it.
    pub(crate) fn buffer(&self, position: u32) -> (u64, u64) {
        let offset = (position as usize % EVENT_SLOTS * MESSAGE_BYTES) as u64;
        (self.buffers + offset, offset / SLOT_BYTES as u64)
    }
}
