//! Transfers on this machine: streams them as bursts, and puts arriving bursts in place.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Header, INLINE_BYTES, Kind, TRANSFER_SLOTS};

use super::Engine;
use super::channel::Path;
use super::direct::{DirectBurst, Rest, Step};
use super::receive::Outcome;
use crate::shared::cache::{Stores, copy};
use crate::shared::wire::{BURST_BYTES, Wire};

/// A step sends no more bursts than this to one peer, so that it delays other peers little.
const BURSTS_PER_STEP: usize = 8;
/// With more than this still to come, a burst would leave the cache before anybody read it. So it
/// goes straight to memory, which saves fetching the lines that it overwrites.
const CACHED_BYTES: u64 = 4 << 20;

impl Engine<'_> {
    /// Streams the peer's oldest transfers from the memory that they name. Says whether any went.
    #[inline(never)]
    pub(super) fn send_bursts(&self, peer: HostId) -> bool {
        let ((registers, state), outgoing) = (self.peer(peer), self.outgoing(peer));
        self.rewind_if_refused(peer);
        for count in 0..BURSTS_PER_STEP {
            let gone = state.transfers_gone.get() as usize;
            // A message may announce the transfer, and would be stuck behind its first burst.
            if registers.sends.waiting() == gone || registers.messages.waiting() > 0 {
                return count > 0;
            }
            let number = registers.sends.head.read().wrapping_add(gone as u32);
            let rest = Rest {
                number,
                transfer: outgoing.queues.sends[number as usize % TRANSFER_SLOTS].read(),
                offset: state.send_offset.get(),
            };
            let sent = match self.send_directly(peer, rest) {
                Step::Sent(length) => Some(length),
                Step::Wait => None,
                Step::UseRing => self.send_through_ring(peer, rest),
            };
            let Some(length) = sent else {
                return count > 0;
            };
            state.send_offset.add(length);
            if length == rest.length() {
                state.send_offset.set(0);
                state.transfers_gone.add(1);
                outgoing.direct.end_transfer(number);
            }
        }
        true
    }

    /// Gives the length of the burst that went.
    fn send_through_ring(&self, peer: HostId, rest: Rest) -> Option<u64> {
        let length = BURST_BYTES.min(rest.length() as usize);
        let mut frame = Descriptor::bare(Kind::Burst, peer);
        frame.header = Header::new(Kind::Burst, peer, length);
        let start = self.locate(rest.transfer)?;
        let permit = self.permit(peer, frame.header)?;
        // SAFETY: the range lies inside the transfer, which `locate` found to be within reach.
        let payload =
            unsafe { std::slice::from_raw_parts(start.add(rest.offset as usize), length) };
        if length <= INLINE_BYTES {
            frame.set_inline(payload);
        }
        if permit.path == Path::Channel {
            frame.immediate = self.burst_immediate(peer, rest);
        }
        self.send_frame(peer, permit, frame, payload);
        Some(length as u64)
    }

    /// Gives the driver the transfers that have gone, and that the peer no longer reads.
    #[inline(never)]
    pub(super) fn give_back_transfers(&self, peer: HostId) -> bool {
        let ((registers, state), mut any) = (self.peer(peer), false);
        let head = &registers.sends.head;
        while state.transfers_gone.is_set() && self.can_post() && !self.is_lent(peer, head.read()) {
            state.transfers_gone.set(state.transfers_gone.get() - 1);
            head.write(head.read().wrapping_add(1));
            self.post(&Descriptor::bare(Kind::Sent, peer));
            any = true;
        }
        any
    }

    /// Puts a burst in the memory that the peer's oldest receive transfer names.
    #[inline(never)]
    pub(super) fn take_burst(&self, peer: HostId, wire: &Wire, frame: &Descriptor) -> Outcome {
        let ((registers, state), direct) = (self.peer(peer), DirectBurst::decode(frame));
        if wire.direct.0.skips(frame.immediate[0]) {
            return Outcome::Taken;
        } else if registers.receives.waiting() == 0 {
            return Outcome::Postponed;
        }
        let number = registers.receives.head.read();
        let transfers = &self.outgoing(peer).queues.receives;
        let rest = Rest {
            number,
            transfer: transfers[number as usize % TRANSFER_SLOTS].read(),
            offset: state.receive_offset.get(),
        };
        let length = direct.map_or(frame.header.length() as u64, DirectBurst::length);
        if length > rest.length() {
            return Outcome::Rejected;
        }
        let Some(start) = self.locate(rest.transfer) else {
            return Outcome::Postponed;
        };
        let target = start.wrapping_add(rest.offset as usize);
        if let Some(burst) = direct {
            // SAFETY: the range lies inside the transfer, which `locate` found to be within reach.
            if !unsafe { self.take_directly(peer, rest, burst, target) } {
                return Outcome::Taken;
            }
        } else {
            let queued = (0..registers.receives.waiting()).map(|later| {
                let transfer = &transfers[(number as usize + later) % TRANSFER_SLOTS];
                transfer.read().length
            });
            let stores = match queued.sum::<u64>() - rest.offset > CACHED_BYTES {
                true => Stores::Uncached,
                false => Stores::Cached,
            };
            // SAFETY: as above.
            let write = |payload: &[u8]| unsafe { copy(payload, target, stores) };
            wire.with_payload(frame, |number| self.row.wide(number), write);
        }
        state.bytes_received.add(length);
        state.receive_offset.add(length);
        if length == rest.length() {
            state.receive_offset.set(0);
            registers.receives.head.write(number.wrapping_add(1));
            self.post(&Descriptor::bare(Kind::Filled, peer));
            self.note_filled(peer, rest.transfer.length, frame);
        }
        Outcome::Taken
    }
}
