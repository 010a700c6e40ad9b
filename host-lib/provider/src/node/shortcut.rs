//! What the commonest calls need to know, worked out ahead of them.
//!
//! An MPI sends through one plain endpoint. Looking it up, and its vector, and then the name, would
//! be a chain of loads on the path of every message.

use super::ep::{Ep, NOWHERE};
use super::{Name, Node};
use crate::abi::{FI_COMPLETION, FI_RECV, FI_SEND};

/// The first endpoint that counts no message, reports every receive and lets it name its source.
pub(super) struct Shortcut {
    pub(super) ep: usize,
    /// Where its receives are reported.
    pub(super) queue: usize,
    pub(super) name: Name,
    /// Its vector, up to the first free address.
    peers: Vec<Name>,
}

impl Shortcut {
    pub(super) fn none() -> Self {
        Self {
            ep: NOWHERE,
            queue: NOWHERE,
            name: Name::default(),
            peers: Vec::new(),
        }
    }

    /// The name at `address`, if `ep` is the endpoint.
    #[inline(always)]
    pub(super) fn peer(&self, ep: usize, address: u64) -> Option<Name> {
        let peer = self.peers.get(address as usize)?;
        (ep == self.ep).then_some(*peer)
    }
}

impl Node {
    /// To be called whenever an endpoint's bindings or a vector change.
    pub(super) fn renew_shortcut(&mut self) {
        let is_plain = |ep: &Ep| {
            ep.directed
                && ep.counter(FI_SEND | FI_RECV).is_none()
                && ep.receive.flags(None) & FI_COMPLETION != 0
        };
        let mut plain = self.eps.iter().filter(|(_, ep)| is_plain(ep));
        let shortcut = plain.find_map(|(id, ep)| {
            Some(Shortcut {
                ep: id,
                queue: ep.receive.queue,
                name: ep.name,
                peers: self.vectors.get(ep.vector)?.leading_names().collect(),
            })
        });
        self.shortcut = shortcut.unwrap_or_else(Shortcut::none);
    }
}
