//! The receiving half of a step.

use std::sync::atomic::Ordering::Relaxed;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, EVENT_SLOTS, Header, Kind, TRANSFER_SLOTS};

use super::Engine;
use crate::shared::cache::{Stores, copy};
use crate::shared::layout::PeerState;
use crate::shared::ring::Frame;
use crate::shared::wire::{WIDE, Wire, is_expected, payload_end};

/// A step takes no more long frames than this from one peer, so that it delays the others little.
const FRAMES_PER_STEP: u32 = 16;
/// A ring that stays empty while this many are polled, a few milliseconds, is no longer watched.
const POLLS_PER_SWEEP: u64 = 1 << 18;
/// Up to this many rings stay watched even if idle: polling them costs less than the heavy fence.
const ALWAYS_WATCHED: usize = 1;
/// With more than this still to come, a burst would leave the cache before anybody read it. So it
/// goes straight to memory, which saves fetching the lines that it overwrites.
const CACHED_BYTES: u64 = 4 << 20;

/// What became of a frame.
enum Outcome {
    Taken,
    /// It stays in the ring for a later step.
    Postponed,
    Rejected,
}

impl Engine<'_> {
    /// Takes frames from the watched rings. Says whether anything came.
    #[inline(always)]
    pub(super) fn receive(&self) -> bool {
        let (inbox, engine) = (&self.host.inbox.0, &self.host.engine);
        let mut received = (inbox.arrivals.any() | inbox.lost.any()) && self.read_inbox();
        for peer in engine.watched.iter() {
            received |= self.receive_from(peer);
        }
        if received && !self.can_post() {
            // The event queue filled, perhaps before the last peers were polled: be fair to them.
            engine.watched.rotate();
        }
        let polls = engine.polls_since_sweep.get() + engine.watched.len() as u64;
        engine.polls_since_sweep.set(polls);
        if polls >= POLLS_PER_SWEEP {
            self.stop_watching_idle_rings();
        }
        received
    }

    #[inline]
    fn wire_from(&self, peer: HostId) -> &Wire {
        &self.shared.pair(peer, self.id).arrivals
    }

    #[inline(always)]
    fn receive_from(&self, peer: HostId) -> bool {
        let (_, state) = self.peer(peer);
        let wire = self.wire_from(peer);
        if state.payload_owed.is_set() {
            self.return_payload(peer, state, wire);
        }
        let streaming = state.streaming.is_set();
        let Some(frame) = wire.ring.peek() else {
            state.streaming.set(0);
            return false;
        };
        // Reading the following cell is a cache miss, so it is done only in a stream of frames.
        let short = match streaming {
            true => self.take_short_messages(peer, state, wire, frame, true),
            false => self.take_short_messages(peer, state, wire, frame, false),
        };
        let taken = short || self.take_other_frames(peer, wire, streaming);
        if taken {
            state.streaming.set(1);
            self.shared.announce_credit(wire, peer, self.id);
        }
        taken
    }

    /// The fast path of [`Engine::take_frame`]: posts an event for `frame`, and if `more` for those
    /// behind it, as long as they are short messages in sequence. Says whether there was any.
    #[inline(always)]
    fn take_short_messages<'w>(
        &self,
        peer: HostId,
        state: &PeerState,
        wire: &'w Wire,
        mut frame: Frame<'w>,
        more: bool,
    ) -> bool {
        let bar = &self.host.bar;
        let (first, tail) = (wire.ring.next_to_read(), bar.events.tail.read());
        let room = (EVENT_SLOTS as u32).wrapping_sub(tail.wrapping_sub(bar.events.head.read()));
        if room == 0 || state.lost.is_set() {
            return false;
        }
        let limit = if more { room } else { 1 };
        let (id, received) = (self.id, state.frames_received.get());
        let (mut count, mut bytes) = (0, 0);
        loop {
            let header = Header(frame.word(0));
            if header.short_length().is_none()
                || !is_expected(header, id, received + u64::from(count))
            {
                break;
            }
            let event = &bar.event_slots[tail.wrapping_add(count) as usize % EVENT_SLOTS];
            event.write_words(from_peer(header, peer), |index| frame.word(index));
            bytes += payload_bytes(header);
            count += 1;
            match (count < limit).then(|| wire.ring.frame(first.wrapping_add(count))) {
                Some(Some(next)) => frame = next,
                _ => break,
            }
        }
        bar.events.tail.write(tail.wrapping_add(count));
        state.frames_received.set(received + u64::from(count));
        state.bytes_received.add(bytes);
        wire.ring.pop(count);
        count > 0
    }

    #[inline(never)]
    fn take_other_frames(&self, peer: HostId, wire: &Wire, more: bool) -> bool {
        let limit = if more { FRAMES_PER_STEP } else { 1 };
        let take = |_: &u32| self.can_post() && self.take_frame(peer, wire);
        (0..limit).take_while(take).count() > 0
    }

    /// Takes the next frame, whatever it is. Says whether one has left the ring.
    fn take_frame(&self, peer: HostId, wire: &Wire) -> bool {
        let (_, state) = self.peer(peer);
        let Some(frame) = wire.peek() else {
            return false;
        };
        let expected = is_expected(frame.header, self.id, state.frames_received.get());
        let outcome = match frame.header.kind() {
            // The driver has been told that nothing more comes, and has its transfers back.
            _ if state.lost.is_set() => Outcome::Taken,
            Kind::Message | Kind::Control if expected => {
                wire.prefetch_payload(&frame);
                self.take_message(peer, frame)
            }
            Kind::Burst if expected => self.take_burst(peer, wire, &frame),
            _ => Outcome::Rejected,
        };
        match outcome {
            Outcome::Taken => state.frames_received.add(1),
            Outcome::Postponed => return false,
            Outcome::Rejected => self.reject(peer, state, frame.header),
        }
        wire.ring.pop(1);
        if frame.header.payload_slots() > 0 {
            state.payload_end.set(payload_end(&frame).into());
            state.payload_owed.set(1);
            self.return_payload(peer, state, wire);
        }
        true
    }

    /// Passes a message to the driver, which reads its payload where it lies.
    fn take_message(&self, peer: HostId, mut frame: Descriptor) -> Outcome {
        let (_, state) = self.peer(peer);
        state.bytes_received.add(payload_bytes(frame.header));
        frame.header = from_peer(frame.header, peer);
        if frame.header.payload_slots() == 0 {
            self.post(&frame);
        } else {
            frame.body[0] %= WIDE as u64;
            // One more than the position, since zero means that nothing is held.
            let until = u64::from(self.post(&frame)) + 1;
            state.payload_held_until.set(until);
        }
        Outcome::Taken
    }

    /// Copies a burst straight into the memory that the peer's oldest receive transfer names.
    #[inline(never)]
    fn take_burst(&self, peer: HostId, wire: &Wire, frame: &Descriptor) -> Outcome {
        let (registers, state) = self.peer(peer);
        if registers.receives.waiting() == 0 {
            return Outcome::Postponed;
        }
        let head = registers.receives.head.read();
        let transfers = &self.outgoing[peer.index()].queues.receives;
        let transfer = transfers[head as usize % TRANSFER_SLOTS].read();
        let (offset, length) = (state.receive_offset.get(), frame.header.length() as u64);
        if length > transfer.length - offset {
            return Outcome::Rejected;
        }
        let Some(start) = self.locate(transfer) else {
            return Outcome::Postponed;
        };
        let queued = (0..registers.receives.waiting()).map(|later| {
            transfers[(head as usize + later) % TRANSFER_SLOTS]
                .read()
                .length
        });
        let stores = match queued.sum::<u64>() - offset > CACHED_BYTES {
            true => Stores::Uncached,
            false => Stores::Cached,
        };
        wire.with_payload(frame, |payload| {
            // SAFETY: the range lies inside the transfer, which `locate` found to be within reach.
            unsafe { copy(payload, start.add(offset as usize), stores) };
        });
        state.bytes_received.add(length);
        state.receive_offset.add(length);
        if offset + length == transfer.length {
            state.receive_offset.set(0);
            registers.receives.head.write(head.wrapping_add(1));
            self.post(&Descriptor::bare(Kind::Filled, peer));
        }
        Outcome::Taken
    }

    /// Gives payload slots back to the sender, unless the driver has yet to read some of them.
    #[inline(never)]
    fn return_payload(&self, peer: HostId, state: &PeerState, wire: &Wire) {
        if let Some(until) = state.payload_held_until.get().checked_sub(1) {
            let head = self.host.bar.events.head.read();
            if head.wrapping_sub(until as u32).cast_signed() < 0 {
                return;
            }
            state.payload_held_until.set(0);
        }
        state.payload_owed.set(0);
        wire.ring.release_payload(state.payload_end.get() as u32);
        self.shared.announce_credit(wire, peer, self.id);
    }

    #[cold]
    pub(super) fn reject(&self, peer: HostId, state: &PeerState, header: Header) {
        self.host.mailbox.0.rejected_frames.fetch_add(1, Relaxed);
        state.rejected_destination.set(header.host().0.into());
        self.host.mailbox.0.rejected.raise(peer.index());
        self.shared.call_fabric(self.id);
    }

    /// Starts watching the rings that have frames, and reports lost peers. Says whether it reported any.
    #[cold]
    fn read_inbox(&self) -> bool {
        let inbox = &self.host.inbox.0;
        // Losses first: a peer's last frame is announced before its loss.
        let lost: Vec<usize> = inbox.lost.take().collect();
        for peer in inbox.arrivals.take().map(|peer| HostId(peer as u32)) {
            let (_, state) = self.peer(peer);
            if !state.watched.is_set() {
                state.watched.set(1);
                self.wire_from(peer).ring.set_watched(true);
                self.host.engine.watched.push(peer);
            }
        }
        let mut reported = false;
        for index in lost {
            let peer = HostId(index as u32);
            let (_, state) = self.peer(peer);
            let drained = !state.watched.is_set() || self.wire_from(peer).peek().is_none();
            if !drained || !self.can_post() {
                inbox.lost.raise(index);
            } else if !state.lost.is_set() {
                state.lost.set(1);
                state.warm_channel.set(0);
                let mut event = Descriptor::bare(Kind::Lost, peer);
                event.immediate[0] = inbox.losses[index].read().into();
                self.post(&event);
                reported = true;
            }
        }
        reported
    }

    #[cold]
    fn stop_watching_idle_rings(&self) {
        let engine = &self.host.engine;
        engine.polls_since_sweep.set(0);
        if engine.watched.len() <= ALWAYS_WATCHED || !self.shared.fences.heavy_is_sound() {
            return;
        }
        let mut stopped = false;
        for peer in engine.watched.iter() {
            let (_, state) = self.peer(peer);
            let frames = state.frames_received.get();
            if frames == state.frames_at_sweep.get() && !state.payload_owed.is_set() {
                self.wire_from(peer).ring.set_watched(false);
                stopped = true;
            }
            state.frames_at_sweep.set(frames);
        }
        if !stopped {
            return;
        }
        // A sender that still saw the ring watched has not announced its frame.
        self.shared.fences.heavy();
        engine.watched.retain(|peer| {
            let wire = self.wire_from(peer);
            let keep = wire.ring.is_watched() || wire.peek().is_some();
            wire.ring.set_watched(keep);
            self.peer(peer).1.watched.set(keep.into());
            keep
        });
    }
}

/// The header of the event for a message that has come from `peer`.
#[inline]
fn from_peer(header: Header, peer: HostId) -> Header {
    Header::new(header.kind(), peer, header.length())
}

/// How many of a message's bytes are the application's.
#[inline]
fn payload_bytes(header: Header) -> u64 {
    match header.kind() {
        Kind::Message => header.length() as u64,
        _ => 0,
    }
}
