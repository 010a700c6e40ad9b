//! The NIC's driver. It knows the NIC only as a [`Device`](crate::device::Device).
//!
//! Small messages are copied into registered buffers, and large ones are read and written in
//! place. Either way the doorbell starts the NIC, which opens a channel if it needs one.

mod region;
#[cfg(test)]
mod tests;
mod transfer;

use std::cell::{Cell, OnceCell, RefCell};
use std::hint::cold_path;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{
    Bar, Descriptor, Doorbell, EVENT_SLOTS, Header, INLINE_BYTES, Kind, Loss, MAX_HOSTS,
    MESSAGE_BYTES, MESSAGE_SLOTS, PeerQueues, PeerRegisters, SLOT_BYTES, Slot,
};

use crate::Failure;
use crate::device::boxed::DeviceBox;
pub use region::Region;
pub(crate) use region::Source;
use transfer::Mappings;
pub(crate) use transfer::TransferError;

/// An empty message queue starts over once it is this many slots in, so that it stays in cache.
const REWIND_AFTER: usize = 96;
/// The same for a queue that never empties, because messages stay in it for a round trip.
const BUSY_REWIND_AFTER: usize = 2048;
/// How long a send waits for the NIC to read a rewind, before it calls the queue full.
const REWIND_TIMEOUT: Duration = Duration::from_secs(1);
const REWIND_RETRY: Duration = Duration::from_micros(20);

/// What the NIC reports.
pub(crate) enum NicEvent<'a> {
    Message {
        from: HostId,
        immediate: [u64; 2],
        payload: &'a [u8],
    },
    /// The oldest send transfer to this peer is done.
    Sent(HostId),
    /// The oldest receive transfer from this peer is done. One that had no buffer gives its bytes.
    Filled(HostId, Vec<u8>),
    /// Nothing more goes to or comes from this peer, and its transfers are given back.
    Lost(HostId, Loss),
}

/// A peer's queue has no room.
#[derive(Debug)]
pub(crate) struct QueueFull;

/// Drives one NIC.
pub(crate) struct Driver {
    /// Dropped first, so that the NIC has stopped before the bytes of its transfers are freed.
    device: DeviceBox,
    /// The device's, and handed out only with the driver's lifetime. Keeping this and each peer's
    /// `queues` here spares every access a call to the device.
    bar: &'static Bar,
    peers: Box<[Peer]>,
    /// Where a queue's messages must end. A short queue keeps its last slot for a rewind.
    message_limit: usize,
    /// How many transfers the NIC has not given back.
    transfers: Cell<usize>,
}

#[derive(Default)]
struct Peer {
    queues: OnceCell<&'static PeerQueues>,
    mappings: RefCell<Mappings>,
    /// The message queue's head, if a wait for a rewind has timed out there.
    stuck_at: Cell<Option<u32>>,
}

impl Driver {
    pub(crate) fn new(device: DeviceBox) -> Self {
        Self {
            // SAFETY: a device keeps its registers in place, and the driver keeps the device.
            bar: unsafe { &*ptr::from_ref(device.bar()) },
            peers: (0..device.hosts()).map(|_| Peer::default()).collect(),
            message_limit: match device.message_slots() {
                MESSAGE_SLOTS => MESSAGE_SLOTS,
                fewer => fewer - 1,
            },
            transfers: Cell::new(0),
            device,
        }
    }

    pub(crate) fn host(&self) -> HostId {
        self.device.host()
    }

    pub(crate) fn hosts(&self) -> usize {
        self.peers.len()
    }

    pub(crate) fn link_bits_per_second(&self) -> u64 {
        u64::from(self.bar.link_rate.read()) * 1_000_000
    }

    /// As [`Device::long_messages`](crate::device::Device::long_messages).
    pub(crate) fn long_messages(&self, peer: HostId) -> Option<usize> {
        self.device.long_messages(peer)
    }

    /// As [`Device::unasked_transfers`](crate::device::Device::unasked_transfers).
    pub(crate) fn unasked_transfers(&self, peer: HostId) -> Option<usize> {
        self.device.unasked_transfers(peer)
    }

    /// The fast path of [`Driver::send_message`], for an inline payload that the NIC takes at once.
    /// Otherwise it changes nothing and gives false.
    #[inline(always)]
    pub(crate) fn send_short_message(
        &self,
        to: HostId,
        kind: Kind,
        immediate: [u64; 2],
        payload: &[u8],
    ) -> bool {
        if payload.len() > INLINE_BYTES {
            return false;
        }
        let mut message = descriptor(to, kind, immediate, payload);
        message.set_inline(payload);
        self.device.send_unqueued(to, message, &[])
    }

    /// As [`Driver::send_short_message`], for a payload that is not inline.
    #[inline(always)]
    pub(crate) fn send_long_message(
        &self,
        to: HostId,
        kind: Kind,
        immediate: [u64; 2],
        payload: &[u8],
    ) -> bool {
        let message = descriptor(to, kind, immediate, payload);
        (INLINE_BYTES + 1..=MESSAGE_BYTES).contains(&payload.len())
            && self.device.send_unqueued(to, message, payload)
    }

    /// Gives the NIC a copy of a message, which from then on arrives whatever the caller does.
    ///
    /// Fails if the peer's queue has no room for it. Panics if it exceeds [`MESSAGE_BYTES`] and
    /// [`Driver::long_messages`].
    #[inline(never)]
    pub(crate) fn send_message(
        &self,
        to: HostId,
        kind: Kind,
        immediate: [u64; 2],
        payload: &[u8],
    ) -> Result<(), QueueFull> {
        if !self.send_short_message(to, kind, immediate, payload)
            && !self.send_long_message(to, kind, immediate, payload)
        {
            self.queue_message(to, kind, immediate, payload)?;
            self.ring_doorbell(to);
        }
        Ok(())
    }

    /// As [`Driver::send_message`], but the NIC hears of it only with what is next sent to `to`.
    #[inline]
    pub(crate) fn queue_message(
        &self,
        to: HostId,
        kind: Kind,
        immediate: [u64; 2],
        payload: &[u8],
    ) -> Result<(), QueueFull> {
        assert!(payload.len() <= MESSAGE_BYTES || Some(payload.len()) <= self.long_messages(to));
        let header = Header::new(kind, to, payload.len());
        let needed = 1 + header.payload_slots();
        let queue = &self.registers(to).messages;
        let slots = &self.queues(to).messages;

        let (head, mut tail) = (queue.head.read(), queue.tail.read());
        let mut index = tail as usize % MESSAGE_SLOTS;
        let rewind = index + needed > self.message_limit
            || (head == tail && index >= REWIND_AFTER && index >= needed)
            || (index >= BUSY_REWIND_AFTER && self.is_only_unacknowledged(to, head, tail));
        let skipped = if rewind { MESSAGE_SLOTS - index } else { 0 };
        if tail.wrapping_sub(head) as usize + skipped + needed > MESSAGE_SLOTS {
            self.await_rewind(to, head)?;
            return self.queue_message(to, kind, immediate, payload);
        }
        if rewind {
            slots[index].write(&Descriptor::bare(Kind::Rewind, to));
            (index, tail) = (0, tail.wrapping_add(skipped as u32));
        }

        if payload.len() <= INLINE_BYTES {
            slots[index].write_message(header, immediate, payload);
        } else {
            slots[index].write_message(header, immediate, &[]);
            let target = Slot::bytes(&slots[index + 1..], 0, payload.len()).cast();
            // SAFETY: slots from the tail on are the driver's, as far as was just checked.
            unsafe { ptr::copy_nonoverlapping(payload.as_ptr(), target, payload.len()) };
        }
        queue.tail.write(tail.wrapping_add(needed as u32));
        Ok(())
    }

    /// Lets the NIC run. Says whether anything moved.
    #[inline(always)]
    pub(crate) fn poll(&self) -> bool {
        // SAFETY: a transfer is mapped before it is queued, and until the NIC gives it back.
        unsafe { self.device.poll() }
    }

    /// Whether an event waits.
    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.bar.events.waiting() != 0
    }

    /// Calls `take` with the sender, immediate words and payload of the next event, if that is a
    /// message. The event stays in the queue if `take` gives `None`.
    #[inline]
    pub(crate) fn take_message<T>(
        &self,
        take: impl FnOnce(HostId, [u64; 2], &[u8]) -> Option<T>,
    ) -> Option<T> {
        let (head, slot) = self.next_event()?;
        let header = Header(slot.word(0));
        // SAFETY: the head has not passed the event.
        let payload = unsafe { self.payload(slot, header) }?;
        let taken = take(header.host(), [slot.word(1), slot.word(2)], payload)?;
        self.bar.events.head.write(head.wrapping_add(1));
        Some(taken)
    }

    /// Calls `handle` with each event in turn. Says whether there was any.
    #[inline]
    pub(crate) fn take_events(&self, mut handle: impl FnMut(NicEvent<'_>)) -> bool {
        let mut any = false;
        while let Some((head, slot)) = self.next_event() {
            let (header, immediate) = (Header(slot.word(0)), [slot.word(1), slot.word(2)]);
            let from = header.host();
            // SAFETY: the head has not passed the event.
            let event = match unsafe { self.payload(slot, header) } {
                Some(payload) => Some(NicEvent::Message {
                    from,
                    immediate,
                    payload,
                }),
                None => self.end_transfers(header.kind(), from, immediate[0]),
            };
            if let Some(event) = event {
                handle(event);
            }
            self.bar.events.head.write(head.wrapping_add(1));
            any = true;
        }
        any
    }

    /// Sleeps until the NIC may have something new, for at most `timeout`. Says whether it may.
    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        // SAFETY: as in `poll`.
        unsafe { self.device.wait(timeout) }
    }

    /// Whether the NIC and its fabric are still there. This may be a system call.
    pub(crate) fn is_present(&self) -> bool {
        self.device.is_present()
    }

    /// As [`Device::is_flushed`](crate::device::Device::is_flushed).
    pub(crate) fn is_flushed(&self) -> bool {
        self.device.is_flushed()
    }

    /// As [`Device::failure`](crate::device::Device::failure).
    pub(crate) fn failure(&self) -> Option<Failure> {
        self.device.failure()
    }

    /// Whether some other process needs this core more than a waiting rank does.
    #[inline]
    pub(crate) fn should_yield(&self) -> bool {
        self.device.should_yield()
    }

    pub(crate) fn ranks_per_core(&self) -> u32 {
        self.device.ranks_per_core()
    }

    pub(crate) fn shares_core_with_waker(&self) -> bool {
        self.device.shares_core_with_waker()
    }

    pub(crate) fn waker(&self) -> Waker {
        self.device.waker()
    }

    #[inline]
    fn registers(&self, peer: HostId) -> &PeerRegisters {
        &self.bar.peers[peer.index() % MAX_HOSTS]
    }

    #[inline]
    fn queues(&self, peer: HostId) -> &PeerQueues {
        // SAFETY: a device keeps its queues in place, and the driver keeps the device.
        let from_device = || unsafe { &*ptr::from_ref(self.device.queues(peer)) };
        self.peers[peer.index()].queues.get_or_init(from_device)
    }

    fn ring_doorbell(&self, peer: HostId) {
        let doorbell = &self.bar.doorbell;
        doorbell.write(Doorbell(doorbell.read()).next(peer).0);
        // SAFETY: as in `poll`.
        unsafe { self.device.ring_doorbell(peer) };
    }

    /// Whether the queue of a distant peer holds little, beside the free slots before it.
    #[cold]
    fn is_only_unacknowledged(&self, to: HostId, head: u32, tail: u32) -> bool {
        let (before, held) = (
            head as usize % MESSAGE_SLOTS,
            tail.wrapping_sub(head) as usize,
        );
        before >= BUSY_REWIND_AFTER.max(2 * held)
            && before + held < MESSAGE_SLOTS
            && self.long_messages(to).is_some()
    }

    /// Waits for the NIC to read on from `head`, if a rewind lies there.
    ///
    /// A rewind takes up the rest of the queue until it is read, so a queue that holds little may
    /// seem full. Reading it needs a step but neither credit nor a channel, so the wait is short
    /// unless whoever steps the NIC is stopped. Then it times out, once for each rewind.
    #[cold]
    fn await_rewind(&self, to: HostId, head: u32) -> Result<(), QueueFull> {
        let oldest = &self.queues(to).messages[head as usize % MESSAGE_SLOTS];
        let stuck_at = &self.peers[to.index()].stuck_at;
        if Header(oldest.word(0)).kind() != Kind::Rewind || stuck_at.get() == Some(head) {
            return Err(QueueFull);
        }
        let deadline = Instant::now() + REWIND_TIMEOUT;
        while Instant::now() < deadline {
            self.ring_doorbell(to);
            if self.registers(to).messages.head.read() != head {
                return Ok(());
            }
            // Not `wait`, which would use up a wake-up that is meant for the caller.
            thread::sleep(REWIND_RETRY);
        }
        stuck_at.set(Some(head));
        Err(QueueFull)
    }

    /// The head of the event queue, and the event there.
    #[inline]
    fn next_event(&self) -> Option<(u32, &Slot)> {
        let bar = self.bar;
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
            // SAFETY: the NIC leaves an event's slot alone until the head has passed it.
            let bytes = unsafe { &*Slot::bytes(slice::from_ref(slot), 0, SLOT_BYTES) };
            return Some(&bytes[SLOT_BYTES - INLINE_BYTES..][..length]);
        }
        cold_path();
        matches!(header.kind(), Kind::Message | Kind::Control).then(|| {
            let buffers = &self.device.receive_buffers(header.host())[slot.word(3) as usize..];
            // SAFETY: the NIC leaves an event's buffers alone until the head has passed it.
            unsafe { &*Slot::bytes(buffers, 0, header.length()) }
        })
    }
}

/// The descriptor of a message, with nothing in its body.
#[inline(always)]
fn descriptor(to: HostId, kind: Kind, immediate: [u64; 2], payload: &[u8]) -> Descriptor {
    Descriptor {
        header: Header::new(kind, to, payload.len()),
        immediate,
        body: [0; _],
    }
}
