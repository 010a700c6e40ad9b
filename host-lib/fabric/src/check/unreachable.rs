//! Counts the pairs that have no route, and explains a few.

use std::collections::HashSet;

use pioneer_protocol::HostId;
use serde::Serialize;

use super::{NamedPort, Names};
use crate::routing::survey::{Survey, Tree};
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
    HostCableDown(HostId),
    NoEntry(SwitchId),
    ForwardingLoop(SwitchId),
}

/// The adapters with no cable to a switch. Each counts as an unreachable host.
fn strays(topology: &Topology) -> Vec<AdapterId> {
    let mut is_host = vec![false; topology.adapters().len()];
    topology
        .hosts()
        .iter()
        .for_each(|host| is_host[host.adapter.index()] = true);
    (0..is_host.len() as u32)
        .map(AdapterId)
        .filter(|adapter| !is_host[adapter.index()])
        .collect()
}

/// All pairs, and the unreachable ones.
pub(super) fn count(topology: &Topology, survey: &Survey) -> (u64, u64) {
    let strays = strays(topology);
    let stray_at = |end: End| match end.node {
        NodeId::Adapter(adapter) => strays.binary_search(&adapter).ok(),
        NodeId::Switch(_) => None,
    };
    let mut back_to_back = HashSet::new();
    for cable in topology.cables() {
        if let [Some(a), Some(b)] = cable.ends().map(stray_at)
            && a != b
        {
            back_to_back.extend([(a, b), (b, a)]);
        }
    }
    let hosts = (topology.hosts().len() + strays.len()) as u64;
    let pairs = hosts * hosts.saturating_sub(1);
    (
        pairs,
        pairs - survey.routed_pairs - back_to_back.len() as u64,
    )
}

pub(super) fn examples(names: &Names, routes: &Routes) -> Vec<UnreachablePair> {
    let (topology, graph) = (names.topology, &routes.graph);
    let mut examples = stray_examples(names);
    let part = graph.parts(|_| true);
    let mut explained = HashSet::new();
    let mut tree = Tree::new(graph);
    for destination in topology.host_ids() {
        tree.follow(routes.table.toward(destination));
        for switch in graph
            .edge_switches()
            .filter(|&switch| tree.length_from(switch).is_none())
        {
            if examples.len() == EXAMPLES {
                return examples;
            }
            let Some(&source) = graph.hosts_on[switch]
                .iter()
                .find(|&&host| host != destination)
            else {
                continue;
            };
            let cause = cause(routes, &part, switch, destination);
            if explained.insert(cause) {
                let (source, destination) = (names.host(source), names.host(destination));
                examples.push(UnreachablePair {
                    source,
                    destination,
                    cause: cause.text(topology),
                });
            }
        }
    }
    examples
}

fn stray_examples(names: &Names) -> Vec<UnreachablePair> {
    let Some(first) = names.topology.host_ids().next() else {
        return Vec::new();
    };
    let example = |adapter: AdapterId| {
        let port = names
            .topology
            .node(adapter)
            .cables()
            .next()
            .map(|(port, _)| port);
        UnreachablePair {
            source: names.host(first),
            destination: names.port(End::new(
                adapter,
                port.unwrap_or(pioneer_protocol::PortId(1)),
            )),
            cause: "the adapter has no cable to a switch".to_owned(),
        }
    };
    strays(names.topology)
        .into_iter()
        .take(EXAMPLES / 2)
        .map(example)
        .collect()
}

fn cause(routes: &Routes, part: &[u32], source: usize, destination: HostId) -> Cause {
    let Some((home, _)) = routes.graph.attachment(destination) else {
        return Cause::HostCableDown(destination);
    };
    let (here, there) = (part[source], part[home.index()]);
    if here != there {
        return Cause::Apart(here.min(there), here.max(there));
    }
    let mut switch = source as u32;
    let mut crossed = vec![switch];
    for lanes in routes.lanes(source, destination) {
        switch = routes.graph.links[lanes.link].to;
        if crossed.contains(&switch) {
            return Cause::ForwardingLoop(SwitchId(switch));
        }
        crossed.push(switch);
    }
    Cause::NoEntry(SwitchId(switch))
}

impl Cause {
    fn text(self, topology: &Topology) -> String {
        match self {
            Self::Apart(..) => "no cables connect them".to_owned(),
            Self::HostCableDown(_) => "the destination's cable is down".to_owned(),
            Self::NoEntry(switch) => format!(
                "the table of {} has no entry for it, or one that leads to the wrong port",
                topology.describe(switch)
            ),
            Self::ForwardingLoop(switch) => {
                format!("the route comes back to {}", topology.describe(switch))
            }
        }
    }
}
