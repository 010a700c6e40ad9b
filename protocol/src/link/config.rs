//! What one end of a link offers, and how it lays out its memory.

use core::ops::Range;
use core::time::Duration;

use super::credit::Credits;
use super::packet::{self, Kind};
use super::queue::Queue;
use crate::token::Role;
use crate::{Datagram, Frame, Token};

/// The smallest payload that a link may offer. Its frame is as long as any token or datagram.
pub const MIN_PAYLOAD: u16 = 256;

const _: () = assert!(Frame::len_for(MIN_PAYLOAD as usize) >= Datagram::MAX_LEN);
const _: () = assert!(Frame::len_for(MIN_PAYLOAD as usize) >= Token::MAX_LEN);

/// One end of a link. The two ends need not match: they agree on the smaller payload and lane count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Config {
    /// What this end is.
    pub role: Role,
    /// The most lanes that it offers; at least 1.
    pub lanes: u8,
    /// The largest frame payload that it takes: a multiple of 4, from [`MIN_PAYLOAD`] to 2112.
    pub payload: u16,
    /// How many frames it can hold for each lane, which is the peer's first credit; at least 1.
    pub buffers: u8,
    /// How many full frames it keeps until they are acknowledged; at least 1.
    pub window: u8,
    /// How many bytes of datagrams it keeps until they are acknowledged. It drops the rest.
    pub datagram_room: u16,
    /// The least time that it waits for an answer before it asks again. Asking costs a few bytes and
    /// resends nothing, and the wait grows by itself to suit a slow link.
    pub min_timeout: Duration,
    /// How often it checks that the peer is there. `Duration::MAX` never checks.
    pub keep_alive: Duration,
    /// How many checks in a row may go unanswered before the link is down.
    pub max_silence: u8,
}

impl Config {
    /// An end that suits a small chip, and finds a cut in about three seconds. A host does better
    /// with more `buffers`, `window` and `datagram_room`.
    pub const fn new(role: Role, lanes: u8, payload: u16) -> Self {
        Self {
            role,
            lanes,
            payload,
            buffers: 2,
            window: 2,
            datagram_room: 512,
            min_timeout: Duration::from_millis(2),
            keep_alive: Duration::from_millis(250),
            max_silence: 12,
        }
    }

    /// How many bytes of memory a [`Link`](super::Link) of this kind needs.
    pub const fn memory(&self) -> usize {
        self.queue().end
    }

    /// The length of the longest frame that it takes.
    pub const fn frame_len(&self) -> usize {
        Frame::len_for(self.payload as usize)
    }

    pub(super) const fn is_valid(&self) -> bool {
        self.window > 0 && is_valid_offer(self.lanes, self.payload, self.buffers)
    }

    /// Each kind has its own share of the queue, so that none can crowd out another.
    #[inline]
    pub(super) const fn quota(&self, kind: Kind) -> usize {
        let lanes = self.lanes as usize;
        match kind {
            // A lane has at most a pioneer token and five short ones unacknowledged, since it is
            // reused only after a round trip.
            Kind::Token => lanes * (Token::MAX_LEN + 5 * 12 + 6 * Queue::OVERHEAD),
            Kind::Frame => self.window as usize * (self.frame_len() + Queue::OVERHEAD),
            Kind::Datagram => self.datagram_room as usize,
            Kind::Credit => (2 * lanes + self.buffers as usize) * (2 + Queue::OVERHEAD),
        }
    }

    #[inline]
    pub(super) const fn inbox(&self) -> Range<usize> {
        0..packet::max_encoded_len(self.frame_len())
    }

    #[inline]
    pub(super) const fn outbox(&self) -> Range<usize> {
        self.inbox().end..2 * self.inbox().end
    }

    #[inline]
    pub(super) const fn credits(&self) -> Range<usize> {
        let start = self.outbox().end;
        start..start + self.lanes as usize * Credits::BYTES_PER_LANE
    }

    pub(super) const fn queue(&self) -> Range<usize> {
        let start = self.credits().end;
        let data = self.quota(Kind::Frame) + self.quota(Kind::Datagram);
        start..start + data + self.quota(Kind::Token) + self.quota(Kind::Credit)
    }
}

pub(super) const fn is_valid_offer(lanes: u8, payload: u16, buffers: u8) -> bool {
    lanes > 0
        && buffers > 0
        && payload >= MIN_PAYLOAD
        && payload as usize <= Frame::MAX_PAYLOAD
        && payload.is_multiple_of(4)
}
