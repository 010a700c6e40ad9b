//! What a replayed rank has given its NIC to send.

use std::collections::VecDeque;

use pioneer_protocol::{HostId, Instant};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::replay::Transmission;
use crate::sim::{Context, Frame, SendQueue};

struct Entry {
    sent: Transmission,
    unsent: u64,
    undelivered: u64,
}

/// The entries that have frames for one peer. As in the soft NIC, short messages go ahead of long
/// ones, whose bytes keep their order.
type PeerQueues = [VecDeque<u32>; 2];

pub(super) struct NicQueue {
    id: HostId,
    /// A frame names its entry. One that is given up stays, since its frames may still arrive.
    entries: Slab<Entry>,
    peers: FxHashMap<HostId, PeerQueues>,
    /// What has been pushed and not admitted.
    new: Option<Transmission>,
}

impl NicQueue {
    pub(super) fn new(id: HostId) -> Self {
        Self {
            id,
            entries: Slab::new(),
            peers: FxHashMap::default(),
            new: None,
        }
    }

    /// The host must admit it before the next.
    pub(super) fn push(&mut self, sent: Transmission) {
        self.new = Some(sent);
    }
}

fn destination(sent: &Transmission) -> HostId {
    HostId(sent.destination.into())
}

impl SendQueue for NicQueue {
    fn admit(&mut self, _: Instant, context: &mut Context<'_>) -> Option<HostId> {
        let sent = self.new.take()?;
        let peer = destination(&sent);
        if !self.peers.contains_key(&peer) && context.is_unreachable(self.id, peer) {
            return None;
        }
        // An empty message still takes a frame.
        let bytes = sent.bytes.max(1);
        let key = self.entries.insert(Entry {
            sent,
            unsent: bytes,
            undelivered: bytes,
        });
        self.peers.entry(peer).or_default()[usize::from(sent.is_long)].push_back(key as u32);
        Some(peer)
    }

    fn has_frames_for(&self, peer: HostId) -> bool {
        let mut queues = self.peers.get(&peer).into_iter().flatten();
        queues.any(|queue| !queue.is_empty())
    }

    fn next_frame(&mut self, peer: HostId) -> Option<Frame> {
        let queue = (self.peers.get_mut(&peer)?.iter_mut()).find(|queue| !queue.is_empty())?;
        let message = *queue.front()?;
        let entry = &mut self.entries[message as usize];
        let payload = (entry.unsent).min(pioneer_protocol::Frame::MAX_PAYLOAD as u64);
        entry.unsent -= payload;
        queue.pop_front_if(|_| entry.unsent == 0);
        Some(Frame {
            source: self.id,
            message,
            payload: payload as u16,
        })
    }

    fn acknowledge(&mut self, frame: Frame, _: Instant, context: &mut Context<'_>) -> bool {
        let entry = &mut self.entries[frame.message as usize];
        entry.undelivered -= u64::from(frame.payload);
        if entry.undelivered == 0 {
            let entry = self.entries.remove(frame.message as usize);
            context.arrived.push(entry.sent.id);
        }
        false
    }

    fn resend(&mut self, frame: Frame) -> Option<HostId> {
        let entry = &mut self.entries[frame.message as usize];
        let peer = destination(&entry.sent);
        let queues = self.peers.get_mut(&peer)?;
        if entry.unsent == 0 {
            queues[usize::from(entry.sent.is_long)].push_front(frame.message);
        }
        entry.unsent += u64::from(frame.payload);
        Some(peer)
    }

    /// The replay sees for itself what never arrives, so none is counted.
    fn give_up(&mut self, is_lost: impl Fn(HostId) -> bool) -> u64 {
        self.peers.retain(|&peer, _| !is_lost(peer));
        0
    }
}
