//! Reads one peer's socket: messages into the pair's receive buffers, where the driver reads them,
//! and bursts straight into the memory of their transfers.

use std::io::IoSliceMut;
use std::os::fd::BorrowedFd;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{
    Descriptor, EVENT_SLOTS, Header, Kind, Loss, SLOT_BYTES, Slot, TRANSFER_SLOTS, Transfer,
};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvFlags, recv, recvmsg};

use super::record::{BURST_BYTES, Status, TCP_MESSAGE_BYTES, ack_in, asks_for_ack, is_after};
use super::send::{ACKNOWLEDGE_AFTER_SLOTS, Sender};
use crate::engine::Engine;
use crate::shared::tcp::TcpState;

/// The length of a peer's receive buffers. It fits the caches, and holds a few longest messages.
pub(crate) const RECEIVE_BYTES: usize = 8 * TCP_MESSAGE_BYTES;
/// A read that does not know what comes takes this much at least and at most. It starts small after
/// a burst, since what it takes of a burst's payload has to be copied, and grows with messages.
const LEAST_READ: usize = 4 * SLOT_BYTES;
const MOST_READ: usize = 2 * TCP_MESSAGE_BYTES;

/// How a step has left a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// It needs bytes that have not come.
    Drained,
    /// What has come waits for the driver: for room among the events, or for a receive transfer.
    Postponed,
    /// Nothing more can be read from it.
    Ended,
}

/// A burst whose closing status has not come yet.
#[derive(Clone, Copy)]
struct Burst {
    /// Where its next byte lies in the pair's stream, and where it ends.
    position: u64,
    end: u64,
    asks_for_ack: bool,
}

/// The rank's own part of the receiving half, for one peer.
#[derive(Default)]
pub(super) struct Receiver {
    /// The bytes of the receive buffers that are read and not yet taken. `start` is as far into a
    /// slot as the connection is, so records are aligned. It passes `end` while padding is to come.
    start: usize,
    end: usize,
    /// The driver may read the buffers before `start` until the event queue's head gets here.
    held_until: Option<u32>,
    read_size: usize,
    next_message: u32,
    burst: Option<Burst>,
}

#[derive(Clone, Copy)]
struct Step<'a> {
    engine: &'a Engine<'a>,
    peer: HostId,
    tcp: &'a TcpState,
    buffers: &'a [Slot],
}

impl Receiver {
    /// Forgets what the last connection left unfinished. The peer sends it again.
    pub(super) fn restart(&mut self) {
        self.end = self.end.max(self.start).next_multiple_of(SLOT_BYTES);
        (self.start, self.burst) = (self.end, None);
    }

    /// Takes what has come, with one read at most. Also says whether anything moved.
    pub(super) fn step(
        &mut self,
        engine: &Engine<'_>,
        peer: HostId,
        socket: BorrowedFd<'_>,
    ) -> (Outcome, bool) {
        let step = Step {
            engine,
            peer,
            tcp: &engine.outgoing(peer).tcp,
            buffers: engine.tcp_buffers(peer),
        };
        let start = self.start;
        let outcome = self.take_records(&step);
        let moved = self.start != start;
        if outcome != Outcome::Drained {
            return (outcome, moved);
        }
        match self.read(&step, socket) {
            Ok(()) => (self.take_records(&step), true),
            Err(outcome) => (outcome, moved),
        }
    }

    fn read(&mut self, step: &Step<'_>, socket: BorrowedFd<'_>) -> Result<(), Outcome> {
        self.reclaim(step);
        if self.end + 4 * LEAST_READ > RECEIVE_BYTES {
            return Err(Outcome::Postponed);
        } else if !step.engine.may_read(step.peer) {
            return Err(Outcome::Drained);
        }
        let received = step.tcp.received.stream.get();
        let count = match self.burst {
            Some(burst) if burst.position < burst.end && burst.position >= received => {
                self.read_payload(step, socket, burst)
            }
            _ => self.read_records(step, socket),
        };
        match count {
            Ok(bytes @ 1..) => {
                step.engine.book_read(step.peer, bytes);
                Ok(())
            }
            Err(Errno::AGAIN | Errno::INTR) => Err(Outcome::Drained),
            Err(Errno::FAULT) => {
                step.engine.report_bad_buffer();
                Err(Outcome::Ended)
            }
            Ok(0) | Err(_) => Err(Outcome::Ended),
        }
    }

    /// Moves what is left to the front, once the driver is done with what lies before it.
    fn reclaim(&mut self, step: &Step<'_>) {
        let head = step.engine.host.bar.events.head.read();
        self.held_until
            .take_if(|until| !(1..=EVENT_SLOTS as u32).contains(&until.wrapping_sub(head)));
        let shift = self.start.min(self.end) / SLOT_BYTES * SLOT_BYTES;
        if self.held_until.is_none() && shift > 0 && (self.start >= self.end || shift >= MOST_READ)
        {
            // SAFETY: no event names these buffers, so they are the engine's.
            unsafe { &mut *Slot::bytes(step.buffers, 0, self.end) }.copy_within(shift.., 0);
            (self.start, self.end) = (self.start - shift, self.end - shift);
        }
    }

    fn read_records(&mut self, step: &Step<'_>, socket: BorrowedFd<'_>) -> Result<usize, Errno> {
        let size = self.read_size.max(LEAST_READ).min(RECEIVE_BYTES - self.end);
        // SAFETY: the buffers past `end` are the engine's.
        let room = unsafe { &mut *Slot::bytes(step.buffers, self.end, size) };
        let (count, _) = recv(socket, room, RecvFlags::DONTWAIT)?;
        self.end += count;
        if count == size {
            self.read_size = (8 * size).min(MOST_READ);
        }
        Ok(count)
    }

    /// Reads the rest of a burst into its transfer, and a little of what follows into the buffers,
    /// which hold nothing now.
    fn read_payload(
        &mut self,
        step: &Step<'_>,
        socket: BorrowedFd<'_>,
        burst: Burst,
    ) -> Result<usize, Errno> {
        let target = step.target(burst).map_err(|_| Errno::AGAIN)?;
        let (left, base) = (target.len(), self.end.next_multiple_of(SLOT_BYTES));
        let start = self.start;
        let after = |bytes: usize| base + (start + bytes) % SLOT_BYTES;
        let following = Slot::bytes(step.buffers, after(left), 2 * LEAST_READ);
        // SAFETY: the transfer is the NIC's to write, and so are the buffers past `end`. The transfer
        // may be uninitialised, and is only written.
        let places = &mut [target, following].map(|place| IoSliceMut::new(unsafe { &mut *place }));
        let control = &mut RecvAncillaryBuffer::default();
        let count = recvmsg(socket, places, control, RecvFlags::DONTWAIT)?.bytes;
        self.start = after(count.min(left));
        self.end = self.start + count.saturating_sub(left);
        self.advance_burst(count.min(left));
        Ok(count)
    }

    fn advance_burst(&mut self, bytes: usize) {
        if let Some(burst) = &mut self.burst {
            burst.position += bytes as u64;
            if burst.position == burst.end {
                self.start = self.start.next_multiple_of(SLOT_BYTES);
            }
        }
    }

    fn take_records(&mut self, step: &Step<'_>) -> Outcome {
        loop {
            let taken = match self.burst {
                Some(burst) if burst.position < burst.end => self.take_payload(step, burst),
                _ if self.start + SLOT_BYTES > self.end => Err(Outcome::Drained),
                _ => self.take_record(step),
            };
            if let Err(outcome) = taken {
                return outcome;
            }
        }
    }

    /// Takes the part of a burst that has been read into the buffers.
    fn take_payload(&mut self, step: &Step<'_>, burst: Burst) -> Result<(), Outcome> {
        let repeated = step.tcp.received.stream.get().min(burst.end);
        let mut count = self.end - self.start;
        if burst.position < repeated {
            count = count.min((repeated - burst.position) as usize);
        } else {
            let target = step.target(burst)?;
            count = count.min(target.len());
            let source = Slot::bytes(step.buffers, self.start, count);
            // SAFETY: the transfer is the NIC's to write, and is not one of its receive buffers.
            unsafe { (target.cast::<u8>()).copy_from_nonoverlapping(source.cast(), count) };
        }
        if count == 0 {
            return Err(Outcome::Drained);
        }
        self.start += count;
        self.advance_burst(count);
        Ok(())
    }

    fn take_record(&mut self, step: &Step<'_>) -> Result<(), Outcome> {
        let record = step.buffers[self.start / SLOT_BYTES].read();
        let (header, [offset, length]) = (record.header, record.immediate);
        match header.kind() {
            _ if header.host() != step.engine.id => return Err(step.reject(header)),
            Kind::Sent | Kind::Lost => self.take_status(step, Status::decode(&record))?,
            _ if self.burst.is_some() => return Err(step.reject(header)),
            Kind::Message | Kind::Control if header.length() <= TCP_MESSAGE_BYTES => {
                return self.take_message(step, record);
            }
            Kind::Burst
                if length <= BURST_BYTES as u64 && offset <= step.tcp.received.stream.get() =>
            {
                let (position, end) = (offset, offset + length);
                (self.burst, self.read_size) = (
                    Some(Burst {
                        position,
                        end,
                        asks_for_ack: asks_for_ack(header),
                    }),
                    LEAST_READ,
                );
            }
            _ => return Err(step.reject(header)),
        }
        self.start += SLOT_BYTES;
        Ok(())
    }

    fn take_message(&mut self, step: &Step<'_>, mut message: Descriptor) -> Result<(), Outcome> {
        let (Step { engine, tcp, .. }, header) = (step, message.header);
        let (length, received) = (header.length(), tcp.received.messages.read());
        let end = self.start + (1 + header.payload_slots()) * SLOT_BYTES;
        if end > self.end {
            self.read_size = self.read_size.max(end - self.start + LEAST_READ);
            return Err(Outcome::Drained);
        } else if is_after(self.next_message, received) {
            return Err(step.reject(header));
        } else if !engine.can_post() {
            return Err(Outcome::Postponed);
        }
        if self.next_message == received {
            message.header = Header::new(header.kind(), step.peer, length);
            if header.payload_slots() == 0 {
                engine.post(&message);
            } else {
                message.body[0] = (self.start / SLOT_BYTES + 1) as u64;
                self.held_until = Some(engine.post(&message));
            }
            tcp.received.messages.write(received.wrapping_add(1));
            step.count(if header.kind() == Kind::Message {
                length as u64
            } else {
                0
            });
        }
        tcp.slots_unreported.add(1 + header.payload_slots() as u64);
        if asks_for_ack(header) {
            tcp.slots_unreported.add(ACKNOWLEDGE_AFTER_SLOTS);
        }
        step.acknowledge((ack_in(header, tcp.acknowledged.messages.read()), 0));
        (self.next_message, self.start) = (self.next_message.wrapping_add(1), end);
        Ok(())
    }

    fn take_status(&mut self, step: &Step<'_>, status: Status) -> Result<(), Outcome> {
        let (
            Step {
                engine, peer, tcp, ..
            },
            sender,
        ) = (*step, Sender::new(step.engine, step.peer));
        step.acknowledge(status.received);
        if status.is_last {
            sender.give_up();
        }
        // The driver hears of its finished sends before any message that the peer sent after them.
        if !sender.retire() || !engine.can_post() {
            return Err(Outcome::Postponed);
        }
        if status.asks_for_ack || self.burst.is_some_and(|burst| burst.asks_for_ack) {
            tcp.slots_unreported.add(ACKNOWLEDGE_AFTER_SLOTS);
        }
        let end = (self.burst.take()).map_or(0, |burst| burst.end.saturating_sub(status.void));
        if let Some(new @ 1..) = end.checked_sub(tcp.received.stream.get())
            && let Some(transfer) = step.oldest_transfer()
        {
            let (registers, state) = engine.peer(peer);
            tcp.received.stream.set(end);
            state.receive_offset.add(new);
            step.count(new);
            if state.receive_offset.get() == transfer.length {
                state.receive_offset.set(0);
                let receives = &registers.receives;
                receives.head.write(receives.head.read().wrapping_add(1));
                engine.post(&Descriptor::bare(Kind::Filled, peer));
                tcp.stream_filled.set(end);
                tcp.slots_unreported
                    .add(transfer.length / SLOT_BYTES as u64);
            }
        }
        self.next_message = status.next_message;
        if status.is_last {
            engine.shared.lose(engine.id, peer, Loss::Exited);
            return Err(Outcome::Ended);
        }
        Ok(())
    }
}

impl Step<'_> {
    fn oldest_transfer(&self) -> Option<Transfer> {
        let receives = &self.engine.peer(self.peer).0.receives;
        let slots = &self.engine.outgoing(self.peer).queues.receives;
        (receives.waiting() > 0)
            .then(|| slots[receives.head.read() as usize % TRANSFER_SLOTS].read())
    }

    /// Where the rest of `burst` goes. None of that has been received before.
    fn target(&self, burst: Burst) -> Result<*mut [u8], Outcome> {
        let transfer = self.oldest_transfer().ok_or(Outcome::Postponed)?;
        let filled = self.engine.peer(self.peer).1.receive_offset.get();
        let offset = filled + (burst.position - self.tcp.received.stream.get());
        let left = burst.end - burst.position;
        if offset + left > transfer.length {
            return Err(self.reject(Header::new(Kind::Burst, self.engine.id, 0)));
        }
        let start = self.engine.locate(transfer).ok_or(Outcome::Postponed)?;
        let start = start.wrapping_add(offset as usize);
        Ok(std::ptr::slice_from_raw_parts_mut(start, left as usize))
    }

    /// Notes what the peer has received. An earlier connection may have said more.
    fn acknowledge(&self, (messages, stream): (u32, u64)) {
        let known = &self.tcp.acknowledged;
        if is_after(messages, known.messages.read()) {
            known.messages.write(messages);
        }
        let stream = stream.min(self.tcp.furthest.stream.get());
        known.stream.set(stream.max(known.stream.get()));
    }

    fn count(&self, payload_bytes: u64) {
        let (_, state) = self.engine.peer(self.peer);
        state.frames_received.add(1);
        state.bytes_received.add(payload_bytes);
    }

    fn reject(&self, header: Header) -> Outcome {
        (self.engine).reject(self.peer, self.engine.peer(self.peer).1, header);
        Outcome::Ended
    }
}
