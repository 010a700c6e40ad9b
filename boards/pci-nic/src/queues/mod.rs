//! An enabled NIC: copies between the driver's queues, in host memory, and the engine's own.
//!
//! The engine trusts its queues, so nothing enters them unchecked. It never sees a bus address: a
//! transfer's bytes are staged in this process, as a card would stage them in its own memory.

mod messages;
mod transfers;

use std::collections::BTreeMap;
use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Doorbell, EVENT_SLOTS, Kind, MESSAGE_BYTES, Slot};
use pioneer_protocol::pci::{Fault, Register};
use pioneer_soft_nic::SoftNic;

use crate::dma::Dma;
use crate::fault::{Result, ensure};
use crate::layout::{Layout, PeerQueue};
use messages::Messages;
use transfers::Transfers;

pub(crate) struct Queues {
    /// Dropped first, so that the engine has stopped before the bytes of its transfers are freed.
    pub(crate) nic: SoftNic,
    layout: Layout,
    /// Only those that the doorbell has been rung for, or that are lost.
    peers: BTreeMap<HostId, Peer>,
    /// The last value of the register.
    event_head: u32,
    event_tail: u32,
    pub(crate) progress: u32,
    /// Whether anything has been written that `progress` does not count yet.
    has_written: bool,
}

struct Peer {
    messages: Messages,
    sends: Transfers,
    receives: Transfers,
}

impl Default for Peer {
    fn default() -> Self {
        Self {
            messages: Messages::default(),
            sends: Transfers::new(PeerQueue::Sends),
            receives: Transfers::new(PeerQueue::Receives),
        }
    }
}

/// Both copies of one peer's queues.
#[derive(Clone, Copy)]
struct Sides<'a> {
    peer: HostId,
    dma: &'a Dma,
    layout: &'a Layout,
    nic: &'a SoftNic,
}

impl Sides<'_> {
    /// Reads a tail, which may neither go back behind `last` nor pass the queue's `end`.
    fn read_tail(self, queue: PeerQueue, last: u32, end: u32) -> Result<u32> {
        let address = self.layout.tail(self.peer, queue);
        let tail = self.dma.load(address)?;
        let is_inside = tail.wrapping_sub(last) <= end.wrapping_sub(last);
        ensure(is_inside, Fault::Tail, address).map(|()| tail)
    }

    fn write_head(self, queue: PeerQueue, head: u32) -> Result {
        self.dma.store(self.layout.head(self.peer, queue), head)
    }

    fn ring_engine(self) {
        let doorbell = &self.nic.bar().doorbell;
        doorbell.write(Doorbell(doorbell.read()).next(self.peer).0);
        // SAFETY: the NIC was attached for inline steps, and every transfer in its queues names
        // bytes that `Transfers` keeps until the engine has given them back.
        unsafe { self.nic.answer_doorbell(self.peer) };
    }
}

impl Queues {
    /// `nic` is new, and was attached for inline steps.
    pub(crate) fn new(nic: SoftNic, layout: Layout) -> Self {
        Self {
            nic,
            layout,
            peers: BTreeMap::new(),
            event_head: 0,
            event_tail: 0,
            progress: 0,
            has_written: false,
        }
    }

    /// Takes what is new in a peer's queues. Its messages need no host memory afterwards.
    pub(crate) fn ring(&mut self, dma: &Dma, peer: HostId) -> Result {
        let exists = peer.index() < self.nic.hosts();
        ensure(exists, Fault::Register, Register::Doorbell as u64)?;
        let (sides, queues) = self.peer(dma, peer);
        // A message may announce the send transfer after it, or the receive transfer before it.
        queues.sends.read_tail(sides)?;
        let tail = queues.messages.read_tail(sides)?;
        queues.receives.read_tail(sides)?;
        let has_written = queues.receives.fetch(sides)? | queues.sends.fetch(sides)?;
        queues.messages.fetch(sides, tail)?;
        sides.ring_engine();
        self.has_written |= has_written;
        Ok(())
    }

    /// Takes the messages that no doorbell has been rung for.
    pub(crate) fn flush(&mut self, dma: &Dma) -> Result {
        for peer in (0..self.nic.hosts() as u32).map(HostId) {
            if dma.load(self.layout.tail(peer, PeerQueue::Messages))? != 0
                || self.peers.contains_key(&peer)
            {
                self.ring(dma, peer)?;
            }
        }
        Ok(())
    }

    pub(crate) fn set_event_head(&mut self, head: u32) -> Result {
        let posted = self.event_tail.wrapping_sub(self.event_head);
        let is_inside = head.wrapping_sub(self.event_head) <= posted;
        ensure(is_inside, Fault::Register, Register::EventHead as u64)?;
        self.event_head = head;
        Ok(())
    }

    /// Steps the engine, and tells the driver what has happened. Says whether anything moved.
    pub(crate) fn step(&mut self, dma: &Dma) -> Result<bool> {
        // SAFETY: as in `Sides::ring_engine`.
        let moved = unsafe { self.nic.step() };
        let (layout, nic) = (&self.layout, &self.nic);
        for (&peer, queues) in &mut self.peers {
            self.has_written |= queues.messages.release(Sides {
                peer,
                dma,
                layout,
                nic,
            })?;
        }
        while self.has_events() && self.has_room() {
            self.post_event(dma)?;
        }
        let has_written = std::mem::take(&mut self.has_written);
        if has_written {
            self.progress = self.progress.wrapping_add(1);
            dma.store(self.layout.progress, self.progress)?;
        }
        Ok(moved || has_written)
    }

    /// Whether the engine has events that the driver has not been given.
    pub(crate) fn has_events(&self) -> bool {
        self.nic.bar().events.waiting() > 0
    }

    /// Sleeps until the engine has work or is woken, for at most `timeout`. Says whether it may have.
    pub(crate) fn sleep(&self, timeout: Duration) -> bool {
        // SAFETY: as in `Sides::ring_engine`.
        unsafe { self.nic.step_or_sleep(timeout) }
    }

    fn has_room(&self) -> bool {
        (self.event_tail.wrapping_sub(self.event_head) as usize) < EVENT_SLOTS
    }

    fn peer<'a>(&'a mut self, dma: &'a Dma, peer: HostId) -> (Sides<'a>, &'a mut Peer) {
        let sides = Sides {
            peer,
            dma,
            layout: &self.layout,
            nic: &self.nic,
        };
        (sides, self.peers.entry(peer).or_default())
    }

    /// Passes on the engine's next event, behind everything that it reports.
    fn post_event(&mut self, dma: &Dma) -> Result {
        let head = self.nic.bar().events.head.read();
        let mut event = self.nic.bar().event_slots[head as usize % EVENT_SLOTS].read();
        match event.header.kind() {
            Kind::Message | Kind::Control => self.write_payload(dma, &mut event)?,
            kind => {
                let (sides, queues) = self.peer(dma, event.header.host());
                match kind {
                    Kind::Sent => queues.sends.finish(sides)?,
                    Kind::Filled => queues.receives.finish(sides)?,
                    _ => (queues.sends.abandon(sides)).and(queues.receives.abandon(sides))?,
                }
            }
        }
        let bytes = event.words().map(u64::to_le_bytes);
        dma.write(self.layout.event(self.event_tail), bytes.as_flattened())?;
        self.event_tail = self.event_tail.wrapping_add(1);
        dma.store(self.layout.event_tail(), self.event_tail)?;
        self.nic.bar().events.head.write(head.wrapping_add(1));
        self.has_written = true;
        Ok(())
    }

    /// Moves a payload that is not inline to its event's receive buffer.
    fn write_payload(&self, dma: &Dma, event: &mut Descriptor) -> Result {
        let header = event.header;
        if header.payload_slots() == 0 {
            return Ok(());
        }
        // Only a soft NIC on another machine sends more.
        ensure(header.length() <= MESSAGE_BYTES, Fault::Link, 0)?;
        let slots = &self.nic.receive_buffers(header.host())[event.body[0] as usize..];
        // SAFETY: the engine leaves an event's buffers alone until its head has passed the event.
        let payload = unsafe { &*Slot::bytes(slots, 0, header.length()) };
        let (address, first_slot) = self.layout.buffer(self.event_tail);
        event.body = [first_slot, 0, 0, 0, 0];
        dma.write(address, payload)
    }
}
