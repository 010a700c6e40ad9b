//! Guesses the busiest link after a failure, without routing again.
//!
//! The paths of a lost link are shared among the links beside it: in a tree those of the same
//! switch that lead to the same tier, and otherwise all of that switch's.

use crate::routing::graph::Graph;
use crate::tiers::tiers;

pub(super) struct Estimator<'a> {
    graph: &'a Graph,
    load: &'a [u64],
    /// All 0 unless the fabric is a tree.
    pub(super) tiers: Vec<u32>,
    /// The hosts in the connected part of each switch.
    hosts_in_reach: Vec<u64>,
    peak: u64,
}

impl<'a> Estimator<'a> {
    pub(super) fn new(graph: &'a Graph, load: &'a [u64]) -> Self {
        let parts = graph.parts(|_| true);
        let in_part = graph.compute_hosts_by_part(&parts);
        Self {
            graph,
            load,
            tiers: tiers(graph).unwrap_or_else(|| vec![0; graph.switches()]),
            hosts_in_reach: parts.iter().map(|&part| in_part[part as usize]).collect(),
            peak: load.iter().copied().max().unwrap_or(0),
        }
    }

    pub(super) fn without_cable(&self, link: usize) -> u64 {
        let both = [link, self.graph.links[link].reverse as usize];
        let beside = |link: usize| self.beside(link, 1.0, |other| both.contains(&other));
        both.map(beside).into_iter().fold(self.peak, u64::max)
    }

    pub(super) fn without_switch(&self, switch: usize) -> u64 {
        let graph = self.graph;
        // The paths of its own hosts go with it.
        let own = graph.compute_hosts[switch]
            * (self.hosts_in_reach[switch] - graph.compute_hosts[switch]);
        let leaving: u64 = graph.links_from(switch).map(|link| self.load[link]).sum();
        let share = leaving.saturating_sub(own) as f64 / leaving.max(1) as f64;
        let is_lost = |link: usize| graph.links[link].to as usize == switch;
        let arriving = graph
            .links_from(switch)
            .map(|link| graph.links[link].reverse as usize);
        arriving
            .map(|link| self.beside(link, share, is_lost))
            .fold(self.peak, u64::max)
    }

    /// The mean load of the links beside `link`, in the busier direction, once they have taken
    /// `share` of the paths of those that are lost.
    fn beside(&self, link: usize, share: f64, is_lost: impl Fn(usize) -> bool) -> u64 {
        let links = &self.graph.links;
        let tier = |link: usize| self.tiers[links[link].to as usize];
        let (mut totals, mut left) = ([0.0; 2], 0.0);
        for other in self
            .graph
            .links_from(links[link].from as usize)
            .filter(|&other| tier(other) == tier(link))
        {
            let weight = if is_lost(other) { share } else { 1.0 };
            totals[0] += weight * self.load[other] as f64;
            totals[1] += weight * self.load[links[other].reverse as usize] as f64;
            left += f64::from(u8::from(!is_lost(other)));
        }
        if left == 0.0 {
            0
        } else {
            (totals[0].max(totals[1]) / left).ceil() as u64
        }
    }
}
