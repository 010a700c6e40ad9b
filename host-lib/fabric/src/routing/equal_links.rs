//! The first choice of links where all have one rate, which is much of the time of routing a tree.
//!
//! Each switch takes its least loaded choice for each host. Only a switch itself loads its links,
//! so it can choose for all the hosts of a destination switch at once, from one sorted queue.

use pioneer_protocol::HostId;

use super::graph::Graph;
use super::paths::Paths;
use super::table::{Entry, Table};

/// The limits on a fabric keep the number of a link within this many bits, and its load in the rest.
const LINK_BITS: u32 = 26;

pub(super) struct EqualLinks<'a> {
    graph: &'a Graph,
    /// How many hosts have been served.
    turn: usize,
    /// For each switch and each host at hand, the paths that other switches send through.
    transit: Vec<u64>,
    /// A switch's choices, each as its load and then its link, so that one comparison orders them.
    queue: Vec<u64>,
}

impl<'a> EqualLinks<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            turn: 0,
            transit: Vec::new(),
            queue: Vec::new(),
        }
    }

    /// Fills the tables for `hosts`, which are on the switch that `paths` lead to.
    pub(super) fn choose(
        &mut self,
        paths: &Paths,
        hosts: &[HostId],
        table: &mut Table,
        load: &mut [u64],
    ) {
        let (graph, queue, count) = (self.graph, &mut self.queue, hosts.len());
        self.transit.clear();
        self.transit.resize(graph.switches() * count, 0);
        let transit = &mut self.transit[..];
        for &host in hosts {
            table.set(paths.order[0] as usize, host, Entry::DELIVER);
        }
        for switch in paths.order[1..].iter().rev().map(|&switch| switch as usize) {
            let (choices, own) = (paths.choices(switch), graph.compute_hosts[switch]);
            let (mut in_turn, mut head) = (self.turn % choices.len(), 0);
            queue.clear();
            for (rank, &host) in hosts.iter().enumerate() {
                in_turn = if in_turn + 1 == choices.len() {
                    0
                } else {
                    in_turn + 1
                };
                let flow = own + transit[switch * count + rank];
                // A switch that no path crosses takes its choices in turn.
                let mut link = choices[in_turn] as usize;
                if flow > 0 {
                    if queue.is_empty() {
                        let key = |&link: &u32| load[link as usize] << LINK_BITS | u64::from(link);
                        queue.extend(choices.iter().map(key));
                        queue.sort_unstable();
                    }
                    let key = queue[head] + (flow << LINK_BITS);
                    head += 1;
                    insert(queue, head, key);
                    link = (key & ((1 << LINK_BITS) - 1)) as usize;
                    load[link] += flow;
                    transit[graph.links[link].to as usize * count + rank] += flow;
                }
                table.set(switch, host, Entry::forward(graph, switch, link));
            }
        }
        self.turn += count;
    }
}

/// Keeps the queue sorted from `head` on. A link that was just taken mostly goes to the very end.
#[inline]
fn insert(queue: &mut Vec<u64>, head: usize, key: u64) {
    let mut at = queue.len();
    queue.push(key);
    while at > head && queue[at - 1] > key {
        queue.swap(at - 1, at);
        at -= 1;
    }
}
