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
const MOST_PORTS: usize = 256;

pub(super) struct EqualLinks<'a> {
    graph: &'a Graph,
    /// How many hosts have been served.
    turn: usize,
    /// For each switch and each host at hand, the paths that other switches send through.
    transit: Vec<u64>,
}

impl<'a> EqualLinks<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            turn: 0,
            transit: Vec::new(),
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
        let (graph, count) = (self.graph, hosts.len());
        self.transit.clear();
        self.transit.resize(graph.switches() * count, 0);
        let transit = &mut self.transit[..];
        for &host in hosts {
            table.set(paths.order[0] as usize, host, Entry::DELIVER);
        }
        // Room for a switch's ports, and for each to go to the back again as it is taken.
        let (mut queue, mut flows) = (vec![0; MOST_PORTS + count], vec![0; count]);
        for switch in paths.order[1..].iter().rev().map(|&switch| switch as usize) {
            let (choices, own) = (paths.choices(switch), graph.compute_hosts[switch]);
            let first_link = graph.links_from(switch).start;
            flows.copy_from_slice(&transit[switch * count..][..count]);
            if own > 0 || flows.iter().any(|&flow| flow > 0) {
                // One comparison of these orders by load, and then by link.
                for (key, &link) in queue.iter_mut().zip(choices) {
                    *key = load[link as usize] << LINK_BITS | u64::from(link);
                }
                queue[..choices.len()].sort_unstable();
            }
            let (mut in_turn, mut head) = (self.turn % choices.len(), 0);
            for (rank, (&host, &through)) in hosts.iter().zip(&flows).enumerate() {
                in_turn += 1;
                if in_turn == choices.len() {
                    in_turn = 0;
                }
                // A switch that no path crosses takes its choices in turn.
                let (mut link, flow) = (choices[in_turn] as usize, own + through);
                if flow > 0 {
                    let key = queue[head] + (flow << LINK_BITS);
                    head += 1;
                    insert(&mut queue[head..][..choices.len()], key);
                    link = (key & ((1 << LINK_BITS) - 1)) as usize;
                    load[link] += flow;
                    transit[graph.links[link].to as usize * count + rank] += flow;
                }
                table.set(switch, host, Entry::of_rank(link - first_link));
            }
        }
        self.turn += count;
    }
}

/// Sorts `key` into a queue whose last place is free, which is mostly where it goes.
#[inline]
fn insert(queue: &mut [u64], key: u64) {
    let mut at = queue.len() - 1;
    while at > 0 && queue[at - 1] > key {
        queue[at] = queue[at - 1];
        at -= 1;
    }
    queue[at] = key;
}
