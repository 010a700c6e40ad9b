//! One peer's message queue.
//!
//! Each message is copied to the same slot of the engine's queue, and the driver is given the
//! engine's head. So the engine has room for whatever the driver may write, and holds a message from
//! its doorbell on, even if the sender is then killed.

use pioneer_protocol::nic::{Descriptor, Header, Kind, MESSAGE_BYTES, MESSAGE_SLOTS, SLOT_BYTES};
use pioneer_protocol::pci::Fault;

use super::Sides;
use crate::fault::{FaultAt, Result, ensure};
use crate::layout::PeerQueue;

#[derive(Default)]
pub(super) struct Messages {
    /// What the driver has been told.
    head: u32,
    /// How far the engine has its copy.
    fetched: u32,
}

impl Messages {
    pub(super) fn read_tail(&self, sides: Sides<'_>) -> Result<u32> {
        let end = self.head.wrapping_add(MESSAGE_SLOTS as u32);
        sides.read_tail(PeerQueue::Messages, self.fetched, end)
    }

    /// Copies the messages before `tail`, which [`Messages::read_tail`] gave.
    pub(super) fn fetch(&mut self, sides: Sides<'_>, tail: u32) -> Result {
        let Sides { peer, dma, .. } = sides;
        while self.fetched != tail {
            let index = self.fetched as usize % MESSAGE_SLOTS;
            let address = (sides.layout).entry(peer, PeerQueue::Messages, self.fetched);
            let room = sides.layout.message_slots.saturating_sub(index);
            ensure(room > 0, Fault::Descriptor, address)?;
            let descriptor = Descriptor::from_words(dma.read_words(address)?);
            let (header, length) = (descriptor.header, descriptor.header.length());
            let slots = match header.kind() {
                Kind::Rewind if length == 0 => MESSAGE_SLOTS - index,
                Kind::Message | Kind::Control
                    if length <= MESSAGE_BYTES && header.payload_slots() < room =>
                {
                    1 + header.payload_slots()
                }
                _ => return Err(FaultAt(Fault::Descriptor, address)),
            };
            let is_whole = slots <= tail.wrapping_sub(self.fetched) as usize;
            let is_exact = header == Header::new(header.kind(), peer, length);
            ensure(is_whole && is_exact, Fault::Descriptor, address)?;

            let copy = &sides.nic.queues(peer).messages[index..][..=header.payload_slots()];
            copy[0].write(&descriptor);
            for (slot, offset) in copy.iter().zip((0..).step_by(SLOT_BYTES)).skip(1) {
                slot.write(&Descriptor::from_words(dma.read_words(address + offset)?));
            }
            self.fetched = self.fetched.wrapping_add(slots as u32);
            (sides.nic.bar().peers[peer.index()].messages.tail).write(self.fetched);
        }
        Ok(())
    }

    /// Gives the driver the slots that the engine has finished with. Says whether there were any.
    pub(super) fn release(&mut self, sides: Sides<'_>) -> Result<bool> {
        let head = (sides.nic.bar().peers[sides.peer.index()].messages.head).read();
        let has_moved = std::mem::replace(&mut self.head, head) != head;
        if has_moved {
            sides.write_head(PeerQueue::Messages, head)?;
        }
        Ok(has_moved)
    }
}
