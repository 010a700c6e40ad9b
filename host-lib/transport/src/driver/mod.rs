//! The NIC's driver. It knows the NIC by its registers and queues alone.
//!
//! Small messages are copied into registered buffers, and large ones are read and written in
//! place. Either way a store to the doorbell starts the NIC, which gets itself a channel.

mod region;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hint::cold_path;
use std::io;
use std::path::Path;
use std::slice;
use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{
    Descriptor, Doorbell, EVENT_SLOTS, Header, INLINE_BYTES, Kind, Loss, MAX_HOSTS, MESSAGE_BYTES,
    MESSAGE_SLOTS, PeerRegisters, Queue, SLOT_BYTES, Slot, TRANSFER_SLOTS, Transfer, TransferSlot,
};
use pioneer_soft_nic::{AttachRequest, Nic, Waker, payload_address, read_payload, write_payload};

pub use region::Region;
pub(crate) use region::Source;

/// An empty message queue starts over once it is this many slots in, so that it stays in cache.
const REWIND_AFTER: usize = 96;

/// What the NIC reports.
pub(crate) enum Event<'a> {
    Message {
        from: HostId,
        immediate: [u64; 2],
        payload: &'a [u8],
    },
    /// The oldest send transfer to this peer is done.
    Sent(HostId),
    /// The oldest receive transfer from this peer is done.
    Filled(HostId),
    /// Nothing more goes to or comes from this peer, and its transfers are given back.
    Lost(HostId, Loss),
}

/// A peer's queue has no room.
#[derive(Debug)]
pub(crate) struct QueueFull;

/// Drives one NIC.
pub(crate) struct Driver {
    nic: Nic,
    /// What the NIC is reading, by peer: it has to outlive the transfer.
    sources: RefCell<Vec<VecDeque<Source>>>,
    /// Once this is set the NIC never runs here again, so it touches none of the process's memory.
    halted: Cell<bool>,
}

impl Driver {
    pub(crate) fn open(socket: &Path, request: AttachRequest) -> io::Result<Self> {
        let nic = Nic::attach(socket, request)?;
        Ok(Self {
            sources: RefCell::new((0..nic.hosts()).map(|_| VecDeque::new()).collect()),
            halted: Cell::new(false),
            nic,
        })
    }

    #[inline]
    pub(crate) fn host(&self) -> HostId {
        self.nic.id()
    }

    pub(crate) fn hosts(&self) -> usize {
        self.nic.hosts()
    }

    pub(crate) fn link_bits_per_second(&self) -> u64 {
        u64::from(self.nic.bar().link_rate.read()) * 1_000_000
    }

    /// Sends a message if it is short and its queue is empty, as most are. Says whether it did.
    #[inline(always)]
    pub(crate) fn send_short_message(
        &self,
        to: HostId,
        kind: Kind,
        immediate: [u64; 2],
        payload: &[u8],
    ) -> bool {
        self.nic.expect_doorbell(to);
        let (queue, slots) = (&self.registers(to).messages, &self.nic.queues(to).messages);
        let tail = queue.tail.read();
        let index = tail as usize % MESSAGE_SLOTS;
        if payload.len() > INLINE_BYTES || queue.head.read() != tail || index >= REWIND_AFTER {
            return false;
        }
        slots[index].write_message(Header::new(kind, to, payload.len()), immediate, payload);
        queue.tail.write(tail.wrapping_add(1));
        self.ring_doorbell(to);
        true
    }

    /// Copies a message into the registered buffers. From there it arrives whatever the caller does.
    #[inline(never)]
    pub(crate) fn send_message(
        &self,
        to: HostId,
        kind: Kind,
        immediate: [u64; 2],
        payload: &[u8],
    ) -> Result<(), QueueFull> {
        assert!(payload.len() <= MESSAGE_BYTES);
        let header = Header::new(kind, to, payload.len());
        let needed = 1 + header.payload_slots();
        let queue = &self.registers(to).messages;
        let slots = &self.nic.queues(to).messages;

        let (head, mut tail) = (queue.head.read(), queue.tail.read());
        let mut index = tail as usize % MESSAGE_SLOTS;
        let rewind = index + needed > MESSAGE_SLOTS
            || (head == tail && index >= REWIND_AFTER && index >= needed);
        let skipped = if rewind { MESSAGE_SLOTS - index } else { 0 };
        if tail.wrapping_sub(head) as usize + skipped + needed > MESSAGE_SLOTS {
            self.await_rewind(to, head)?;
            return self.send_message(to, kind, immediate, payload);
        }
        if rewind {
            slots[index].write(&Descriptor::bare(Kind::Rewind, to));
            (index, tail) = (0, tail.wrapping_add(skipped as u32));
        }

        if payload.len() <= INLINE_BYTES {
            slots[index].write_message(header, immediate, payload);
        } else {
            slots[index].write_message(header, immediate, &[]);
            // SAFETY: slots from the tail on are the driver's, as far as was just checked.
            unsafe { write_payload(&slots[index + 1..], payload) };
        }
        queue.tail.write(tail.wrapping_add(needed as u32));
        self.ring_doorbell(to);
        Ok(())
    }

    /// Has the NIC stream the first `length` bytes of `source`, which are not none, to a peer that
    /// has posted a receive transfer of that length.
    pub(crate) fn send_transfer(
        &self,
        to: HostId,
        source: Source,
        length: usize,
    ) -> Result<(), QueueFull> {
        let address = source.bytes()[..length].as_ptr().expose_provenance();
        let queue = &self.registers(to).sends;
        self.post_transfer(queue, &self.nic.queues(to).sends, address, length)?;
        self.sources.borrow_mut()[to.index()].push_back(source);
        self.ring_doorbell(to);
        Ok(())
    }

    /// Has the NIC fill the first `length` bytes of `buffer`, which are not none, from a peer's stream.
    pub(crate) fn receive_transfer(
        &self,
        from: HostId,
        buffer: &Region,
        length: usize,
    ) -> Result<(), QueueFull> {
        assert!(length <= buffer.len());
        let queue = &self.registers(from).receives;
        let slots = &self.nic.queues(from).receives;
        self.post_transfer(queue, slots, buffer.address(), length)
    }

    /// Lets the NIC run. Says whether anything moved.
    #[inline(always)]
    pub(crate) fn step(&self) -> bool {
        // SAFETY: transfers name regions, which stay lent until their completion, and `sources`.
        !self.halted.get() && unsafe { self.nic.step() }
    }

    /// Whether an event waits.
    #[inline(always)]
    pub(crate) fn has_events(&self) -> bool {
        self.nic.bar().events.waiting() != 0
    }

    /// Shows `take` the next event if that is a message: its sender, immediate words and payload.
    /// The event stays unless `take` gives something.
    #[inline(always)]
    pub(crate) fn take_message<T>(
        &self,
        take: impl FnOnce(HostId, [u64; 2], &[u8]) -> Option<T>,
    ) -> Option<T> {
        let (head, slot) = self.next_event()?;
        let header = Header(slot.word(0));
        // SAFETY: the head has not passed the event.
        let payload = unsafe { self.payload(slot, header) }?;
        let taken = take(header.host(), [slot.word(1), slot.word(2)], payload)?;
        self.nic.bar().events.head.write(head.wrapping_add(1));
        Some(taken)
    }

    /// Shows `handle` each event in turn. Says whether there was any.
    #[inline(always)]
    pub(crate) fn take_events(&self, mut handle: impl FnMut(Event<'_>)) -> bool {
        let mut any = false;
        while let Some((head, slot)) = self.next_event() {
            let (header, immediate) = (Header(slot.word(0)), [slot.word(1), slot.word(2)]);
            let from = header.host();
            // SAFETY: the head has not passed the event.
            let event = match unsafe { self.payload(slot, header) } {
                Some(payload) => Some(Event::Message {
                    from,
                    immediate,
                    payload,
                }),
                None => self.other_event(header.kind(), from, immediate[0]),
            };
            if let Some(event) = event {
                handle(event);
            }
            self.nic.bar().events.head.write(head.wrapping_add(1));
            any = true;
        }
        any
    }

    /// Sleeps until the NIC may have something new, for at most `timeout`. Says whether it has.
    pub(crate) fn sleep(&self, timeout: Duration) -> bool {
        if self.halted.get() {
            std::thread::sleep(timeout);
            return false;
        }
        // SAFETY: as in `step`.
        unsafe { self.nic.sleep(timeout) }
    }

    /// Stops the NIC for good.
    pub(crate) fn halt(&self) {
        self.halted.set(true);
    }

    /// Stops the NIC for good if the fabric has ended, and says whether it has.
    pub(crate) fn halt_if_fabric_is_gone(&self) -> bool {
        self.halted
            .set(self.halted.get() || !self.nic.fabric_is_alive());
        self.halted.get()
    }

    /// Whether some other process needs this core more than a waiting rank does.
    #[inline]
    pub(crate) fn should_give_way(&self) -> bool {
        self.nic.is_crowded() || self.nic.awaits_channel()
    }

    pub(crate) fn shares_core_with_waker(&self) -> bool {
        self.nic.shares_core_with_waker()
    }

    pub(crate) fn waker(&self) -> Waker {
        self.nic.waker()
    }

    #[inline]
    fn registers(&self, peer: HostId) -> &PeerRegisters {
        &self.nic.bar().peers[peer.index() % MAX_HOSTS]
    }

    #[inline(always)]
    fn ring_doorbell(&self, peer: HostId) {
        let doorbell = &self.nic.bar().doorbell;
        doorbell.write(Doorbell(doorbell.read()).next(peer).0);
        if !self.halted.get() {
            // SAFETY: as in `step`.
            unsafe { self.nic.answer_doorbell(peer) };
        }
    }

    /// Waits for the NIC to read on from `head`, if only a rewind lies there.
    ///
    /// A rewind takes up the rest of the queue until it is read, which needs a step but no channel.
    #[cold]
    fn await_rewind(&self, to: HostId, head: u32) -> Result<(), QueueFull> {
        let oldest = &self.nic.queues(to).messages[head as usize % MESSAGE_SLOTS];
        if Header(oldest.word(0)).kind() != Kind::Rewind {
            return Err(QueueFull);
        }
        while self.registers(to).messages.head.read() == head {
            if self.halt_if_fabric_is_gone() {
                return Err(QueueFull);
            }
            self.ring_doorbell(to);
            std::thread::yield_now();
        }
        Ok(())
    }

    fn post_transfer(
        &self,
        queue: &Queue,
        slots: &[TransferSlot; TRANSFER_SLOTS],
        address: usize,
        length: usize,
    ) -> Result<(), QueueFull> {
        if queue.waiting() == TRANSFER_SLOTS {
            return Err(QueueFull);
        }
        let registered = self.nic.registered_memory();
        let offset = address.wrapping_sub(payload_address(registered, 0, 0).addr());
        let tail = queue.tail.read();
        slots[tail as usize % TRANSFER_SLOTS].write(Transfer {
            address: match offset < size_of_val(registered) {
                true => Transfer::REGISTERED + offset as u64,
                false => address as u64,
            },
            length: length as u64,
        });
        queue.tail.write(tail.wrapping_add(1));
        Ok(())
    }

    /// The head of the event queue, and the event there.
    #[inline(always)]
    fn next_event(&self) -> Option<(u32, &Slot)> {
        let bar = self.nic.bar();
        let head = bar.events.head.read();
        (head != bar.events.tail.read())
            .then(|| (head, &bar.event_slots[head as usize % EVENT_SLOTS]))
    }

    /// The payload of the event in `slot`, which has this header, if it is a message.
    ///
    /// # Safety
    /// The result is used only until the queue's head passes the event.
    #[inline(always)]
    unsafe fn payload<'a>(&'a self, slot: &'a Slot, header: Header) -> Option<&'a [u8]> {
        if let Some(length) = header.short_length() {
            // SAFETY: the event is the driver's for that long.
            let bytes = unsafe { read_payload(slice::from_ref(slot), SLOT_BYTES) };
            return Some(&bytes[SLOT_BYTES - INLINE_BYTES..][..length]);
        }
        cold_path();
        matches!(header.kind(), Kind::Message | Kind::Control).then(|| {
            let buffers = &self.nic.receive_buffers(header.host())[slot.word(3) as usize..];
            // SAFETY: and so are its buffers.
            unsafe { read_payload(buffers, header.length()) }
        })
    }

    #[inline(never)]
    fn other_event(&self, kind: Kind, peer: HostId, code: u64) -> Option<Event<'static>> {
        let sources = &mut self.sources.borrow_mut()[peer.index()];
        match kind {
            Kind::Sent => sources.pop_front().map(|_| Event::Sent(peer)),
            Kind::Filled => Some(Event::Filled(peer)),
            Kind::Lost => {
                sources.clear();
                Some(Event::Lost(peer, Loss::from_code(code)?))
            }
            _ => None,
        }
    }
}
