//! The sending half of a step.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Doorbell, INLINE_BYTES, Kind, MESSAGE_SLOTS, Slot};

use super::Engine;
use super::channel::{Path, SendPermit};
use crate::shared::crosspoints::Channel;
use crate::shared::wire::{Wire, numbered};

impl<'a> Engine<'a> {
    /// Answers the doorbell and retries the backlog. Says whether anything was sent.
    #[inline]
    pub(crate) fn transmit(&self) -> bool {
        let engine = &self.host.engine;
        let rung = u64::from(self.host.bar.doorbell.read()) != engine.doorbell_seen.get();
        (rung || !engine.backlog.is_empty() || self.host.inbox.0.granted.any())
            && self.transmit_all(rung)
    }

    #[inline(never)]
    fn transmit_all(&self, rung: bool) -> bool {
        let mut sent = rung && self.answer_doorbell();
        let granted = self.host.inbox.0.granted.take();
        (granted.map(|peer| HostId(peer as u32))).for_each(|peer| self.retry(peer));
        self.host.engine.backlog.retain(|peer| {
            sent |= self.send_to(peer);
            let waiting = self.has_work_for(peer) && !self.needs_only_grant(peer);
            self.peer(peer).1.in_backlog.set(waiting.into());
            waiting
        });
        sent
    }

    /// Sends a message that has not been queued, if none is queued before it, its peer's channel is
    /// open and has been used, and there is credit. Otherwise it changes nothing and gives false.
    /// `wire` leads to `peer`, and an inline payload is already in `message`.
    #[inline(always)]
    pub(crate) fn send_unqueued(
        &self,
        peer: HostId,
        wire: &'a Wire,
        message: Descriptor,
        payload: &[u8],
    ) -> bool {
        let (registers, state) = self.peer(peer);
        if registers.messages.waiting() == 0
            && self.gates.is_open(Channel(state.warm_channel.get() as u32))
            && let Some(credit) = self.credit(wire, message.header)
        {
            let permit = SendPermit {
                wire,
                credit,
                path: Path::Channel,
                exit_host: peer,
            };
            self.send_frame(peer, permit, message, payload);
            return true;
        }
        false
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
        self.retry(peer);
        sent
    }

    /// Adds every peer with something to send to the backlog.
    #[cold]
    pub(crate) fn find_missed_work(&self) {
        self.peers().for_each(|peer| self.retry(peer));
    }

    /// Has the next step try `peer`, if anything waits for it.
    #[inline]
    pub(super) fn retry(&self, peer: HostId) {
        if self.has_work_for(peer) {
            self.add_to_backlog(peer);
        }
    }

    /// Such a peer leaves the backlog until its grant, so that a waiting rank's steps stay short.
    fn needs_only_grant(&self, peer: HostId) -> bool {
        let (_, state) = self.peer(peer);
        let newest = self.host.inbox.0.grants[peer.index()].read();
        state.token_pending.is_set()
            && u64::from(newest) == state.channel.get()
            && !state.transfers_gone.is_set()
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
        let has_transfers = registers.sends.waiting() != 0;
        let mut sent = registers.messages.waiting() != 0 && self.send_messages(peer);
        if has_transfers {
            sent |= self.send_bursts(peer);
        }
        if sent {
            self.report_use(peer);
        }
        sent | (has_transfers && self.give_back_transfers(peer))
    }

    #[cold]
    pub(super) fn discard_queues(&self, peer: HostId) {
        let (registers, state) = self.peer(peer);
        for queue in [&registers.messages, &registers.sends] {
            queue.head.write(queue.tail.read());
        }
        state.transfers_gone.set(0);
        self.set_token_pending(state, false);
    }

    #[inline(always)]
    fn send_messages(&self, peer: HostId) -> bool {
        let (registers, _) = self.peer(peer);
        let slots = &self.outgoing(peer).queues.messages;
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
            self.send_frame(peer, permit, message, payload);
            head = head.wrapping_add(1 + message.header.payload_slots() as u32);
            // At once, so that a panic over a later message does not have this one sent again.
            registers.messages.head.write(head);
            sent = true;
        }
        registers.messages.head.write(head);
        sent
    }

    #[inline(always)]
    pub(super) fn send_frame(
        &self,
        peer: HostId,
        permit: SendPermit<'a>,
        mut frame: Descriptor,
        payload: &[u8],
    ) {
        let (_, state) = self.peer(peer);
        // A wire to the port widens into a buffer of this NIC's own.
        let owner = match permit.path {
            Path::Port => self.id,
            Path::Channel | Path::Loopback => permit.exit_host,
        };
        let wide = |number: usize| self.wide_buffer(peer, owner, number);
        frame.header = numbered(frame.header, state.frames_sent.get());
        permit.wire.send(permit.credit, frame, payload, wide);
        state.frames_sent.add(1);
        self.announce(peer, permit);
        if payload.len() > INLINE_BYTES {
            self.shared.widen_if_busy(permit.wire, owner, frame.header);
        }
    }
}
