//! Frees what the peer has acknowledged, and completes sends early by keeping a copy.

use pioneer_protocol::nic::{Descriptor, Kind, Transfer};

use super::Sender;
use crate::engine::tcp::record::is_after;
use crate::engine::tcp::retained::is_retained;

/// With more transfers than this queued the sender is streaming, and acknowledgements come sooner
/// than copies could be made.
const MOST_RETAINED_AT_ONCE: usize = 2;

impl Sender<'_> {
    /// Frees what is acknowledged. A message must also have been written on this connection, since
    /// a batch may still need it. Says whether the driver now has every event that this calls for.
    pub(in crate::engine::tcp) fn retire(self) -> bool {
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

    pub(super) fn retainable_transfer(self) -> Option<Transfer> {
        let (tcp, oldest) = (self.tcp, self.transfers().next()?);
        let is_written = tcp.oldest_transfer.get() + oldest.length <= tcp.sent.stream.get();
        (is_written && is_retained(oldest.length)).then_some(oldest)
    }

    /// With nothing left to write, completes the oldest send by keeping a copy. Says whether
    /// anything came of it.
    pub(in crate::engine::tcp) fn retain(self) -> bool {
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

    pub(super) fn acknowledged_transfer(self) -> Option<Transfer> {
        let (tcp, oldest) = (self.tcp, self.transfers().next()?);
        let done = tcp.acknowledged.stream.get().min(tcp.sent.stream.get());
        (tcp.oldest_transfer.get() + oldest.length <= done).then_some(oldest)
    }
}
