//! What two engines write on their TCP connection. Every record is a whole number of slots.
//!
//! A message is its slots in the sender's queue, as they lie there. A burst is a head, a payload
//! with padding, and a [`Status`]. `docs/wire.md` has the words.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Header, Kind};

/// The longest message. A rendezvous costs a round trip, which is worth more than copying this much.
pub const TCP_MESSAGE_BYTES: usize = 64 << 10;
/// The longest burst: as much as a wide ring holds. Each one more in a transfer costs it about a fifth
/// of its time. The gate is checked before each write, of which a burst may take several.
pub(super) const BURST_BYTES: usize = 2 << 20;

/// A message's header carries the low bits of the count of messages that its sender has received.
const ACK_SHIFT: u32 = 40;
/// Set if the sender cannot go on without an acknowledgement, which must then not wait for a message.
const ACK_NOW: u64 = 1 << 23;

pub(super) fn asks_for_ack(header: Header) -> bool {
    header.0 & ACK_NOW != 0
}

pub(super) fn with_ack(header: Header, received: u32, asks_for_ack: bool) -> Header {
    let header = Header(header.0 | if asks_for_ack { ACK_NOW } else { 0 });
    Header(header.0 & ((1 << ACK_SHIFT) - 1) | u64::from(received) << ACK_SHIFT)
}

/// The count that a message acknowledges, given one that is known to be near it.
pub(super) fn ack_in(header: Header, near: u32) -> u32 {
    let unused_bits = ACK_SHIFT - u32::BITS;
    let ahead = ((header.0 >> ACK_SHIFT) as u32).wrapping_sub(near) << unused_bits;
    near.wrapping_add_signed(ahead.cast_signed() >> unused_bits)
}

/// Whether count `a` is past count `b`, modulo 2^32.
pub(super) fn is_after(a: u32, b: u32) -> bool {
    a.wrapping_sub(b).cast_signed() > 0
}

/// The head of a burst that starts at `offset` in the pair's stream.
pub(super) fn burst_head(to: HostId, offset: u64, length: u64, asks_for_ack: bool) -> Descriptor {
    let mut head = Descriptor::bare(Kind::Burst, to);
    head.header = with_ack(head.header, 0, asks_for_ack);
    head.immediate = [offset, length];
    head
}

/// An acknowledgement. It also opens each connection, and ends each burst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Status {
    /// The messages and the bytes of transfers that its sender has received.
    pub(super) received: (u32, u64),
    /// The number of the next message on this connection.
    pub(super) next_message: u32,
    /// How many of the last bytes of the burst before it were only filler.
    pub(super) void: u64,
    /// Its sender has exited, and everything that it sent lies before this.
    pub(super) is_last: bool,
    pub(super) asks_for_ack: bool,
}

impl Status {
    pub(super) fn encode(self, to: HostId) -> Descriptor {
        let kind = if self.is_last { Kind::Lost } else { Kind::Sent };
        let mut record = Descriptor::bare(kind, to);
        record.header = with_ack(record.header, 0, self.asks_for_ack);
        record.immediate = [self.received.0.into(), self.received.1];
        [record.body[0], record.body[1]] = [self.next_message.into(), self.void];
        record
    }

    /// `record` is of kind `Sent` or `Lost`.
    pub(super) fn decode(record: &Descriptor) -> Self {
        Self {
            received: (record.immediate[0] as u32, record.immediate[1]),
            next_message: record.body[0] as u32,
            void: record.body[1],
            is_last: record.header.kind() == Kind::Lost,
            asks_for_ack: asks_for_ack(record.header),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acknowledgement_is_read_right_across_every_wrap_and_when_stale() {
        let header = Header::new(Kind::Control, HostId(1023), TCP_MESSAGE_BYTES);
        for near in [0, 0xff_fffe, 0x7fff_ffff, u32::MAX - 1] {
            for ahead in [-40_000, -1, 0, 3, 32_768] {
                let count = near.wrapping_add_signed(ahead);
                let sent = with_ack(with_ack(header, !count, true), count, false);
                assert_eq!(ack_in(sent, near), count);
                assert_eq!(
                    (sent.host(), sent.length()),
                    (header.host(), header.length())
                );
            }
        }
    }

    #[test]
    fn a_status_has_the_specified_words() {
        let status = Status {
            received: (1, 2),
            next_message: 3,
            void: 4,
            is_last: false,
            asks_for_ack: false,
        };
        assert_eq!(
            status.encode(HostId(5)).words(),
            [0x0540_0000, 1, 2, 3, 4, 0, 0, 0]
        );
        assert_eq!(Status::decode(&status.encode(HostId(5))), status);
    }
}
