//! The requests of the pioneer tokens that are under way. Each stays here while its token travels.

use pioneer_net::cache::fetch_at;
use pioneer_protocol::token::Request;
use pioneer_protocol::{Epoch, Hop, HostId, Route};
use smallvec::SmallVec;

/// Names a request, and says how far its token has come.
#[derive(Clone, Copy, Default)]
pub(super) struct RequestKey {
    key: u32,
    hops_left: u8,
    classes: u8,
    /// A copy, so that the prefetcher can see where the token goes without reading its request.
    next_hop: Hop,
}

impl RequestKey {
    #[inline]
    pub(super) fn hops_left(self) -> u8 {
        self.hops_left
    }

    #[inline]
    pub(super) fn classes(self) -> u8 {
        self.classes
    }

    #[inline]
    pub(super) fn next_hop(self) -> Option<Hop> {
        (self.hops_left > 0).then_some(self.next_hop)
    }
}

#[repr(align(64))]
struct Entry {
    source: HostId,
    destination: HostId,
    epoch: Epoch,
    /// The last hop first.
    hops: SmallVec<[Hop; 16]>,
}

/// The few tokens that are lost with a cable leave their requests here.
#[derive(Default)]
pub(super) struct Requests {
    /// Not a `Slab`, which must read an entry to give its address.
    entries: Vec<Entry>,
    free: Vec<u32>,
}

impl Requests {
    pub(super) fn add(&mut self, request: &Request) -> RequestKey {
        let mut hops = SmallVec::from_slice(&request.route);
        hops.reverse();
        let entry = Entry {
            source: request.source,
            destination: request.destination,
            epoch: request.epoch,
            hops,
        };
        let key = self.free.pop().unwrap_or(self.entries.len() as u32);
        match self.entries.get_mut(key as usize) {
            Some(free) => *free = entry,
            None => self.entries.push(entry),
        }
        RequestKey {
            key,
            hops_left: request.route.len() as u8,
            classes: request.classes,
            next_hop: request.route.first().copied().unwrap_or_default(),
        }
    }

    pub(super) fn take(&mut self, key: RequestKey) -> Request {
        self.free.push(key.key);
        let entry = &self.entries[key.key as usize];
        let hops = entry.hops[..key.hops_left.into()].iter().rev().copied();
        Request {
            source: entry.source,
            destination: entry.destination,
            epoch: entry.epoch,
            classes: key.classes,
            route: Route::from_hops(hops).expect("they came from a route"),
        }
    }

    #[inline]
    pub(super) fn epoch(&self, key: RequestKey) -> Epoch {
        self.entries[key.key as usize].epoch
    }

    #[inline]
    pub(super) fn pop_hop(&self, key: &mut RequestKey) -> Option<Hop> {
        let hop = key.next_hop()?;
        key.hops_left -= 1;
        key.next_hop =
            self.entries[key.key as usize].hops[key.hops_left.saturating_sub(1) as usize];
        Some(hop)
    }

    /// Starts to bring a request into the cache.
    #[inline]
    pub(super) fn fetch(&self, key: RequestKey) {
        fetch_at(&self.entries, key.key as usize);
    }
}
