//! One process's descriptors for the connections of one NIC, and the sending that needs them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use pioneer_protocol::HostId;

use super::send::Sender;
use crate::engine::Engine;

/// By peer, each with its generation.
#[derive(Default)]
pub(crate) struct Connections(Vec<Option<(u32, OwnedFd)>>);

impl Connections {
    pub(crate) fn get(&self, peer: HostId) -> Option<(u32, BorrowedFd<'_>)> {
        let (generation, socket) = self.0.get(peer.index())?.as_ref()?;
        Some((*generation, socket.as_fd()))
    }

    /// Gives the connection that this replaces.
    pub(crate) fn set(&mut self, peer: HostId, new: Option<(u32, OwnedFd)>) -> Option<OwnedFd> {
        if self.0.len() <= peer.index() {
            self.0.resize_with(peer.index() + 1, || None);
        }
        std::mem::replace(&mut self.0[peer.index()], new).map(|(_, socket)| socket)
    }

    /// Writes to every peer that has something waiting. Says whether anything went.
    pub(crate) fn transmit(&self, engine: &Engine<'_>) -> bool {
        let (inbox, state) = (&engine.host.inbox.0, &engine.host.engine);
        if inbox.tcp_changed.any() {
            let changed = inbox.tcp_changed.take();
            changed.for_each(|peer| engine.add_to_backlog(HostId(peer as u32)));
        }
        let mut moved = false;
        state.holds_messages.set(0);
        state.tcp_backlog.retain(|peer| {
            let (sender, (_, peer_state)) = (Sender::new(engine, peer), engine.peer(peer));
            let newest = engine.outgoing(peer).tcp.generation.read();
            let has_work = if peer_state.lost.is_set() {
                engine.discard_queues(peer);
                false
            } else {
                moved |= sender.transmit(self.get(peer).filter(|&(held, _)| held == newest));
                sender.has_work()
            };
            peer_state.in_backlog.set(has_work.into());
            has_work
        });
        moved
    }
}
