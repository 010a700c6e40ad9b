//! Counts the pairs of compute hosts that have no route, and explains a few.

use std::collections::HashSet;

use pioneer_protocol::{HostId, PortId};
use pioneer_topology::files::Owner;
use pioneer_topology::{Planes, Role};
use serde::Serialize;

use super::Plane;
use crate::names::{NamedPort, Names};
use crate::routing::lids::Lid;
use crate::routing::survey::{Survey, Tree};
use crate::routing::table::Entry;
use crate::{AdapterId, End, NodeId, Routes, SwitchId, Topology};

const EXAMPLES: usize = 10;

/// Two hosts with no route from the one to the other.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UnreachablePair {
    /// The sender.
    pub source: NamedPort,
    /// The receiver.
    pub destination: NamedPort,
    /// Where the route fails.
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cause {
    /// Cables do not join these two parts of the fabric.
    Apart(u32, u32),
    /// That of a host on this switch.
    HostCableDown(SwitchId),
    NoEntry(SwitchId),
    ForwardingLoop(SwitchId),
}

/// The computers' adapters with no cable to a switch. Each counts as an unreachable host.
fn strays(topology: &Topology) -> Vec<AdapterId> {
    let mut is_host = vec![false; topology.adapters().len()];
    topology
        .hosts()
        .iter()
        .for_each(|host| is_host[host.adapter.index()] = true);
    (0..is_host.len() as u32)
        .map(AdapterId)
        .filter(|&adapter| {
            !is_host[adapter.index()] && topology.node(adapter).role() == Role::Ordinary
        })
        .collect()
}

/// The ordered pairs of strays that are cabled to each other.
fn back_to_back(topology: &Topology, strays: &[AdapterId]) -> usize {
    let stray_at = |end: End| match end.node {
        NodeId::Adapter(adapter) => strays.binary_search(&adapter).ok(),
        NodeId::Switch(_) => None,
    };
    let mut pairs = HashSet::new();
    for cable in topology.cables() {
        if let [Some(a), Some(b)] = cable.ends().map(stray_at)
            && a != b
        {
            pairs.extend([(a, b), (b, a)]);
        }
    }
    pairs.len()
}

/// Each plane's switches, hosts and pairs. A pair is reachable if every LID of its receiver is.
pub(super) fn count(
    topology: &Topology,
    planes: &Planes,
    routes: &Routes,
    survey: &Survey,
) -> Vec<Plane> {
    let mut counts = vec![Plane::default(); planes.count()];
    let mut routed = vec![0; planes.count()];
    topology
        .switch_ids()
        .for_each(|switch| counts[planes.of(switch)].switches += 1);
    let mut tree = Tree::new(&routes.graph, routes.graph.compute_switches());
    for host in topology
        .host_ids()
        .filter(|&host| topology.is_compute_host(host))
    {
        let plane = planes.of(topology.host(host).switch);
        counts[plane].hosts += 1;
        routed[plane] +=
            survey.reached_by[host.index()] - lost_on_further_lids(routes, host, &mut tree);
    }
    let strays = strays(topology);
    counts[0].hosts += strays.len() as u64;
    routed[0] += back_to_back(topology, &strays) as u64;
    for (plane, routed) in counts.iter_mut().zip(routed) {
        plane.pairs = plane.hosts * plane.hosts.saturating_sub(1);
        plane.unreachable_pairs = plane.pairs - routed;
    }
    counts
}

/// The senders that reach a host's first LID, but not all its others.
fn lost_on_further_lids(routes: &Routes, host: HostId, tree: &mut Tree) -> u64 {
    let (graph, owner) = (&routes.graph, Owner::Host(host));
    let further = routes
        .further
        .range(Lid::first(owner)..)
        .take_while(|(lid, _)| lid.owner == owner);
    let mut failing = HashSet::new();
    for (_, entries) in further {
        tree.follow(entries);
        failing.extend(
            graph
                .compute_switches()
                .filter(|&switch| tree.length_from(switch).is_none()),
        );
    }
    let home = graph.attachments[host.index()].0.index();
    let lost = failing
        .into_iter()
        .filter(|&switch| routes.arrives(switch, routes.table.toward(host)));
    lost.map(|switch| graph.compute_hosts[switch] - u64::from(switch == home))
        .sum()
}

/// The routers and aggregation nodes that some compute host of their plane does not reach.
pub(super) fn services(
    names: &Names,
    planes: &Planes,
    counts: &[Plane],
    survey: &Survey,
) -> Vec<NamedPort> {
    let topology = names.topology;
    let is_missed = |&host: &HostId| {
        let senders = counts[planes.of(topology.host(host).switch)].hosts;
        !topology.is_compute_host(host) && survey.reached_by[host.index()] < senders
    };
    topology
        .host_ids()
        .filter(is_missed)
        .map(|host| names.host(host))
        .collect()
}

pub(super) fn examples(names: &Names, planes: &Planes, routes: &Routes) -> Vec<UnreachablePair> {
    let (topology, graph) = (names.topology, &routes.graph);
    let mut examples = stray_examples(names);
    let part = graph.parts(|_| true);
    let mut explained = HashSet::new();
    let mut tree = Tree::new(graph, graph.compute_switches());
    for (lid, entries) in routes.lids() {
        let Some(destination) = lid
            .owner
            .host()
            .filter(|&host| topology.is_compute_host(host))
        else {
            continue;
        };
        let plane = planes.of(topology.host(destination).switch);
        tree.follow(entries);
        let fails = |&switch: &usize| {
            tree.length_from(switch).is_none() && planes.of(SwitchId(switch as u32)) == plane
        };
        for switch in graph.compute_switches().filter(fails) {
            if examples.len() == EXAMPLES {
                return examples;
            }
            let is_sender =
                |&&host: &&HostId| host != destination && topology.is_compute_host(host);
            let Some(&source) = graph.hosts_on[switch].iter().find(is_sender) else {
                continue;
            };
            let cause = cause(routes, &part, switch, destination, entries);
            if explained.insert(cause) {
                let which = match lid.offset {
                    0 => String::new(),
                    offset => format!("for its base LID + {offset}, "),
                };
                examples.push(UnreachablePair {
                    source: names.host(source),
                    destination: names.host(destination),
                    cause: which + &cause.text(names),
                });
            }
        }
    }
    examples
}

fn stray_examples(names: &Names) -> Vec<UnreachablePair> {
    let topology = names.topology;
    let Some(first) = topology
        .host_ids()
        .find(|&host| topology.is_compute_host(host))
    else {
        return Vec::new();
    };
    let example = |adapter: AdapterId| {
        let port = topology.node(adapter).cables().next().map(|(port, _)| port);
        UnreachablePair {
            source: names.host(first),
            destination: names.port(End::new(adapter, port.unwrap_or(PortId(1)))),
            cause: "the adapter has no cable to a switch".to_owned(),
        }
    };
    strays(topology)
        .into_iter()
        .take(EXAMPLES / 2)
        .map(example)
        .collect()
}

fn cause(
    routes: &Routes,
    part: &[u32],
    source: usize,
    destination: HostId,
    entries: &[Entry],
) -> Cause {
    let Some((home, _)) = routes.graph.attachment(destination) else {
        return Cause::HostCableDown(routes.graph.attachments[destination.index()].0);
    };
    let (here, there) = (part[source], part[home.index()]);
    if here != there {
        return Cause::Apart(here.min(there), here.max(there));
    }
    let mut switch = source as u32;
    let mut crossed = vec![switch];
    for lanes in routes.lanes(source, entries) {
        switch = routes.graph.links[lanes.link].to;
        if crossed.contains(&switch) {
            return Cause::ForwardingLoop(SwitchId(switch));
        }
        crossed.push(switch);
    }
    Cause::NoEntry(SwitchId(switch))
}

impl Cause {
    fn text(self, names: &Names) -> String {
        match self {
            Self::Apart(..) => "no cables connect them".to_owned(),
            Self::HostCableDown(_) => "the destination's cable is down".to_owned(),
            Self::NoEntry(switch) => format!(
                "the table of {} has no entry for it, or one that leads to a dead or wrong port",
                names.node(switch)
            ),
            Self::ForwardingLoop(switch) => {
                format!("the route comes back to {}", names.node(switch))
            }
        }
    }
}
