//! Joins the engines' rings to the ports' byte streams, for pairs behind a byte link.
//!
//! In the stream a frame is a record: its descriptor's first three words, then its payload.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Header, INLINE_BYTES, Kind, Loss};

use crate::shared::Shared;
use crate::shared::wire::{BURST_BYTES, NARROW, WIDE, Wire, payload_end, waiter};

const RECORD_HEAD: usize = 24;
/// The payload slots for arriving bursts. They hold two of a port's windows, since a full ring
/// costs a heavy fence and a call from the rank.
const BURST_WINDOW: usize = 16 * NARROW;

/// The stream from a peer does not hold records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokenRecord;

/// The port's side of the rings of framed pairs.
#[derive(Clone, Copy)]
pub struct Bridge<'a>(pub(crate) &'a Shared<'a>);

impl Bridge<'_> {
    /// Hands `stream` the record of the next frame that leaves `from` for `to`, in pieces. Says
    /// whether there was one.
    pub fn depart(&self, from: HostId, to: HostId, mut stream: impl FnMut(&[u8])) -> bool {
        let wire = &self.0.outgoing(from, to).departures;
        let Some(frame) = wire.peek() else {
            return false;
        };
        stream(&head(&frame));
        wire.with_payload(&frame, |number| self.0.wide_buffer(from, number), stream);
        wire.ring.pop(1);
        if holds_credit(wire, &frame) {
            return true;
        }
        if frame.header.payload_slots() > 0 {
            wire.ring.release_payload(payload_end(&frame));
        }
        self.0.announce_credit(wire, from, to);
        true
    }

    /// Appends the last record of a stream whose sender has exited.
    pub fn append_farewell(to: HostId, stream: &mut Vec<u8>) {
        stream.extend(head(&Descriptor::bare(Kind::Lost, to)));
    }

    /// Whether a frame waits to leave `from` for `to`.
    pub fn has_departures(&self, from: HostId, to: HostId) -> bool {
        self.0.outgoing(from, to).departures.peek().is_some()
    }

    /// How many bytes the record at the start of `stream` has, or if `stream` is too short to tell,
    /// how many its head has. Fails if the head gives a length that no frame has.
    pub fn record_length(stream: &[u8]) -> Result<usize, BrokenRecord> {
        let header = stream.first_chunk().copied().map(u64::from_le_bytes);
        match header.map_or(0, |word| Header(word).length()) {
            length @ 0..=BURST_BYTES => Ok(RECORD_HEAD + length),
            _ => Err(BrokenRecord),
        }
    }

    /// Puts a whole `record` in the ring of `to`'s engine, which
    /// [has yet to hear of it](Bridge::announce_arrivals). Gives false if the ring is full; a
    /// [`Call::Peer`](crate::Call::Peer) from `to` then follows when it has room.
    pub fn arrive(&self, from: HostId, to: HostId, record: &[u8]) -> bool {
        let (head, payload) = record.split_at(RECORD_HEAD);
        let mut words = [0; 8];
        for (word, bytes) in words.iter_mut().zip(head.as_chunks().0) {
            *word = u64::from_le_bytes(*bytes);
        }
        // The top of the first word is the ring's, whatever a peer put there.
        words[0] = words[0] << 16 >> 16;
        let mut frame = Descriptor::from_words(words);
        if frame.header.kind() == Kind::Lost {
            // A peer's last frame is announced before its loss.
            self.announce_arrivals(from, to);
            self.0.lose(to, from, Loss::Exited);
            return true;
        }
        if payload.len() <= INLINE_BYTES {
            frame.set_inline(payload);
        }
        let wire = self.0.wire(from, to);
        if frame.header.kind() == Kind::Burst
            && !wire.is_wide()
            && let Some(buffer) = self.0.claim_wide_buffer(to, Kind::Burst)
        {
            wire.widen(buffer, BURST_WINDOW);
        }
        let credit = wire.credit(frame.header).or_else(|| {
            wire.ring.request_credit(waiter::PORT);
            self.0.fences.heavy();
            wire.credit(frame.header)
        });
        let Some(credit) = credit else {
            return false;
        };
        wire.send(credit, frame, payload, |number| {
            self.0.wide_buffer(to, number)
        });
        true
    }

    /// Tells `to`'s engine of the records that have arrived from `from`.
    pub fn announce_arrivals(&self, from: HostId, to: HostId) {
        self.0.announce_frames(self.0.wire(from, to), from, to);
    }
}

/// Whether the slots of `frame`, which has just left, go back later with those of the next frame.
///
/// A rank refills its ring many times faster than a port empties it, and spins after each refill.
/// Credit for half a ring at a time lets it sleep, and leave its core to the fabric.
fn holds_credit(wire: &Wire, frame: &Descriptor) -> bool {
    let half = |frame: &Descriptor| {
        let is_long = frame.header.kind() == Kind::Burst && frame.header.payload_slots() > 0;
        is_long.then(|| payload_end(frame) as usize / (WIDE / 2))
    };
    half(frame).is_some_and(|this| wire.peek().and_then(|next| half(&next)) == Some(this))
}

fn head(frame: &Descriptor) -> [u8; RECORD_HEAD] {
    let words = frame.words().map(u64::to_le_bytes);
    std::array::from_fn(|at| words.as_flattened()[at])
}
