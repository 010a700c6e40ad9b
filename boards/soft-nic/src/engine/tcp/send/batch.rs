//! A batch: the status, the messages and the burst that one system call writes, if the socket has room.

use std::io::IoSlice;
use std::os::fd::BorrowedFd;

use pioneer_protocol::nic::{Header, Kind, MESSAGE_SLOTS, SLOT_BYTES, Slot, Transfer};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};

use super::Sender;
use crate::engine::tcp::record::{
    BURST_BYTES, Status, TCP_MESSAGE_BYTES, burst_head, is_after, with_ack,
};

/// A batch has about this many slots of messages at most.
const BATCH_SLOTS: usize = 4096;

// SAFETY: zeros are a slot. Unlike constant bytes, these take no room in the library's file.
static ZEROS: [Slot; BURST_BYTES / SLOT_BYTES] = unsafe { std::mem::zeroed() };

impl<'a> Sender<'a> {
    /// Says whether there is anything to write. A status alone needs no channel.
    pub(super) fn start_batch(self, socket: BorrowedFd<'_>) -> bool {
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
            length += SLOT_BYTES + bytes as usize + tail_bytes(bytes as usize);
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
    pub(super) fn write(self, socket: BorrowedFd<'_>) -> bool {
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
        let tail = tail_bytes(length);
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

    pub(super) fn burst_offset(self) -> u64 {
        self.tcp.batch.burst_head.word(1)
    }

    /// How much of the payload of the batch's burst is still to be written from its transfer.
    fn payload_left(self) -> u64 {
        let (batch, length) = (&self.tcp.batch, self.tcp.batch.burst.read().length);
        let tail = tail_bytes(length as usize) as u64;
        let left = (batch.length.get() - tail).saturating_sub(batch.written.get());
        if batch.void.is_set() {
            0
        } else {
            left.min(length)
        }
    }

    /// Has zeros take the place of the rest of the burst, which then needs its transfer no more.
    pub(super) fn void_rest_of_burst(self) {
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
}

/// What follows a burst of `length` bytes: padding to a whole slot, and a status.
fn tail_bytes(length: usize) -> usize {
    length.next_multiple_of(SLOT_BYTES) - length + SLOT_BYTES
}

fn is_writable(socket: BorrowedFd<'_>) -> bool {
    let socket = &mut [PollFd::from_borrowed_fd(socket, PollFlags::OUT)];
    poll(socket, Some(&Timespec::default())) == Ok(1)
}
