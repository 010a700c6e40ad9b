//! The first choice of links where all have one rate, which is much of the time of routing a tree.
//!
//! Each switch takes its least loaded choice for each host. Only a switch itself loads its links,
//! so it can choose for all the hosts of a destination switch at once, from one sorted queue.

use pioneer_protocol::HostId;

use super::choices::Choices;
use super::graph::Graph;
use super::table::{Entry, Table};

/// The place of a link among a switch's choices takes this many bits.
const PLACE_BITS: u32 = 8;
const MOST_PORTS: usize = 1 << PLACE_BITS;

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
        paths: &Choices,
        hosts: &[HostId],
        table: &mut Table,
        load: &mut [u64],
    ) {
        let (graph, count) = (self.graph, hosts.len());
        self.transit.clear();
        self.transit.resize(graph.switches() * count, 0);
        let transit = &mut self.transit[..];
        for &host in hosts {
            table.set(paths.destination, host, Entry::DELIVER);
        }
        // Room for a switch's ports, and for each to go to the back again as it is taken.
        let (mut queue, mut flows) = (vec![0; MOST_PORTS + count], vec![0; count]);
        for (switch, choices) in paths.iter().rev() {
            let own = graph.compute_hosts[switch];
            let first_link = graph.links_from(switch).start;
            flows.copy_from_slice(&transit[switch * count..][..count]);
            if own > 0 || flows.iter().any(|&flow| flow > 0) {
                // One comparison of these orders by load, and then by place.
                for (place, (key, choice)) in (0..).zip(queue.iter_mut().zip(choices)) {
                    *key = load[choice.link as usize] << PLACE_BITS | place;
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
                let (mut choice, flow) = (choices[in_turn], own + through);
                if flow > 0 {
                    let key = queue[head] + (flow << PLACE_BITS);
                    head += 1;
                    insert(&mut queue[head..][..choices.len()], key);
                    choice = choices[key as usize % MOST_PORTS];
                    load[choice.link as usize] += flow;
                    transit[choice.to as usize * count + rank] += flow;
                }
                table.set(
                    switch,
                    host,
                    Entry::of_rank(choice.link as usize - first_link),
                );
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
