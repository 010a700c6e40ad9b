//! Writes one peer's queues to its socket, and frees them as the peer acknowledges.
//!
//! Messages and transfers stay in their queues until then, so a new connection starts from the
//! queues' heads and a dropped one loses nothing.

use std::io::IoSlice;
use std::os::fd::BorrowedFd;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{
    Descriptor, Header, Kind, MESSAGE_SLOTS, PeerQueues, PeerRegisters, SLOT_BYTES, Slot,
    TRANSFER_SLOTS, Transfer,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};

use super::record::{BURST_BYTES, Status, TCP_MESSAGE_BYTES, burst_head, is_after, with_ack};
use super::retained::{Retained, is_retained};
use crate::engine::Engine;
use crate::shared::layout::PeerState;
use crate::shared::tcp::TcpState;

/// A step writes no more batches than this to one peer, so that it delays the others little.
const BATCHES_PER_STEP: usize = 8;
/// Acknowledgements ride on messages. One goes by itself once it frees this much at the peer.
pub(super) const ACKNOWLEDGE_AFTER_SLOTS: u64 = MESSAGE_SLOTS as u64 / 4;

/// A batch has about this many slots of messages at most.
const BATCH_SLOTS: usize = 4096;
/// With more transfers than this queued the sender is streaming, and acknowledgements come sooner
/// than copies could be made.
const MOST_RETAINED_AT_ONCE: usize = 2;

// SAFETY: zeros are a slot. Unlike constant bytes, these take no room in the library's file.
static ZEROS: [Slot; BURST_BYTES / SLOT_BYTES] = unsafe { std::mem::zeroed() };

/// The sending half of an engine, for one peer on another machine.
#[derive(Clone, Copy)]
pub(super) struct Sender<'a> {
    engine: &'a Engine<'a>,
    peer: HostId,
    registers: &'a PeerRegisters,
    state: &'a PeerState,
    queues: &'a PeerQueues,
    tcp: &'a TcpState,
    retained: Retained<'a>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(engine: &'a Engine<'a>, peer: HostId) -> Self {
        let ((registers, state), pair) = (engine.peer(peer), engine.outgoing(peer));
        Self {
            engine,
            peer,
            registers,
            state,
            queues: &pair.queues,
            tcp: &pair.tcp,
            retained: Retained {
                engine,
                peer,
                list: &pair.tcp.retained,
            },
        }
    }

    /// Writes a bounded amount, and says whether anything went. `socket` is the pair's newest
    /// connection with its generation, if this process has it.
    pub(super) fn transmit(self, socket: Option<(u32, BorrowedFd<'_>)>) -> bool {
        self.retire();
        let Some((generation, socket)) = socket else {
            // The token also tells the two machines to connect.
            if self.has_data() {
                self.engine.has_channel_to_machine(self.peer, || true);
            }
            return false;
        };
        if self.tcp.sending_on.read() != generation {
            self.restart(generation);
        }
        let mut moved = false;
        for _ in 0..BATCHES_PER_STEP {
            if !self.tcp.batch.length.is_set() && !self.start_batch(socket) {
                break;
            }
            moved |= self.write(socket);
            if self.tcp.batch.length.is_set() {
                break;
            }
        }
        moved
    }

    /// Whether anything is still to be written, or to be reported to the driver.
    pub(super) fn has_work(self) -> bool {
        let tcp = self.tcp;
        tcp.batch.length.is_set()
            || tcp.sending_on.read() != tcp.generation.read()
            || self.has_data()
            || self.owes_status()
            || self.acknowledged_transfer().is_some()
            || self.retainable_transfer().is_some()
    }

    pub(super) fn unsent_slots(self) -> usize {
        (self.registers.messages.tail.read()).wrapping_sub(self.tcp.cursor.read()) as usize
    }

    /// Whether all that it lacks is room in the socket.
    pub(super) fn waits_for_room(self) -> bool {
        self.tcp.is_blocked.is_set() && !self.state.token_pending.is_set()
    }

    fn has_data(self) -> bool {
        self.unsent_slots() > 0 || self.next_burst().is_some()
    }

    pub(super) fn owes_status(self) -> bool {
        let tcp = self.tcp;
        tcp.slots_unreported.get() >= ACKNOWLEDGE_AFTER_SLOTS
            || tcp.is_new.is_set()
            || tcp.needs_ack.is_set()
            || self.owes_exit()
    }

    fn owes_exit(self) -> bool {
        let tcp = self.tcp;
        self.engine.host.inbox.0.has_exited.read() != 0
            && tcp.exit_sent_on.read() != tcp.generation.read()
            && !self.has_data()
    }

    /// Goes back to the oldest that is unacknowledged. The peer drops what it already has.
    fn restart(self, generation: u32) {
        let (tcp, (number, position)) = (self.tcp, self.oldest_message());
        tcp.batch.length.set(0);
        tcp.cursor.write(position);
        tcp.sent.set((number, tcp.acknowledged.stream.get()));
        tcp.is_new.set(1);
        tcp.needed_ack_at.set(0);
        tcp.is_blocked.set(0);
        tcp.sending_on.write(generation);
    }

    fn oldest_message(self) -> (u32, u32) {
        let word = self.tcp.oldest_message.get();
        ((word >> 32) as u32, word as u32)
    }

    fn header_at(self, position: u32) -> Header {
        Header(self.queues.messages[position as usize % MESSAGE_SLOTS].word(0))
    }

    /// The position in the message queue that follows the entry at `position`.
    fn after(self, position: u32) -> u32 {
        let header = self.header_at(position);
        position.wrapping_add(match header.kind() {
            Kind::Rewind => (MESSAGE_SLOTS - position as usize % MESSAGE_SLOTS) as u32,
            _ => 1 + header.payload_slots() as u32,
        })
    }

    /// Frees what is acknowledged. A message must also have been written on this connection, since
    /// a batch may still need it. Says whether the driver now has every event that this calls for.
    pub(super) fn retire(self) -> bool {
        let (tcp, queue) = (self.tcp, &self.registers.messages);
        let (mut number, mut head) = self.oldest_message();
        let (acknowledged, sent) = (tcp.acknowledged.messages.read(), tcp.sent.messages.read());
        while head != queue.tail.read() {
            let next = self.after(head);
            if self.header_at(head).kind() == Kind::Rewind {
                if tcp.cursor.read() == head {
                    tcp.cursor.write(next);
                }
            } else if is_after(acknowledged, number) && is_after(sent, number) {
                number = number.wrapping_add(1);
            } else {
                break;
            }
            head = next;
        }
        (tcp.oldest_message).set(u64::from(number) << 32 | u64::from(head));
        queue.head.write(head);

        self.skip_acknowledged_bursts();
        (self.retained).free_up_to(tcp.acknowledged.stream.get().min(tcp.sent.stream.get()));
        while let Some(transfer) = self.acknowledged_transfer() {
            if !self.engine.can_post() {
                return false;
            }
            self.give_back(transfer);
        }
        true
    }

    fn give_back(self, oldest: Transfer) {
        let sends = &self.registers.sends;
        self.tcp.oldest_transfer.add(oldest.length);
        sends.head.write(sends.head.read().wrapping_add(1));
        self.engine.post(&Descriptor::bare(Kind::Sent, self.peer));
    }

    fn retainable_transfer(self) -> Option<Transfer> {
        let (tcp, oldest) = (self.tcp, self.transfers().next()?);
        let is_written = tcp.oldest_transfer.get() + oldest.length <= tcp.sent.stream.get();
        (is_written && is_retained(oldest.length)).then_some(oldest)
    }

    /// With nothing left to write, completes the oldest send by keeping a copy. Says whether
    /// anything came of it.
    pub(super) fn retain(self) -> bool {
        let Some(oldest) = self
            .retainable_transfer()
            .filter(|_| self.engine.can_post())
        else {
            return false;
        };
        let Some(start) = self.engine.locate(oldest) else {
            return false;
        };
        // SAFETY: the transfer is still queued, and within reach.
        let bytes = unsafe { std::slice::from_raw_parts(start, oldest.length as usize) };
        let (tcp, start) = (self.tcp, self.tcp.oldest_transfer.get());
        if tcp.batch.length.is_set() {
            return false;
        } else if self.registers.sends.waiting() <= MOST_RETAINED_AT_ONCE
            && self.retained.keep(start, bytes)
        {
            self.give_back(oldest);
            return true;
        }
        // The peer may see too little to acknowledge unasked.
        let is_new = tcp.needed_ack_at.get() <= start;
        if is_new {
            tcp.needed_ack_at.set(tcp.sent.stream.get());
        }
        tcp.needs_ack.add(is_new.into());
        is_new
    }

    /// After a new connection the peer may have more of the stream than has been written again.
    fn skip_acknowledged_bursts(self) {
        let (tcp, acknowledged) = (self.tcp, self.tcp.acknowledged.stream.get());
        if acknowledged <= tcp.sent.stream.get() {
            return;
        }
        if let length @ 1.. = tcp.batch.burst.read().length
            && tcp.batch.length.is_set()
        {
            if acknowledged < self.burst_offset() + length {
                return;
            }
            self.void_rest_of_burst();
        }
        tcp.sent.stream.set(acknowledged);
    }

    fn burst_offset(self) -> u64 {
        self.tcp.batch.burst_head.word(1)
    }

    /// How much of the payload of the batch's burst is still to be written from its transfer.
    fn payload_left(self) -> u64 {
        let (batch, length) = (&self.tcp.batch, self.tcp.batch.burst.read().length);
        let tail = length.next_multiple_of(SLOT_BYTES as u64) - length + SLOT_BYTES as u64;
        let left = (batch.length.get() - tail).saturating_sub(batch.written.get());
        if batch.void.is_set() {
            0
        } else {
            left.min(length)
        }
    }

    /// Has zeros take the place of the rest of the burst, which then needs its transfer no more.
    fn void_rest_of_burst(self) {
        if let void @ 1.. = self.payload_left() {
            let tail = &self.tcp.batch.burst_tail[1];
            tail.write(
                &Status {
                    void,
                    ..Status::decode(&tail.read())
                }
                .encode(self.peer),
            );
            self.tcp.batch.void.set(void);
        }
    }

    fn transfers(self) -> impl Iterator<Item = Transfer> {
        let (sends, slots) = (&self.registers.sends, &self.queues.sends);
        let head = sends.head.read() as usize;
        (0..sends.waiting()).map(move |later| slots[(head + later) % TRANSFER_SLOTS].read())
    }

    fn acknowledged_transfer(self) -> Option<Transfer> {
        let (tcp, oldest) = (self.tcp, self.transfers().next()?);
        let done = tcp.acknowledged.stream.get().min(tcp.sent.stream.get());
        (tcp.oldest_transfer.get() + oldest.length <= done).then_some(oldest)
    }

    /// The next part of the stream, and whether its send waits for that part's acknowledgement.
    fn next_burst(self) -> Option<(Transfer, bool)> {
        let position = self.tcp.sent.stream.get();
        let bounded = |rest: Transfer| Transfer {
            length: rest.length.min(BURST_BYTES as u64),
            ..rest
        };
        let Some(mut offset) = position.checked_sub(self.tcp.oldest_transfer.get()) else {
            return Some((bounded(self.retained.rest_from(position)?), false));
        };
        for Transfer { address, length } in self.transfers() {
            if offset < length {
                let rest = Transfer {
                    address: address + offset,
                    length: length - offset,
                };
                return Some((bounded(rest), bounded(rest) == rest && !is_retained(length)));
            }
            offset -= length;
        }
        None
    }

    fn locate(self, burst: Transfer) -> Option<*mut u8> {
        self.retained
            .locate(burst)
            .or_else(|| self.engine.locate(burst))
    }

    /// Says whether there is anything to write. A status alone needs no channel.
    fn start_batch(self, socket: BorrowedFd<'_>) -> bool {
        let (tcp, batch) = (self.tcp, &self.tcp.batch);
        // The transfer is looked for first, since the message that announces it must not follow it.
        let burst = (self.next_burst()).filter(|&(burst, _)| self.locate(burst).is_some());
        let may_send = (self.unsent_slots() > 0 || burst.is_some()) && self.has_channel(socket);
        if !may_send && !self.owes_status() {
            return false;
        }
        let mut status = Status {
            received: tcp.received.get(),
            next_message: tcp.sent.messages.read(),
            void: 0,
            is_last: self.owes_exit(),
            asks_for_ack: tcp.needs_ack.is_set(),
        };
        // The peer must hear that a transfer is done before it hears what has followed from that.
        let has_status = self.owes_status() || tcp.stream_filled.get() > tcp.stream_reported.get();
        if has_status {
            batch.status.write(&status.encode(self.peer));
        }
        let (slots, messages) = match may_send {
            true => self.stamp_messages(status.received.0),
            false => (0, 0),
        };
        let mut length = (usize::from(has_status) + slots) * SLOT_BYTES;
        let burst = burst.filter(|_| may_send && slots == self.unsent_slots());
        if let Some((Transfer { length: bytes, .. }, asks_for_ack)) = burst {
            let head = burst_head(self.peer, tcp.sent.stream.get(), bytes, asks_for_ack);
            status.next_message = status.next_message.wrapping_add(messages);
            batch.burst_head.write(&head);
            batch.burst_tail[1].write(&status.encode(self.peer));
            length += (bytes as usize).next_multiple_of(SLOT_BYTES) + 2 * SLOT_BYTES;
        }
        batch.burst.write(burst.map_or(
            Transfer {
                address: 0,
                length: 0,
            },
            |(burst, _)| burst,
        ));
        batch.has_status.set(has_status.into());
        batch.slots.set(slots as u64);
        batch.messages.set(messages.into());
        for field in [
            &batch.void,
            &batch.written,
            &batch.stalled_at,
            &tcp.is_new,
            &tcp.needs_ack,
            &tcp.slots_unreported,
        ] {
            field.set(0);
        }
        batch.length.set(length as u64);
        tcp.stream_reported.set(status.received.1);
        if status.is_last {
            tcp.exit_sent_on.write(tcp.sending_on.read());
        }
        length > 0
    }

    /// Puts `received` in the next messages that lie side by side. Gives their slots and their number.
    fn stamp_messages(self, received: u32) -> (usize, u32) {
        let (cursor, tail) = (&self.tcp.cursor, self.registers.messages.tail.read());
        if cursor.read() != tail && self.header_at(cursor.read()).kind() == Kind::Rewind {
            cursor.write(self.after(cursor.read()));
        }
        let (first, waiting) = (cursor.read() as usize % MESSAGE_SLOTS, self.unsent_slots());
        let most = (waiting.min(BATCH_SLOTS)).min(MESSAGE_SLOTS - first);
        let room = MESSAGE_SLOTS - self.registers.messages.waiting();
        let is_nearly_full = room * SLOT_BYTES <= TCP_MESSAGE_BYTES;
        let (mut slots, mut messages) = (0, 0);
        while slots < most {
            let slot = &self.queues.messages[first + slots];
            let header = Header(slot.word(0));
            if header.kind() == Kind::Rewind {
                break;
            }
            slot.write_header(with_ack(header, received, is_nearly_full));
            slots += 1 + header.payload_slots();
            messages += 1;
        }
        self.tcp.batch.first_slot.set(first as u64);
        (slots, messages)
    }

    /// Whether the gate is open. If not, it asks for a channel, unless that could carry nothing.
    fn has_channel(self, socket: BorrowedFd<'_>) -> bool {
        let has_credit = || !self.tcp.is_blocked.is_set() || is_writable(socket);
        self.engine.has_channel_to_machine(self.peer, has_credit)
    }

    /// Offers the socket the rest of the batch, and says whether it took any.
    fn write(self, socket: BorrowedFd<'_>) -> bool {
        let batch = &self.tcp.batch;
        let has_data = batch.slots.is_set() || batch.burst.read().length > 0;
        let left = batch.length.get() - batch.written.get();
        if has_data && !(self.has_channel(socket) && self.engine.may_write(self.peer, left)) {
            return false;
        }
        let (mut slices, mut count) = ([IoSlice::new(&[]); 6], 0);
        let mut skip = batch.written.get() as usize;
        for part in self.parts(socket) {
            match part {
                Ok(bytes) if skip < bytes.len() => {
                    slices[count] = IoSlice::new(&bytes[std::mem::take(&mut skip)..]);
                    count += 1;
                }
                Ok(bytes) => skip -= bytes.len(),
                Err(length) if skip < length => break,
                Err(length) => skip -= length,
            }
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let outcome = match &slices[..count] {
            [] => return false,
            [only] => send(socket, only, flags),
            all => sendmsg(socket, all, &mut SendAncillaryBuffer::default(), flags),
        };
        // A connection that has failed is replaced by the fabric, which watches it.
        let written = outcome.unwrap_or(0);
        if outcome == Err(Errno::FAULT) {
            self.engine.report_bad_buffer();
        }
        batch.written.add(written as u64);
        let is_done = batch.written.get() == batch.length.get();
        let may_drain = matches!(outcome, Ok(_) | Err(Errno::AGAIN));
        self.tcp.is_blocked.set((!is_done && may_drain).into());
        if written > 0 && has_data {
            self.engine.report_use(self.peer);
            self.engine.spend(self.peer, written);
        }
        if is_done {
            self.finish_batch();
        }
        written > 0
    }

    /// The batch's bytes in order. A payload that this process cannot reach is only a length.
    fn parts(self, socket: BorrowedFd<'_>) -> [Result<&'a [u8], usize>; 6] {
        let (batch, burst) = (&self.tcp.batch, self.tcp.batch.burst.read());
        let bytes = |slots: &'a [Slot], offset: usize, length: usize| {
            // SAFETY: the slots are the engine's, and it does not write them while it sends them.
            Ok(unsafe { &*Slot::bytes(slots, offset, length) })
        };
        let status = SLOT_BYTES * batch.has_status.get() as usize;
        let messages = [&batch.first_slot, &batch.slots].map(|n| SLOT_BYTES * n.get() as usize);
        let status = bytes(std::slice::from_ref(&batch.status), 0, status);
        let messages = bytes(&self.queues.messages, messages[0], messages[1]);
        let length = burst.length as usize;
        if length == 0 {
            return [status, messages, Ok(&[]), Ok(&[]), Ok(&[]), Ok(&[])];
        }
        let tail = length.next_multiple_of(SLOT_BYTES) - length + SLOT_BYTES;
        let start = self.locate(burst).filter(|_| self.payload_left() > 0);
        if start.is_none() && self.payload_left() > 0 && self.is_abandoned(socket) {
            self.void_rest_of_burst();
        }
        let void = batch.void.get() as usize;
        // SAFETY: the range lies inside a transfer that is still queued, and within reach.
        let payload = start.map(|start| unsafe { std::slice::from_raw_parts(start, length) });
        [
            status,
            messages,
            bytes(std::slice::from_ref(&batch.burst_head), 0, SLOT_BYTES),
            payload.ok_or(length - void),
            bytes(&ZEROS, 0, void),
            bytes(&batch.burst_tail, 2 * SLOT_BYTES - tail, tail),
        ]
    }

    /// Only the rank can finish a burst from its own memory. Says whether it has exited, or has gone
    /// away while a completed send or an acknowledgement waits behind the burst: twice now it has not used the socket's room.
    fn is_abandoned(self, socket: BorrowedFd<'_>) -> bool {
        let (batch, mark) = (&self.tcp.batch, self.tcp.batch.written.get() + 1);
        if self.engine.host.inbox.0.has_exited.read() != 0 {
            return true;
        } else if !(self.holds_up_a_message() || self.owes_status()) || !is_writable(socket) {
            return false;
        }
        let has_stalled = batch.stalled_at.get() == mark;
        batch.stalled_at.set(mark);
        has_stalled
    }

    fn holds_up_a_message(self) -> bool {
        let first = (self.tcp.cursor.read()).wrapping_add(self.tcp.batch.slots.get() as u32);
        let tail = self.registers.messages.tail.read();
        let queued = |position| Some(position).filter(|&position| position != tail);
        std::iter::successors(queued(first), |&position| queued(self.after(position)))
            .any(|position| self.header_at(position).kind() == Kind::Message)
    }

    fn finish_batch(self) {
        let (tcp, batch) = (self.tcp, &self.tcp.batch);
        let (mut number, stream) = tcp.sent.get();
        let (mut position, mut furthest) = (tcp.cursor.read(), tcp.furthest.get());
        for _ in 0..batch.messages.get() {
            let header = self.header_at(position);
            (number, position) = (number.wrapping_add(1), self.after(position));
            if !is_after(number, furthest.0) {
                tcp.resent.add(1);
                continue;
            }
            furthest.0 = number;
            if header.kind() == Kind::Message {
                tcp.payload_bytes.add(header.length() as u64);
            }
        }
        let (offset, end) = match batch.burst.read().length - batch.void.get() {
            0 => (stream, stream),
            length => (self.burst_offset(), self.burst_offset() + length),
        };
        tcp.resent.add((end > offset && offset < furthest.1).into());
        tcp.payload_bytes.add(end.saturating_sub(furthest.1));
        tcp.furthest.set((furthest.0, furthest.1.max(end)));
        (self.state.frames_sent).add(batch.messages.get() + u64::from(end > offset));
        tcp.cursor.write(position);
        tcp.sent.set((number, end.max(stream)));
        batch.length.set(0);
    }

    /// The peer has exited, so nothing more is written.
    pub(super) fn give_up(self) {
        self.tcp.batch.length.set(0);
    }
}

fn is_writable(socket: BorrowedFd<'_>) -> bool {
    let socket = &mut [PollFd::from_borrowed_fd(socket, PollFlags::OUT)];
    poll(socket, Some(&Timespec::default())) == Ok(1)
}
