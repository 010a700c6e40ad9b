//! Looks up routes before hosts need them.
//!
//! In a large fabric each hop of a route is a cache miss, which names the next. Many routes that
//! are followed side by side wait for theirs together.

use pioneer_net::cache::fetch;
use pioneer_protocol::{Hop, HostId};

use super::routing::Routing;

/// How many routes are looked up together.
const BATCH: usize = 32;
/// The longest route that is kept.
const HOPS: usize = 13;

#[derive(Clone, Copy, Default)]
struct Entry {
    destination: HostId,
    /// Zero if it has no route.
    length: u8,
    hops: [Hop; HOPS],
}

/// A host's newest route and the one before, which may still wait for a lane.
#[derive(Clone, Default)]
#[repr(align(64))]
struct Entries([Entry; 2]);

pub(super) struct RoutesAhead {
    by_source: Vec<Entries>,
    expected: Vec<(HostId, HostId)>,
}

impl RoutesAhead {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            by_source: vec![Entries::default(); hosts],
            expected: Vec::new(),
        }
    }

    /// The route, if it has been looked up and exists.
    #[inline]
    pub(super) fn get(&self, source: HostId, destination: HostId) -> Option<&[Hop]> {
        let mut entries = self.by_source[source.index()].0.iter();
        let entry = entries.find(|entry| entry.destination == destination && entry.length > 0)?;
        Some(&entry.hops[..entry.length.into()])
    }

    /// Starts to bring the routes of `source` into the cache.
    #[inline]
    pub(super) fn fetch(&self, source: HostId) {
        fetch(&self.by_source[source.index()]);
    }

    /// The next message of `source` will go to `destination`.
    pub(super) fn expect(&mut self, source: HostId, destination: HostId, routing: &dyn Routing) {
        let Some(routes) = routing.tables() else {
            return;
        };
        if self.expected.len() == BATCH {
            routes.fetch(&self.expected);
            for (source, destination) in self.expected.drain(..) {
                let route = routes.route(source, destination);
                if let Some(route) = route.as_ref().ok().filter(|route| route.len() <= HOPS) {
                    let [newest, older] = &mut self.by_source[source.index()].0;
                    *older = *newest;
                    (newest.destination, newest.length) = (destination, route.len() as u8);
                    newest.hops[..route.len()].copy_from_slice(route);
                }
            }
        }
        self.expected.push((source, destination));
    }

    /// The routes have changed.
    pub(super) fn clear(&mut self) {
        self.by_source.fill(Entries::default());
    }
}
