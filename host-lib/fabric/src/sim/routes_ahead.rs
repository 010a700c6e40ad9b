//! Looks up routes before hosts need them, since many at once take less time.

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
            let mut found = [Entry::default(); BATCH];
            routes.follow_side_by_side(&self.expected, HOPS, |pair, hop, is_last| {
                let (entry, (source, destination)) = (&mut found[pair], self.expected[pair]);
                entry.hops[usize::from(entry.length)] = hop;
                entry.length += 1;
                if is_last {
                    entry.destination = destination;
                    let entries = &mut self.by_source[source.index()].0;
                    *entries = [*entry, entries[0]];
                }
            });
            self.expected.clear();
        }
        self.expected.push((source, destination));
    }

    /// The routes have changed.
    pub(super) fn clear(&mut self) {
        self.by_source.fill(Entries::default());
    }
}
