//! A cache of what the commonest calls look up.
//!
//! An MPI sends and receives through one endpoint. Looking up that, then its address vector, then
//! the peer's name would be a chain of dependent loads on the path of every message.
//!
//! Only `inject`, `send_plain`, `receive` and `read_queue` use the cache. They are forced inline into their C entry
//! points, with the guard, because callgrind counts more instructions for a message otherwise.

use super::ep::{Ep, NO_ID};
use super::messages::CONFIRMED;
use super::{Name, State};
use crate::abi::{FI_COMPLETION, FI_INJECT, FI_RECV, FI_SEND};

/// Describes the first endpoint that has no counter of messages, reports every receive and has
/// `FI_DIRECTED_RECV`. Its ids are [`NO_ID`] if there is no such endpoint.
pub(super) struct FastPath {
    pub(super) ep: usize,
    /// Where its receives are reported.
    pub(super) queue: usize,
    /// Where its sends are reported, if each gets an entry as soon as its buffer is free.
    pub(super) send_queue: usize,
    pub(super) name: Name,
    /// Its vector, up to the first free address.
    peers: Vec<Name>,
}

impl FastPath {
    pub(super) fn none() -> Self {
        Self {
            ep: NO_ID,
            queue: NO_ID,
            send_queue: NO_ID,
            name: Name::default(),
            peers: Vec::new(),
        }
    }

    /// The name at `address`, if `ep` is the cached endpoint and the address is cached.
    pub(super) fn peer(&self, ep: usize, address: u64) -> Option<Name> {
        let peer = self.peers.get(address as usize)?;
        (ep == self.ep).then_some(*peer)
    }
}

impl State {
    /// Must be called whenever an endpoint is bound or closed, or an address vector changes.
    pub(super) fn refresh_fast_path(&mut self) {
        let is_plain = |ep: &Ep| {
            ep.directed
                && ep.counter(FI_SEND | FI_RECV).is_none()
                && ep.receive.flags(None) & FI_COMPLETION != 0
        };
        let mut plain = self.eps.iter().filter(|(_, ep)| is_plain(ep));
        let fast_path = plain.find_map(|(id, ep)| {
            Some(FastPath {
                ep: id,
                queue: ep.receive.queue,
                send_queue: match ep.transmit.flags(None) & (FI_COMPLETION | FI_INJECT | CONFIRMED)
                {
                    FI_COMPLETION => ep.transmit.queue,
                    _ => NO_ID,
                },
                name: ep.name,
                peers: self.vectors.get(ep.vector)?.leading_names().collect(),
            })
        });
        self.fast_path = fast_path.unwrap_or_else(FastPath::none);
    }
}
