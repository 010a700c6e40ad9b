//! The sender's half of go-back-N: packets kept until they are acknowledged.

use super::packet::Kind;
use crate::Uncompared;

/// Half of the sequence numbers lie ahead, and half behind.
pub(super) const HALF_RANGE: u16 = 0x8000;

/// The bookkeeping of records in a row of bytes, which the caller holds. A record is its kind, the
/// length of its body and the body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Queue {
    /// Where the oldest record starts, which has no bearing on behaviour.
    start: Uncompared<usize>,
    /// The bytes of all records, and of those sent in this round.
    len: usize,
    sent_len: usize,
    used: [usize; Kind::ALL.len()],
    /// The number of the oldest record. The three counts below start there.
    oldest: u16,
    count: u16,
    sent: u16,
    ever_sent: u16,
}

/// A packet to put on the wire.
pub(super) struct Record<'a> {
    pub(super) kind: Kind,
    pub(super) body: &'a [u8],
    pub(super) is_resent: bool,
    /// As given to [`Queue::push_frame`].
    pub(super) is_sound: bool,
}

impl Queue {
    /// The bytes that a record takes besides its body, and a frame's lane number.
    pub(super) const OVERHEAD: usize = HEAD_LEN + 1;

    pub(super) fn has_room(&self, kind: Kind, len: usize, quota: usize) -> bool {
        self.used[kind.index()] + HEAD_LEN + len <= quota && self.count < HALF_RANGE - 1
    }

    /// Adds a record, for which there must be room, and gives its body to fill.
    pub(super) fn push<'a>(&mut self, bytes: &'a mut [u8], kind: Kind, len: usize) -> &'a mut [u8] {
        &mut self.push_record(bytes, kind, len)[HEAD_LEN..]
    }

    /// As [`Queue::push`], for a frame whose CRC may be known to be right.
    pub(super) fn push_frame<'a>(
        &mut self,
        bytes: &'a mut [u8],
        len: usize,
        is_sound: bool,
    ) -> &'a mut [u8] {
        let record = self.push_record(bytes, Kind::Frame, len);
        record[0] |= if is_sound { SOUND } else { 0 };
        &mut record[HEAD_LEN..]
    }

    fn push_record<'a>(&mut self, bytes: &'a mut [u8], kind: Kind, len: usize) -> &'a mut [u8] {
        if *self.start + self.len + HEAD_LEN + len > bytes.len() {
            bytes.copy_within(*self.start..*self.start + self.len, 0);
            *self.start = 0;
        }
        let record = &mut bytes[*self.start + self.len..][..HEAD_LEN + len];
        self.len += record.len();
        self.used[kind.index()] += record.len();
        self.count += 1;

        let [low, high] = (len as u16).to_le_bytes();
        record[..HEAD_LEN].copy_from_slice(&[kind.index() as u8, low, high]);
        record
    }

    /// The number of the packet that [`Queue::send_next`] gives.
    pub(super) fn next_sequence(&self) -> u16 {
        self.oldest.wrapping_add(self.sent)
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.sent < self.count
    }

    /// How many records this round has yet to send, and their bytes.
    pub(super) fn unsent(&self) -> (usize, usize) {
        ((self.count - self.sent).into(), self.len - self.sent_len)
    }

    pub(super) fn awaits_ack(&self) -> bool {
        self.sent > 0
    }

    pub(super) fn send_next<'a>(&mut self, bytes: &'a [u8]) -> Option<Record<'a>> {
        if !self.has_unsent() {
            return None;
        }
        let (kind, body) = record_at(bytes, *self.start + self.sent_len);
        let is_sound = bytes[*self.start + self.sent_len] & SOUND != 0;
        let is_resent = self.sent < self.ever_sent;
        self.sent_len += HEAD_LEN + body.len();
        self.sent += 1;
        self.ever_sent = self.ever_sent.max(self.sent);
        Some(Record {
            kind,
            body,
            is_resent,
            is_sound,
        })
    }

    /// Drops the records before number `ack`, and says how many; `None` if `ack` is impossible.
    pub(super) fn acknowledge(&mut self, bytes: &[u8], ack: u16) -> Option<u16> {
        let arrived = ack.wrapping_sub(self.oldest);
        if arrived > self.ever_sent {
            return None;
        }
        for _ in 0..arrived {
            let (kind, body) = record_at(bytes, *self.start);
            let len = HEAD_LEN + body.len();
            self.used[kind.index()] -= len;
            self.len -= len;
            self.sent_len = self.sent_len.saturating_sub(len);
            *self.start = if self.len == 0 { 0 } else { *self.start + len };
        }
        self.oldest = ack;
        self.count -= arrived;
        self.sent = self.sent.saturating_sub(arrived);
        self.ever_sent -= arrived;
        Some(arrived)
    }

    pub(super) fn go_back(&mut self) {
        (self.sent, self.sent_len) = (0, 0);
    }

    pub(super) fn records<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[*self.start..][..self.len]
    }
}

const HEAD_LEN: usize = 3;
/// Marks a record, in the byte of its kind.
const SOUND: u8 = 0x80;

#[inline]
fn record_at(bytes: &[u8], at: usize) -> (Kind, &[u8]) {
    let len = u16::from_le_bytes([bytes[at + 1], bytes[at + 2]]);
    let body = &bytes[at + HEAD_LEN..][..len.into()];
    (Kind::ALL[usize::from(bytes[at] & !SOUND)], body)
}
