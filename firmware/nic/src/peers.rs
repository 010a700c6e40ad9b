//! A table with an entry for each peer that the NIC talks to: a few of what may be thousands.

use core::fmt::Debug;

use pioneer_protocol::HostId;

use crate::storage::{Full, List, Storage};

/// A map from peers to `V`, sorted by peer.
#[derive(Debug)]
pub(super) struct PeerMap<S: Storage, V: Debug>(S::PerPeer<(HostId, V)>);

impl<S: Storage, V: Debug + Default> PeerMap<S, V> {
    pub(super) fn new() -> Self {
        Self(Default::default())
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() == S::PerPeer::<(HostId, V)>::CAPACITY
    }

    pub(super) fn get(&self, peer: HostId) -> Option<&V> {
        Some(&self.0[self.search(peer).ok()?].1)
    }

    pub(super) fn get_mut(&mut self, peer: HostId) -> Option<&mut V> {
        let index = self.search(peer).ok()?;
        Some(&mut self.0[index].1)
    }

    /// Fails if `peer` is new and the table is full.
    pub(super) fn get_or_default(&mut self, peer: HostId) -> Result<&mut V, Full> {
        let index = match self.search(peer) {
            Ok(index) => index,
            Err(_) if self.is_full() => return Err(Full),
            Err(index) => {
                self.0.insert(index, (peer, V::default()));
                index
            }
        };
        Ok(&mut self.0[index].1)
    }

    pub(super) fn remove(&mut self, peer: HostId) {
        if let Ok(index) = self.search(peer) {
            self.0.remove(index);
        }
    }

    /// Visits the peers in order, and keeps those for which `keep` holds.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(HostId) -> bool) {
        self.0.retain(|&(peer, _)| keep(peer));
    }

    fn search(&self, peer: HostId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&peer, |&(peer, _)| peer)
    }
}
