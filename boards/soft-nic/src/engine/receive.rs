//! The receiving half of a step.

use std::sync::atomic::Ordering::Relaxed;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Header, Kind, TRANSFER_SLOTS};

use super::Engine;
use crate::shared::cache::{Stores, copy};
use crate::shared::layout::PeerState;
use crate::shared::wire::{WIDE, Wire, has_number, payload_end};

/// A step takes no more frames than this from one peer, so that the others get their turn.
const FRAMES_PER_STEP: usize = 16;
/// A ring that stays empty while this many are polled, a few milliseconds, is no longer watched.
const POLLS_PER_SWEEP: u64 = 1 << 18;
/// So few rings cost less to poll than to stop polling.
const ALWAYS_WATCHED: usize = 1;

/// What became of a frame.
enum Outcome {
    Taken,
    /// It stays in the ring for a later step.
    Postponed,
    Rejected,
}

impl Engine<'_> {
    /// Takes frames from the watched rings. Says whether anything came.
    #[inline]
    pub(super) fn receive(&self) -> bool {
        let (inbox, engine) = (&self.host.inbox.0, &self.host.engine);
        let mut received = (inbox.arrivals.any() | inbox.lost.any()) && self.read_inbox();
        for peer in engine.watched.iter() {
            received |= self.receive_from(peer);
        }
        if received && !self.can_post() {
            // The peers at the end of the list got nothing in.
            engine.watched.rotate();
        }
        engine.polls_since_sweep.add(engine.watched.len() as u64);
        if engine.polls_since_sweep.get() >= POLLS_PER_SWEEP {
            self.stop_watching_idle_rings();
        }
        received
    }

    #[inline]
    fn wire_from(&self, peer: HostId) -> &Wire {
        &self.machine.pair(peer, self.id).arrivals
    }

    #[inline(always)]
    fn receive_from(&self, peer: HostId) -> bool {
        let (_, state) = self.peer(peer);
        let wire = self.wire_from(peer);
        if state.payload_owed.is_set() {
            self.return_payload(peer, state, wire);
        }
        // A look at the following line is a cache miss, which a lone frame should not wait for.
        let limit = match state.streaming.is_set() {
            true => FRAMES_PER_STEP,
            false => 1,
        };
        let mut taken = 0;
        while taken < limit
            && let Some(frame) = wire.peek()
            && self.can_post()
        {
            let expected = frame.header.host() == self.id
                && has_number(frame.header, state.frames_received.get());
            let outcome = match frame.header.kind() {
                // The driver has been told that nothing more comes, and has its transfers back.
                _ if state.lost.is_set() => Outcome::Taken,
                Kind::Message | Kind::Control if expected => self.take_message(peer, state, frame),
                Kind::Burst if expected => self.take_burst(peer, wire, &frame),
                _ => Outcome::Rejected,
            };
            match outcome {
                Outcome::Taken => state.frames_received.add(1),
                Outcome::Postponed => break,
                Outcome::Rejected => self.reject(peer, state, frame.header),
            }
            wire.ring.pop();
            if frame.header.payload_slots() > 0 {
                state.payload_end.set(payload_end(&frame).into());
                state.payload_owed.set(1);
                self.return_payload(peer, state, wire);
            }
            taken += 1;
        }
        state.streaming.set((taken == limit).into());
        if taken > 0 {
            self.machine.announce_credit(wire, peer, self.id);
        }
        taken > 0
    }

    /// Passes a message to the driver, which reads its payload where it lies.
    #[inline(always)]
    fn take_message(&self, peer: HostId, state: &PeerState, mut frame: Descriptor) -> Outcome {
        let (kind, length) = (frame.header.kind(), frame.header.length());
        if kind == Kind::Message {
            state.bytes_received.add(length as u64);
        }
        frame.header = Header::new(kind, peer, length);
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
        let transfers = &self.machine.pair(self.id, peer).queues.receives;
        let transfer = transfers[head as usize % TRANSFER_SLOTS].read();
        let (offset, length) = (state.receive_offset.get(), frame.header.length() as u64);
        if length > transfer.length - offset {
            return Outcome::Rejected;
        }
        let Some(start) = self.locate(transfer) else {
            return Outcome::Postponed;
        };
        wire.with_payload(frame, |payload| {
            // SAFETY: the range lies inside the transfer, which `locate` found to be within reach.
            unsafe { copy(payload, start.add(offset as usize), Stores::Cached) };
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
        self.machine.announce_credit(wire, peer, self.id);
    }

    #[cold]
    fn reject(&self, peer: HostId, state: &PeerState, header: Header) {
        self.host.mailbox.0.rejected_frames.fetch_add(1, Relaxed);
        state.rejected_destination.set(header.host().0.into());
        self.host.mailbox.0.rejected.raise(peer.index());
        self.machine.call_fabric(self.id);
    }

    /// Starts watching the rings that have frames, and reports lost peers. Says whether it did that.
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
        if engine.watched.len() <= ALWAYS_WATCHED || !self.machine.fences.heavy_is_sound() {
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
        self.machine.fences.heavy();
        engine.watched.retain(|peer| {
            let wire = self.wire_from(peer);
            let keep = wire.ring.is_watched() || wire.peek().is_some();
            wire.ring.set_watched(keep);
            self.peer(peer).1.watched.set(keep.into());
            keep
        });
    }
}
