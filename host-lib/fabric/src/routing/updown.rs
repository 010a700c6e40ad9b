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
    let mut sources: Vec<usize> = graph.compute_switches().collect();
    sources.sort_by_key(|&switch| graph.compute_hosts[switch]);
    let alike = sources.chunk_by(|&a, &b| graph.compute_hosts[a] == graph.compute_hosts[b]);
    for sources in alike.flat_map(|sources| sources.chunks(u64::BITS as usize)) {
        add_distances(graph, sources, graph.compute_hosts[sources[0]], &mut total);
    }
    total
}

/// Adds `weight` times each switch's distance from each of `sources`. Every source has a bit, so
/// that one breadth-first search serves them all.
fn add_distances(graph: &Graph, sources: &[usize], weight: u64, total: &mut [u64]) {
    let (mut seen, mut arriving) = (vec![0_u64; total.len()], vec![0_u64; total.len()]);
    let mut frontier = Vec::new();
    for (bit, &source) in sources.iter().enumerate() {
        seen[source] = 1 << bit;
        frontier.push((source, seen[source]));
    }
    let (mut reached, mut distance) = (Vec::new(), 0);
    while !frontier.is_empty() {
        distance += 1;
        for (switch, searches) in frontier.drain(..) {
            for next in graph.neighbours(switch) {
                let new = searches & !seen[next];
                if new != 0 && arriving[next] == 0 {
                    reached.push(next);
                }
                seen[next] |= new;
                arriving[next] |= new;
            }
        }
        for switch in reached.drain(..) {
            let searches = std::mem::take(&mut arriving[switch]);
            total[switch] += weight * distance * u64::from(searches.count_ones());
            frontier.push((switch, searches));
        }
    }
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
