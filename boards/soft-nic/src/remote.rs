//! The fabric's side of pairs that talk over TCP: it hands their connections to the ranks, and
//! writes what a rank leaves behind.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};

use pioneer_protocol::HostId;
use rustix::net::{Shutdown, shutdown};

use crate::attach::Handover;
use crate::engine::Engine;
use crate::engine::tcp::Connections;
use crate::shared::Shared;

/// The fabric stops watching a rank that has held no message for this many looks.
const IDLE_LOOKS: u32 = 32;

/// What the fabric keeps for one NIC.
#[derive(Default)]
pub(crate) struct RemotePeers {
    pub(crate) connections: Connections,
    /// The socket of its rank, once that has attached.
    pub(crate) rank: Option<OwnedFd>,
    /// The peers whose newest connection the rank has not been sent.
    unsent: VecDeque<HostId>,
    /// The rank's count of held messages at the last look, and how many looks have found it so.
    messages_held: u64,
    idle_looks: u32,
}

impl RemotePeers {
    /// The rank has ended: its transfers are dropped, and each connection says so behind its
    /// messages. If it `was_stepping`, it may have died between a write and its count, so new
    /// connections have to start from what was acknowledged.
    pub(crate) fn evict_rank(&self, engine: &Engine<'_>, was_stepping: bool) {
        engine.host.inbox.0.has_exited.write(1);
        engine.host.engine.holds_messages.set(0);
        if was_stepping {
            engine.host.engine.tcp_backlog.retain(|_| false);
        }
        for peer in engine.peers().filter(|&peer| engine.is_remote(peer)) {
            if was_stepping {
                engine.peer(peer).1.in_backlog.set(0);
                engine.forget_channel(peer);
            }
            let sends = &engine.host.bar.peers[peer.index()].sends;
            sends.head.write(sends.tail.read());
            if let Some((_, socket)) = self.connections.get(peer) {
                engine.host.inbox.0.tcp_changed.raise(peer.index());
                if was_stepping {
                    // Whoever watches the socket then makes a new connection.
                    let _ = shutdown(socket, Shutdown::Both);
                }
            }
        }
    }
}

/// What one NIC has written to a peer on another machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sent {
    /// Messages and bursts, repeats included.
    pub frames: u64,
    /// The repeats among them.
    pub resent: u64,
    /// The application's bytes, each counted once.
    pub payload_bytes: u64,
}

/// One NIC's connections, as the fabric's process sees them.
pub struct Remote<'a> {
    pub(crate) shared: &'a Shared<'a>,
    pub(crate) host: HostId,
    pub(crate) peers: &'a mut RemotePeers,
}

impl Remote<'_> {
    /// Gives the pair a connection that has proved the job's key, in place of any other.
    pub fn connect(&mut self, peer: HostId, socket: OwnedFd) {
        self.disconnect(peer);
        let generation = &self.shared.outgoing(self.host, peer).tcp.generation;
        let new = generation.read() + 1;
        self.peers.connections.set(peer, Some((new, socket)));
        generation.write(new);
        (self.shared.host(self.host).inbox.0.tcp_changed).raise(peer.index());
        self.peers.unsent.push_back(peer);
        self.hand_over();
    }

    /// Ends the pair's connection, for the rank and for the other machine too.
    pub fn disconnect(&mut self, peer: HostId) {
        if let Some(socket) = self.peers.connections.set(peer, None) {
            let _ = shutdown(socket, Shutdown::Both);
        }
        self.peers.unsent.retain(|&other| other != peer);
    }

    /// Both ranks have exited, so nothing more is sent.
    pub fn close(&mut self, peer: HostId) {
        self.disconnect(peer);
        self.peers.rank = None;
        self.shared.peer_states(self.host)[peer.index()].lost.set(1);
    }

    /// Sends the rank its new connections, as far as its socket takes them. Call it again later.
    pub fn hand_over(&mut self) {
        let (inbox, peers) = (&self.shared.host(self.host).inbox.0, &mut *self.peers);
        while let (Some(rank), Some(&peer)) = (&peers.rank, peers.unsent.front())
            && let Some((generation, socket)) = peers.connections.get(peer)
            && (Handover { peer, generation }).send(rank.as_fd(), socket)
        {
            peers.unsent.pop_front();
            inbox.handed_over.write(inbox.handed_over.read() + 1);
            self.shared.fence_and_wake(self.host);
        }
    }

    /// Whether a message waits for a peer with whom there has never been a connection.
    pub fn awaits_first_connection(&self) -> bool {
        let engine = Engine::in_fabric(self.shared, self.host);
        let mut backlog = engine.host.engine.tcp_backlog.iter();
        backlog.any(|peer| engine.outgoing(peer).tcp.generation.read() == 0)
    }

    /// Lets the rank hold messages back. From now on call [`Remote::look`] at short intervals.
    pub fn watch(&mut self) {
        self.peers.idle_looks = 0;
        self.shared.host(self.host).inbox.0.fabric_watches.write(1);
    }

    /// Says whether the rank has left held messages behind since the last look, so that its NIC
    /// needs a step. `None` says that no more looks are needed.
    pub fn look(&mut self) -> Option<bool> {
        let (nic, peers) = (self.shared.host(self.host), &mut *self.peers);
        let (inbox, held) = (&nic.inbox.0, nic.engine.messages_held.get());
        let is_idle = std::mem::replace(&mut peers.messages_held, held) == held;
        peers.idle_looks = if is_idle { peers.idle_looks + 1 } else { 0 };
        if peers.idle_looks == IDLE_LOOKS {
            // One more look follows, for a message that the rank is holding back just now.
            inbox.fabric_watches.write(0);
        }
        let has_left = is_idle && nic.engine.holds_messages.is_set();
        if has_left {
            inbox
                .left_behind
                .write(inbox.left_behind.read().wrapping_add(1));
        }
        (peers.idle_looks <= IDLE_LOOKS || has_left).then_some(has_left)
    }
}
