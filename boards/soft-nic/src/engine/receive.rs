//! The receiving half of a step.

use std::sync::atomic::Ordering::Relaxed;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, EVENT_SLOTS, Header, Kind};

use super::Engine;
use super::pacing::GAP;
use crate::shared::layout::PeerState;
use crate::shared::ring::Frame;
use crate::shared::wire::{Wire, is_expected, payload_end, prefetch_payload};

/// A step takes no more long frames than this from one peer, so that it delays the others little.
const FRAMES_PER_STEP: u32 = 16;
/// A look for a second frame that finds none costs a cache miss, and takes that line from the writer
/// just before it needs it. So this many steps after it take one frame each.
const SINGLE_TAKES: u64 = 15;
/// A ring that stays empty while this many are polled, a few milliseconds, is no longer watched.
const POLLS_PER_SWEEP: u64 = 1 << 18;
/// No more rings than this are polled. Each frame on another raises a flag, which costs its sender
/// more, but a step nothing until then. Ranks that share a core find their caches cold at each turn.
const MOST_WATCHED: usize = 32;
const MOST_WATCHED_IF_OVERSUBSCRIBED: usize = 8;
/// Up to this many rings stay watched even if idle: polling them costs less than the heavy fence.
const ALWAYS_WATCHED: usize = 1;

/// What became of a frame.
pub(super) enum Outcome {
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
        &self.row.wires[peer.index()]
    }

    #[inline(always)]
    fn receive_from(&self, peer: HostId) -> bool {
        let (_, state) = self.peer(peer);
        let wire = self.wire_from(peer);
        if state.payload_owed.is_set() {
            self.return_payload(peer, state, wire);
        }
        let Some(frame) = wire.ring.peek() else {
            return false;
        };
        let (first, more) = (
            wire.ring.next_to_read(),
            !state.single_takes.is_set() || self.shared.is_oversubscribed(),
        );
        let short = match more {
            true => self.take_short_messages(peer, state, wire, frame, true),
            false => self.take_short_messages(peer, state, wire, frame, false),
        };
        let taken = short || self.take_other_frames(peer, wire, more);
        if taken {
            state.single_takes.set(match more {
                true if wire.ring.next_to_read() == first.wrapping_add(1) => SINGLE_TAKES,
                true => 0,
                false => state.single_takes.get() - 1,
            });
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
        if self.take_long_messages(peer, wire, limit) {
            return true;
        }
        let take = |_: &u32| self.can_post() && self.take_frame(peer, wire);
        (0..limit).take_while(take).count() > 0
    }

    /// As [`Engine::take_short_messages`], for up to `limit` whose payloads are not inline.
    #[inline(always)]
    fn take_long_messages(&self, peer: HostId, wire: &Wire, limit: u32) -> bool {
        let ((_, state), bar) = (self.peer(peer), &self.host.bar);
        let (first, tail) = (wire.ring.next_to_read(), bar.events.tail.read());
        let limit = limit.min((EVENT_SLOTS - bar.events.waiting()) as u32);
        let received = state.frames_received.get();
        let (mut count, mut bytes, mut end) = (0, 0, 0);
        while count < limit
            && let Some(frame) = wire.ring.frame(first.wrapping_add(count))
            && let mut message = Descriptor::from_words(frame.words())
            && let header = message.header
            && header.kind() == Kind::Message
            && header.payload_slots() > 0
            && is_expected(header, self.id, received + u64::from(count))
            && !state.lost.is_set()
        {
            end = payload_end(&message);
            self.make_event(peer, wire, &mut message);
            bar.event_slots[tail.wrapping_add(count) as usize % EVENT_SLOTS].write(&message);
            bytes += header.length() as u64;
            count += 1;
        }
        if count > 0 {
            let tail = tail.wrapping_add(count);
            bar.events.tail.write(tail);
            state.frames_received.set(received + u64::from(count));
            state.bytes_received.add(bytes);
            wire.ring.pop(count);
            hold_payload(state, tail);
            owe_payload(state, end);
        }
        count > 0
    }

    /// Takes the next frame, whatever it is. Says whether one has left the ring.
    fn take_frame(&self, peer: HostId, wire: &Wire) -> bool {
        let (_, state) = self.peer(peer);
        let Some(frame) = wire.peek() else {
            return false;
        };
        let expected = is_expected(frame.header, self.id, state.frames_received.get());
        let outcome = match frame.header.kind() {
            GAP => return self.pass_gap(wire, &frame),
            // The driver has been told that nothing more comes, and has its transfers back.
            _ if state.lost.is_set() => Outcome::Taken,
            Kind::Message | Kind::Control if expected => self.take_message(peer, wire, frame),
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
            owe_payload(state, payload_end(&frame));
            self.return_payload(peer, state, wire);
        }
        true
    }

    /// Passes a message to the driver, which reads its payload where it lies.
    fn take_message(&self, peer: HostId, wire: &Wire, mut frame: Descriptor) -> Outcome {
        let (_, state) = self.peer(peer);
        state.bytes_received.add(payload_bytes(frame.header));
        self.make_event(peer, wire, &mut frame);
        let tail = self.post(&frame);
        if frame.header.payload_slots() > 0 {
            hold_payload(state, tail);
        }
        Outcome::Taken
    }

    /// Turns a message's frame into its event.
    #[inline(always)]
    fn make_event(&self, peer: HostId, wire: &Wire, frame: &mut Descriptor) {
        frame.header = from_peer(frame.header, peer);
        if frame.header.payload_slots() > 0 {
            let slots = wire.slots(frame, |number| self.row.wide(number));
            prefetch_payload(slots, frame.header);
            frame.body[0] = self.row.index_of(slots) as u64;
        }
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

    /// Starts to watch the ring of a peer that has raised its flag, or else takes its frames now.
    /// Says whether it took any.
    fn answer_flag(&self, peer: HostId) -> bool {
        let ((_, state), wire) = (self.peer(peer), self.wire_from(peer));
        let most_watched = match self.shared.is_oversubscribed() {
            true => MOST_WATCHED_IF_OVERSUBSCRIBED,
            false => MOST_WATCHED,
        };
        state.has_sent.set(1);
        if state.watched.is_set() {
            return false;
        } else if self.host.engine.watched.len() < most_watched {
            state.watched.set(1);
            wire.ring.set_watched(true);
            self.host.engine.watched.push(peer);
            return false;
        }
        state.single_takes.set(0);
        let received = self.receive_from(peer);
        if state.payload_owed.is_set() || wire.ring.peek().is_some() {
            self.host.inbox.0.arrivals.raise(peer.index());
        }
        received
    }

    /// Looks at the rings whose flags are raised, and reports lost peers. Says whether anything came.
    #[inline(never)]
    fn read_inbox(&self) -> bool {
        let (inbox, engine) = (&self.host.inbox.0, &self.host.engine);
        // Losses first: a peer's last frame is announced before its loss.
        let lost: Vec<usize> = inbox.lost.take().collect();
        let mut reported = false;
        // The event queue may fill, so the peers take turns to be first.
        let first = engine.first_flag.get() as usize;
        for index in inbox.arrivals.take_from(first) {
            if self.answer_flag(HostId(index as u32)) {
                engine.first_flag.set(index as u64 + 1);
                reported = true;
            }
        }
        for index in lost {
            let peer = HostId(index as u32);
            let (_, state) = self.peer(peer);
            let drained = !state.has_sent.is_set() || self.wire_from(peer).peek().is_none();
            if !drained {
                // It may have been killed between a frame and its flag.
                inbox.arrivals.raise(index);
            } else if state.transfers_gone.is_set() && !state.lost.is_set() {
                // What it read before its end has arrived.
                reported |= self.give_back_transfers(peer);
            }
            if !drained || !self.can_post() || self.shared.is_visiting(peer, self.id) {
                inbox.lost.raise(index);
            } else if !state.lost.is_set() {
                state.lost.set(1);
                state.warm_channel.set(0);
                self.retry(peer);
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

/// The sender is to get its payload slots back up to position `end`.
#[inline]
fn owe_payload(state: &PeerState, end: u32) {
    state.payload_end.set(end.into());
    state.payload_owed.set(1);
}

/// It gets none until the driver has read the events before `tail`.
#[inline]
fn hold_payload(state: &PeerState, tail: u32) {
    // One more than the position, since zero means that nothing is held.
    state.payload_held_until.set(u64::from(tail) + 1);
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
