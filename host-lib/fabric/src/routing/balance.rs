//! Picks one link for each switch and destination, so that links carry equal shares of the paths.

use pioneer_protocol::HostId;

use super::equal_links::EqualLinks;
use super::graph::{Graph, Link};
use super::paths::Paths;
use super::table::{Entry, Table};
use crate::progress::{Meter, OnProgress};

/// How much work the improving passes may do in all. It bounds their time on large fabrics without
/// a clock, so that every machine computes the same routes.
const IMPROVEMENT_BUDGET: usize = 1_000_000_000;
/// Finding a switch's paths is as much work as this many hosts' routes.
const SEARCH_WORK: usize = 6;
/// Costs that differ by less than this share are equal.
const ROUNDING: f64 = 1e-9;
const MAX_PASSES: usize = 16;
/// Improvement stops after this many passes that leave the busiest link as it was.
const MAX_STALLED_PASSES: usize = 3;

/// The first choice where both ways around a ring have the same length: successive destinations
/// alternate between them.
pub(crate) struct TieBreak {
    /// Whether each link runs the way that its coordinate rises.
    pub(crate) link_rises: Vec<bool>,
    /// Whether each switch's first host is reached by rising links.
    pub(crate) first_host_rises: Vec<bool>,
}

/// Fills the tables for the hosts on `destinations`, which are served in that order.
pub(crate) fn balanced_table(
    graph: &Graph,
    paths: &mut Paths,
    destinations: &[usize],
    ties: Option<&TieBreak>,
    progress: OnProgress,
) -> Table {
    let mut table = Table::new(graph);
    let mut balancer = Balancer::new(graph);
    let mut pass = |stage, serve: &mut dyn FnMut(&Paths, &[HostId], &mut Table)| {
        let mut meter = Meter::new(progress, stage, destinations.len());
        for &switch in destinations {
            paths.aim_at(switch);
            let hosts = graph.hosts_on[switch].iter();
            let (compute, others): (Vec<_>, Vec<HostId>) =
                hosts.partition(|host| graph.is_compute[host.index()]);
            serve(paths, &compute, &mut table);
            for host in others {
                paths.pick(table.toward_mut(host), |_, choices| {
                    host.index() % choices.len()
                });
            }
            meter.advance();
        }
    };

    let is_one_rate = graph
        .links
        .windows(2)
        .all(|pair| pair[0].slowness == pair[1].slowness);
    let mut equals = EqualLinks::new(graph);
    pass("routing", &mut |paths, hosts, table| {
        if ties.is_none() && is_one_rate {
            return equals.choose(paths, hosts, table, &mut balancer.load);
        }
        for (rank, &host) in hosts.iter().enumerate() {
            let is_preferred = |link: usize| {
                ties.is_none_or(|ties| {
                    let rises = ties.first_host_rises[paths.order[0] as usize] == (rank % 2 == 0);
                    ties.link_rises[link] == rises
                })
            };
            balancer.choose(paths, table.toward_mut(host), is_preferred);
        }
    });
    // All of a switch's choices have the same length, so no choice changes the mean load.
    let mean = balancer.load.iter().sum::<u64>() as f64 / capacity(&graph.links);
    let floor = least_possible_peak(graph).max(mean.ceil());
    let (mut best, mut stalled) = (f64::INFINITY, 0);
    for _ in 0..(IMPROVEMENT_BUDGET / work_of_a_pass(graph).max(1)).min(MAX_PASSES) {
        let peak = peak(graph, &balancer.load);
        (best, stalled) = if peak < best {
            (peak, 0)
        } else {
            (best, stalled + 1)
        };
        if peak <= floor || stalled == MAX_STALLED_PASSES || !balancer.worth_another_pass {
            break;
        }
        balancer.start_pass(peak);
        pass("balancing", &mut |paths, hosts, table| {
            for &host in hosts {
                balancer.improve(paths, table.toward_mut(host));
            }
        });
    }
    table
}

/// Roughly how many times a pass over all destinations looks at a link.
pub(crate) fn work_of_a_pass(graph: &Graph) -> usize {
    (graph.attachments.len() + SEARCH_WORK * graph.edge_switches().count()) * graph.links.len()
}

/// How many links of the usual data rate `links` are worth.
fn capacity(links: &[Link]) -> f64 {
    links
        .iter()
        .map(|link| 1.0 / f64::from(link.slowness))
        .sum()
}

/// The load of the busiest link, weighted by its data rate.
pub(crate) fn peak(graph: &Graph, load: &[u64]) -> f64 {
    let weighted = graph
        .links
        .iter()
        .zip(load)
        .map(|(link, &n)| n as f64 * f64::from(link.slowness));
    weighted.fold(0.0, f64::max)
}

/// No routes have a lower [`peak`]: a switch's hosts reach all others over its own links.
pub(crate) fn least_possible_peak(graph: &Graph) -> f64 {
    let parts = graph.parts(|_| true);
    let in_part = graph.compute_hosts_by_part(&parts);
    let bound = |switch: usize| {
        let capacity = capacity(&graph.links[graph.links_from(switch)]);
        let (own, hosts) = (graph.compute_hosts[switch], in_part[parts[switch] as usize]);
        if capacity > 0.0 {
            (own * (hosts - own)) as f64 / capacity
        } else {
            0.0
        }
    };
    graph.edge_switches().map(bound).fold(0.0, f64::max).ceil()
}

struct Balancer<'a> {
    graph: &'a Graph,
    /// The paths on each link.
    load: Vec<u64>,
    /// What one more path adds to each link's cost.
    marginal_cost: Vec<f64>,
    /// Scales loads so that the link that was busiest when the pass began costs 1.
    scale: f64,
    worth_another_pass: bool,
    // For the destination at hand, by switch:
    /// The hosts whose paths come through.
    flow: Vec<u64>,
    /// The link forwarded on.
    exit: Vec<usize>,
    /// The marginal cost of the rest of the path.
    onward_cost: Vec<f64>,
    /// The position in the order of [`Paths`].
    position: Vec<usize>,
}

impl<'a> Balancer<'a> {
    fn new(graph: &'a Graph) -> Self {
        let (links, switches) = (graph.links.len(), graph.switches());
        Self {
            graph,
            load: vec![0; links],
            marginal_cost: vec![0.0; links],
            scale: 1.0,
            worth_another_pass: true,
            flow: vec![0; switches],
            exit: vec![0; switches],
            onward_cost: vec![0.0; switches],
            position: vec![0; switches],
        }
    }

    fn start_flows(&mut self) {
        self.flow.copy_from_slice(&self.graph.compute_hosts);
    }

    /// Has each switch take its least loaded choice, among the preferred if any is.
    ///
    /// The switches of a regular fat tree stay in step as they do so, which gives each destination
    /// a way down of its own.
    fn choose(
        &mut self,
        paths: &Paths,
        entries: &mut [Entry],
        is_preferred: impl Fn(usize) -> bool,
    ) {
        self.start_flows();
        entries[paths.order[0] as usize] = Entry::DELIVER;
        for &switch in paths.order[1..].iter().rev() {
            let switch = switch as usize;
            let flow = self.flow[switch];
            let link = cheapest(paths.choices(switch), |link| {
                let penalty = if is_preferred(link) {
                    0
                } else {
                    u64::from(u32::MAX)
                };
                (self.load[link] + flow + penalty) as f64
                    * f64::from(self.graph.links[link].slowness)
            });
            entries[switch] = Entry::forward(self.graph, switch, link);
            self.load[link] += flow;
            self.flow[self.graph.links[link].to as usize] += flow;
        }
    }

    fn start_pass(&mut self, peak: f64) {
        self.scale = 1.0 / peak;
        self.worth_another_pass = false;
        (0..self.load.len()).for_each(|link| self.set_load(link, self.load[link]));
    }

    /// Moves the paths through each switch to another of its choices, if that lowers total cost
    /// and does not raise the peak.
    fn improve(&mut self, paths: &Paths, entries: &mut [Entry]) {
        self.start_flows();
        for (position, &switch) in paths.order.iter().enumerate().rev() {
            let switch = switch as usize;
            self.position[switch] = position;
            if let Some(link) = entries[switch].link(self.graph, switch) {
                self.exit[switch] = link;
                self.flow[self.graph.links[link].to as usize] += self.flow[switch];
            }
        }
        self.onward_cost[paths.order[0] as usize] = 0.0;
        for &switch in &paths.order[1..] {
            let switch = switch as usize;
            let marginal_cost = |this: &Self, link: usize| {
                this.marginal_cost[link] + this.onward_cost[this.far_end(link)]
            };
            let best = cheapest(paths.choices(switch), |link| marginal_cost(self, link));
            if self.flow[switch] == 0 {
                self.exit[switch] = best;
            } else if marginal_cost(self, best) < marginal_cost(self, self.exit[switch]) {
                self.divert_if_better(switch, best);
            }
            self.onward_cost[switch] = marginal_cost(self, self.exit[switch]);
            entries[switch] = Entry::forward(self.graph, switch, self.exit[switch]);
        }
    }

    fn divert_if_better(&mut self, switch: usize, link: usize) {
        let flow = self.flow[switch] as i64;
        let (mut before, mut after, mut raises_the_peak) = (0.0, 0.0, false);
        self.for_each_change(switch, link, |this, link, sign| {
            before += this.cost(link, this.load[link]);
            let cost = this.cost(link, this.load[link].saturating_add_signed(sign * flow));
            after += cost;
            raises_the_peak |= cost > 1.0 + ROUNDING;
        });
        if raises_the_peak || after >= before * (1.0 - ROUNDING) {
            return;
        }
        self.for_each_change(switch, link, |this, link, sign| {
            this.set_load(link, this.load[link].saturating_add_signed(sign * flow));
            let from = this.graph.links[link].from as usize;
            if from != switch {
                this.flow[from] = this.flow[from].saturating_add_signed(sign * flow);
            }
        });
        self.exit[switch] = link;
        self.worth_another_pass = true;
    }

    /// Visits the links that a path loses (-1) and gains (+1) if it leaves `switch` by `link`.
    fn for_each_change(
        &mut self,
        switch: usize,
        link: usize,
        mut visit: impl FnMut(&mut Self, usize, i64),
    ) {
        let (mut old, mut new) = (self.exit[switch], link);
        visit(self, old, -1);
        visit(self, new, 1);
        while self.far_end(old) != self.far_end(new) {
            if self.position[self.far_end(old)] > self.position[self.far_end(new)] {
                old = self.exit[self.far_end(old)];
                visit(self, old, -1);
            } else {
                new = self.exit[self.far_end(new)];
                visit(self, new, 1);
            }
        }
    }

    /// The eighth power of a link's weighted load, so that the busiest links outweigh the rest.
    #[inline]
    fn cost(&self, link: usize, load: u64) -> f64 {
        let share = load as f64 * f64::from(self.graph.links[link].slowness) * self.scale;
        let fourth = (share * share) * (share * share);
        fourth * fourth
    }

    fn set_load(&mut self, link: usize, load: u64) {
        self.load[link] = load;
        self.marginal_cost[link] = self.cost(link, load + 1) - self.cost(link, load);
    }

    #[inline]
    fn far_end(&self, link: usize) -> usize {
        self.graph.links[link].to as usize
    }
}

/// The first of `links` that has the least `cost`.
#[inline]
fn cheapest(links: &[u32], cost: impl Fn(usize) -> f64) -> usize {
    let (mut best, mut least) = (links[0] as usize, f64::INFINITY);
    for &link in links {
        let cost = cost(link as usize);
        if cost < least {
            (best, least) = (link as usize, cost);
        }
    }
    best
}
