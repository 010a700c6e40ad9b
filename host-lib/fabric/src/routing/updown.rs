//! Decides which way is up.
//!
//! Switches are ranked one by one, each next to one that is ranked already, and a link is *up* if
//! it leads to an earlier switch. So every switch has a way up to the first, and any two switches
//! have a route that goes up and then down, however the fabric is damaged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::graph::{Graph, UNREACHED};
use crate::SwitchId;

const UP: u8 = 0;
const DOWN: u8 = 1;

/// The stage of each link. The switches of an island are ranked together, so that routes between
/// them need not leave it.
pub(crate) fn stages(graph: &Graph, depth: &[u64], island: &[u32]) -> Vec<u8> {
    let rank = ranks(graph, depth, island);
    let is_up = |from: u32, to: u32| rank[to as usize] < rank[from as usize];
    graph
        .links
        .iter()
        .map(|link| if is_up(link.from, link.to) { UP } else { DOWN })
        .collect()
}

/// How far down each switch is: from `roots`, or with none, from the middle of the fabric.
pub(crate) fn depths(graph: &Graph, roots: &[SwitchId]) -> Vec<u64> {
    if roots.is_empty() {
        return remoteness(graph);
    }
    graph
        .distances(roots.iter().map(|root| root.index()))
        .into_iter()
        .map(u64::from)
        .collect()
}

/// Each switch's total distance from the hosts. It is least at the top of a tree, and stays so when
/// leaves are empty or spines have hosts, which misleads a count of levels.
fn remoteness(graph: &Graph) -> Vec<u64> {
    let mut total = vec![0; graph.switches()];
    for switch in graph.compute_switches() {
        let hosts = graph.compute_hosts[switch];
        for (total, distance) in total.iter_mut().zip(graph.distances([switch])) {
            if distance != UNREACHED {
                *total += hosts * u64::from(distance);
            }
        }
    }
    total
}

/// Ranks next, of the switches beside the ranked ones, the one of least depth.
fn ranks(graph: &Graph, depth: &[u64], island: &[u32]) -> Vec<u32> {
    let mut rank = vec![UNREACHED; graph.switches()];
    let mut starts: Vec<usize> = (0..graph.switches()).collect();
    starts.sort_by_key(|&switch| depth[switch]);
    let mut ranked = 0;
    for start in starts {
        let mut frontier = BinaryHeap::from([Reverse((false, depth[start], ranked, start))]);
        while let Some(Reverse((.., switch))) = frontier.pop() {
            if rank[switch] != UNREACHED {
                continue;
            }
            rank[switch] = ranked;
            ranked += 1;
            for next in graph
                .neighbours(switch)
                .filter(|&next| rank[next] == UNREACHED)
            {
                frontier.push(Reverse((
                    island[next] != island[switch],
                    depth[next],
                    ranked,
                    next,
                )));
            }
        }
    }
    rank
}
