//! Finds the wire to a peer: checks the gate, and asks for a channel when it is closed.

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Header, Kind, MAX_HOSTS};

use super::{Engine, Reach};
use crate::shared::crosspoints::{ANOTHER_MACHINE, Channel};
use crate::shared::layout::{PeerPath, PeerState};
use crate::shared::wire::{Credit, Wire};

/// How a frame leaves the NIC.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    /// Through the crosspoints of an open channel.
    Channel,
    /// Back into this NIC.
    Loopback,
    /// To the port, which puts it on a byte link.
    Port,
}

/// The right to send one frame: an open path, and credit in the ring at its end.
#[derive(Clone, Copy)]
pub(super) struct SendPermit<'a> {
    pub(super) wire: &'a Wire,
    pub(super) credit: Credit,
    pub(super) path: Path,
    pub(super) exit_host: HostId,
}

impl<'a> Engine<'a> {
    /// A permit for a frame with this header, unless there is no credit or no open channel. In the
    /// second case it asks for a channel.
    #[inline(always)]
    pub(super) fn permit(&self, peer: HostId, header: Header) -> Option<SendPermit<'a>> {
        let (_, state) = self.peer(peer);
        let (path, exit_host) = if self.gate_is_open(state) {
            (Path::Channel, HostId(state.exit_host.get() as u32))
        } else {
            self.find_path(peer, header)?
        };
        let wire = self.wire(path, exit_host);
        let credit = self.credit(wire, header)?;
        if self.is_paced() && path == Path::Channel && !self.pace(peer, wire, header) {
            return None;
        }
        Some(SendPermit {
            wire,
            credit,
            path,
            exit_host,
        })
    }

    #[inline(always)]
    pub(super) fn credit(&self, wire: &Wire, header: Header) -> Option<Credit> {
        if header.payload_slots() > 0 && self.shared.is_oversubscribed() {
            // Ranks that share a core share its cache, and many ranks' pages add up.
            wire.ring.rewind_payload_if_drained();
        }
        wire.credit(header)
    }

    /// Tells the far end of the frame just sent.
    #[inline]
    pub(super) fn announce(&self, peer: HostId, sent: SendPermit<'a>) {
        if sent.path == Path::Port {
            return self.shared.call_port(self.id, peer);
        }
        self.shared
            .announce_frames(sent.wire, self.id, sent.exit_host);
    }

    /// Tells the port when a channel has carried its first frames, and so may be revoked.
    #[inline]
    pub(super) fn report_use(&self, peer: HostId) {
        let (_, state) = self.peer(peer);
        if state.used_channel.get() != state.channel.get() {
            self.report_first_use(peer, state);
        }
    }

    /// Asks that `waiter` be woken when any peer in the backlog gives credit.
    pub(crate) fn request_credit(&self, waiter: u32) {
        for peer in self.host.engine.backlog.iter() {
            self.wire(self.path(peer), peer).ring.request_credit(waiter);
        }
    }

    #[inline]
    fn gate_is_open(&self, state: &PeerState) -> bool {
        self.gates.is_open(Channel(state.channel.get() as u32))
    }

    pub(super) fn path(&self, peer: HostId) -> Path {
        if peer == self.id {
            Path::Loopback
        } else if self.host.inbox.0.reaches(peer, PeerPath::Framed) {
            Path::Port
        } else {
            Path::Channel
        }
    }

    #[inline]
    fn wire(&self, path: Path, exit_host: HostId) -> &'a Wire {
        match path {
            Path::Port => &self.outgoing(exit_host).departures,
            Path::Channel | Path::Loopback => self.wire_to(exit_host),
        }
    }

    #[cold]
    fn find_path(&self, peer: HostId, header: Header) -> Option<(Path, HostId)> {
        let path = self.path(peer);
        if path != Path::Channel {
            return Some((path, peer));
        }
        let has_credit = || self.wire(path, peer).credit(header).is_some();
        Some((path, self.find_channel(peer, has_credit)?))
    }

    /// Whether a channel is open to `peer`, which is on another machine. If not, it asks for one as
    /// [`Engine::find_channel`] does.
    pub(super) fn has_channel_to_machine(
        &self,
        peer: HostId,
        has_credit: impl FnOnce() -> bool,
    ) -> bool {
        let (_, state) = self.peer(peer);
        if !self.gate_is_open(state) && self.find_channel(peer, has_credit).is_none() {
            return false;
        }
        let leaves = state.exit_host.get() == u64::from(ANOTHER_MACHINE.0);
        if !leaves {
            self.reject(peer, state, Header::new(Kind::Message, self.id, 0));
        }
        leaves
    }

    /// Where a newly granted channel to `peer` leads. Without one, it asks for one.
    fn find_channel(&self, peer: HostId, has_credit: impl FnOnce() -> bool) -> Option<HostId> {
        let (_, state) = self.peer(peer);
        let granted = Channel(self.host.inbox.0.grants[peer.index()].read());
        if u64::from(granted.0) != state.channel.get() {
            let exit_host = self.shared.crosspoints.walk(self.id, granted);
            let open = self.gates.is_open(granted);
            if open && exit_host.is_none() {
                // The fabric is changing crosspoints: let it finish. Disarming keeps the rank from
                // sleeping before it has walked them again.
                std::thread::yield_now();
                self.host.inbox.0.interrupt.disarm();
                return None;
            }
            state.channel.set(granted.0.into());
            self.set_token_pending(state, false);
            if let (true, Some(exit_host)) = (open, exit_host) {
                state.exit_host.set(exit_host.0.into());
                return Some(exit_host);
            }
        }
        // Without credit the channel would hold its lanes and carry nothing, so none is asked for.
        if !state.token_pending.is_set() && has_credit() {
            self.set_token_pending(state, true);
            if self.reach == Reach::Process {
                self.host.engine.lock.promise_full_fence();
            }
            self.shared.call_port(self.id, peer);
        }
        None
    }

    /// Has the next frame for `peer` look for its grant again, or ask for a channel.
    pub(crate) fn forget_channel(&self, peer: HostId) {
        let (_, state) = self.peer(peer);
        state.channel.set(0);
        self.set_token_pending(state, false);
    }

    pub(super) fn set_token_pending(&self, state: &PeerState, out: bool) {
        let change = u64::from(out).wrapping_sub(state.token_pending.get());
        self.host.engine.tokens_pending.add(change);
        state.token_pending.set(out.into());
    }

    #[cold]
    fn report_first_use(&self, peer: HostId, state: &PeerState) {
        state.used_channel.set(state.channel.get());
        if state.exit_host.get() == u64::from(peer.0) && !self.is_paced() {
            state.warm_channel.set(state.channel.get());
        }
        self.host.mailbox.0.used.raise(peer.index() % MAX_HOSTS);
        self.shared.common.attention.raise(self.id.index());
        // Unless a token waits for the lane, the fabric can read this when it next wakes.
        if self.gates.is_contended(Channel(state.channel.get() as u32))
            || self.host.engine.tokens_pending.is_set()
        {
            self.shared.call_fabric(self.id);
        }
    }
}
