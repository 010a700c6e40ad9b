//! Follows many routes side by side.
//!
//! In a large fabric each hop of a route is a cache miss, which names the next. Routes that take
//! their hops in step wait for their misses together.

use pioneer_net::cache;
use pioneer_protocol::{Hop, HostId, LaneClass, PortId};

use super::table::Entry;
use super::{Lanes, Routes};

struct Walk<'r> {
    pair: usize,
    entries: &'r [Entry],
    switch: usize,
    held: Option<Lanes>,
    last_port: PortId,
}

impl Routes {
    /// Calls `take` for each hop of the [route](Self::route) of each of `pairs`, with the pair's
    /// place and whether the hop is the last. A route that leads nowhere, or has more than
    /// `most_hops`, gets no last hop.
    pub(crate) fn follow_side_by_side(
        &self,
        pairs: &[(HostId, HostId)],
        most_hops: usize,
        mut take: impl FnMut(usize, Hop, bool),
    ) {
        let graph = &self.graph;
        let start = |(pair, &(source, destination)): (usize, &(HostId, HostId))| {
            let ((switch, _), (_, last_port)) =
                (graph.attachment(source)?, graph.attachment(destination)?);
            Some(Walk {
                pair,
                entries: self.table.toward(destination),
                switch: switch.index(),
                held: None,
                last_port,
            })
        };
        let hop = |port, class| Hop {
            port,
            class: LaneClass(class),
        };
        let mut walks: Vec<_> = pairs.iter().enumerate().filter_map(start).collect();
        for _ in 0..most_hops {
            (walks.iter()).for_each(|walk| cache::fetch(&walk.entries[walk.switch]));
            walks.retain_mut(|walk| {
                let entry = walk.entries[walk.switch];
                if entry == Entry::DELIVER {
                    take(walk.pair, hop(walk.last_port, 0), true);
                }
                let link = entry.link(graph, walk.switch);
                link.inspect(|&link| cache::fetch(&graph.links[link].port));
                walk.held = link.map(|link| self.onto(walk.held, link));
                link.is_some()
            });
            for walk in &mut walks {
                if let Some(Lanes { link, class }) = walk.held {
                    take(walk.pair, hop(graph.links[link].port, class), false);
                    walk.switch = graph.links[link].to as usize;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builtin, CableId, Manager, RouteOptions};

    #[test]
    fn the_routes_are_those_that_are_looked_up_one_by_one() {
        const MOST_HOPS: usize = 5;
        for shape in ["ring:12", "torus:5x4", "fattree:4x3"] {
            let topology = shape.parse::<Builtin>().unwrap().build(None).unwrap();
            let hosts = || (0..=topology.hosts().len() as u32).map(HostId);
            let pairs = Vec::from_iter(hosts().flat_map(|a| hosts().map(move |b| (a, b))));
            for cable in (0..topology.cables().len() as u32).map(CableId) {
                let mut manager = Manager::new(topology.clone(), RouteOptions::default()).unwrap();
                manager.set_cable_up(cable, false);
                manager.reroute();
                let (routes, mut found) = (manager.routes(), vec![(vec![], false); pairs.len()]);
                routes.follow_side_by_side(&pairs, MOST_HOPS, |pair, hop, is_last| {
                    found[pair].0.push(hop);
                    found[pair].1 = is_last;
                });
                for (&(from, to), (hops, has_arrived)) in pairs.iter().zip(found) {
                    let route = routes.route(from, to).ok().map(|route| route.to_vec());
                    let route = route.filter(|hops| hops.len() <= MOST_HOPS);
                    assert_eq!(
                        has_arrived.then_some(hops),
                        route,
                        "{shape}: {from} to {to}"
                    );
                }
            }
        }
    }
}
