//! The sending half of a step.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{
    Descriptor, Doorbell, Header, INLINE_BYTES, Kind, MESSAGE_SLOTS, Slot, TRANSFER_SLOTS,
};

use super::Engine;
use super::channel::SendPermit;
use crate::shared::crosspoints::Channel;
use crate::shared::layout::PeerState;
use crate::shared::wire::{BURST_BYTES, numbered};

/// A step sends no more bursts than this to one peer, so that it delays other peers little.
const BURSTS_PER_STEP: usize = 8;

impl<'a> Engine<'a> {
    /// Answers the doorbell and retries the backlog. Says whether anything was sent.
    #[inline]
    pub(crate) fn transmit(&self) -> bool {
        let engine = &self.host.engine;
        let rung = u64::from(self.host.bar.doorbell.read()) != engine.doorbell_seen.get();
        (rung || !engine.backlog.is_empty()) && self.transmit_all(rung)
    }

    #[inline(never)]
    fn transmit_all(&self, rung: bool) -> bool {
        let mut sent = rung && self.answer_doorbell();
        self.host.engine.backlog.retain(|peer| {
            sent |= self.send_to(peer);
            let waiting = self.has_work_for(peer);
            self.peer(peer).1.in_backlog.set(waiting.into());
            waiting
        });
        sent
    }

    /// The fast path of [`Engine::answer_doorbell`]: the doorbell was rung once, for one short
    /// message to `peer`, whose channel is open and has been used. Otherwise it changes nothing
    /// and gives false.
    #[inline(always)]
    pub(crate) fn send_single_message(&self, peer: HostId) -> bool {
        let (host, pair) = (self.host, &self.outgoing[peer.index()]);
        let (registers, state) = self.peer(peer);
        let (queue, wire) = (&registers.messages, &pair.arrivals);
        let doorbell = Doorbell(host.engine.doorbell_seen.get() as u32).next(peer);
        let head = queue.head.read();
        if host.bar.doorbell.read() != doorbell.0 || queue.tail.read() != head.wrapping_add(1) {
            return false;
        }
        let message = &pair.queues.messages[head as usize % MESSAGE_SLOTS];
        let header = Header(message.word(0));
        let may_go = header.short_length().is_some()
            && self.gates.is_open(Channel(state.warm_channel.get() as u32))
            && wire.ring.has_room();
        if may_go {
            let header = numbered(header, state.frames_sent.get());
            wire.ring.push(header.0, |index| message.word(index));
            state.frames_sent.add(1);
            queue.head.write(head.wrapping_add(1));
            host.engine.doorbell_seen.set(doorbell.0.into());
            self.shared.announce_frames(wire, self.id, peer);
        }
        may_go
    }

    /// Sends what the doorbell was rung for. Says whether anything was sent.
    #[inline(never)]
    pub(crate) fn answer_doorbell(&self) -> bool {
        let engine = &self.host.engine;
        let doorbell = Doorbell(self.host.bar.doorbell.read());
        let seen = Doorbell(engine.doorbell_seen.get() as u32);
        engine.doorbell_seen.set(doorbell.0.into());
        let peer = doorbell.peer();
        if seen.next(peer) != doorbell {
            self.find_missed_work();
        }
        let sent = self.send_to(peer);
        if self.has_work_for(peer) {
            self.add_to_backlog(peer);
        }
        sent
    }

    /// Adds every peer with something to send to the backlog.
    #[cold]
    pub(crate) fn find_missed_work(&self) {
        self.peers()
            .filter(|&peer| self.has_work_for(peer))
            .for_each(|peer| self.add_to_backlog(peer));
    }

    /// Drops everything that waits to be sent on this machine or as frames.
    pub(crate) fn discard_all(&self) {
        (self.peers().filter(|&peer| !self.is_remote(peer)))
            .for_each(|peer| self.discard_queues(peer));
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = HostId> {
        (0..self.shared.hosts.len() as u32).map(HostId)
    }

    #[inline]
    fn has_work_for(&self, peer: HostId) -> bool {
        let (registers, _) = self.peer(peer);
        registers.messages.waiting() | registers.sends.waiting() != 0
    }

    #[inline(never)]
    pub(super) fn add_to_backlog(&self, peer: HostId) {
        let (_, state) = self.peer(peer);
        if !state.in_backlog.is_set() {
            state.in_backlog.set(1);
            match self.is_remote(peer) {
                true => self.host.engine.tcp_backlog.push(peer),
                false => self.host.engine.backlog.push(peer),
            }
        }
    }

    #[inline(always)]
    fn send_to(&self, peer: HostId) -> bool {
        let (registers, state) = self.peer(peer);
        if state.lost.is_set() {
            self.discard_queues(peer);
            return false;
        } else if self.is_remote(peer) {
            return false;
        }
        let mut sent = self.send_messages(peer);
        if registers.sends.waiting() != 0 {
            sent |= self.send_bursts(peer);
        }
        if sent {
            self.report_use(peer);
        }
        sent
    }

    #[cold]
    pub(super) fn discard_queues(&self, peer: HostId) {
        let (registers, state) = self.peer(peer);
        for queue in [&registers.messages, &registers.sends] {
            queue.head.write(queue.tail.read());
        }
        self.set_token_pending(state, false);
    }

    #[inline(always)]
    fn send_messages(&self, peer: HostId) -> bool {
        let (registers, state) = self.peer(peer);
        let slots = &self.outgoing[peer.index()].queues.messages;
        let (mut head, tail) = (
            registers.messages.head.read(),
            registers.messages.tail.read(),
        );
        let mut sent = false;
        while head != tail {
            let index = head as usize % MESSAGE_SLOTS;
            let message = slots[index].read();
            if message.header.kind() == Kind::Rewind {
                head = head.wrapping_add((MESSAGE_SLOTS - index) as u32);
                continue;
            }
            let Some(permit) = self.permit(peer, message.header) else {
                break;
            };
            let payload = match message.header.length() {
                0..=INLINE_BYTES => &[],
                // SAFETY: slots between head and tail are the NIC's.
                length => unsafe { &*Slot::bytes(&slots[index + 1..], 0, length) },
            };
            self.send_frame(peer, state, permit, message, payload);
            head = head.wrapping_add(1 + message.header.payload_slots() as u32);
            // At once, so that a panic over a later message does not have this one sent again.
            registers.messages.head.write(head);
            sent = true;
        }
        registers.messages.head.write(head);
        sent
    }

    /// Streams the peer's oldest transfers straight from the memory that they name.
    #[inline(never)]
    fn send_bursts(&self, peer: HostId) -> bool {
        let (registers, state) = self.peer(peer);
        let transfers = &self.outgoing[peer.index()].queues.sends;
        for burst in 0..BURSTS_PER_STEP {
            if registers.sends.waiting() == 0 || !self.can_post() {
                return burst > 0;
            }
            let head = registers.sends.head.read();
            let transfer = transfers[head as usize % TRANSFER_SLOTS].read();
            let offset = state.send_offset.get();
            let length = BURST_BYTES.min((transfer.length - offset) as usize);
            let mut frame = Descriptor::bare(Kind::Burst, peer);
            frame.header = Header::new(Kind::Burst, peer, length);
            let Some((start, permit)) = self
                .locate(transfer)
                .and_then(|start| Some((start, self.permit(peer, frame.header)?)))
            else {
                return burst > 0;
            };
            // SAFETY: the range lies inside the transfer, which `locate` found to be within reach.
            let payload = unsafe { std::slice::from_raw_parts(start.add(offset as usize), length) };
            if length <= INLINE_BYTES {
                frame.set_inline(payload);
            }
            self.send_frame(peer, state, permit, frame, payload);
            state.send_offset.add(length as u64);
            if state.send_offset.get() == transfer.length {
                state.send_offset.set(0);
                registers.sends.head.write(head.wrapping_add(1));
                self.post(&Descriptor::bare(Kind::Sent, peer));
            }
        }
        true
    }

    #[inline(always)]
    fn send_frame(
        &self,
        peer: HostId,
        state: &PeerState,
        permit: SendPermit<'a>,
        mut frame: Descriptor,
        payload: &[u8],
    ) {
        frame.header = numbered(frame.header, state.frames_sent.get());
        permit.wire.send(permit.credit, frame, payload);
        state.frames_sent.add(1);
        self.announce(peer, permit);
        self.widen_if_busy(state, frame.header);
    }
}
