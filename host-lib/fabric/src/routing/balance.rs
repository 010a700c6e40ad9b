//! Picks one link for each switch and destination, so that links carry equal shares of the paths.

use pioneer_protocol::HostId;

use super::choices::{Choice, Choices, cheapest};
use super::equal_links::EqualLinks;
use super::graph::{Graph, Link};
use super::improve::Improver;
use super::paths::Paths;
use super::table::{Entry, Table};
use crate::progress::{Meter, OnProgress};

/// How much work the improving passes may do in all. It bounds their time on large fabrics without
/// a clock, so that every machine computes the same routes.
const IMPROVEMENT_BUDGET: usize = 1_000_000_000;
/// Finding a switch's paths is as much work as this many hosts' routes.
const SEARCH_WORK: usize = 6;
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
    let mut load = vec![0; graph.links.len()];
    let mut pass = |stage, serve: &mut dyn FnMut(&Choices, &[HostId], &mut Table)| {
        let mut meter = Meter::new(progress, stage, destinations.len());
        Choices::for_each(destinations, graph, paths, |paths| {
            let hosts = graph.hosts_on[paths.destination].iter();
            let (compute, others): (Vec<_>, Vec<HostId>) =
                hosts.partition(|host| graph.is_compute[host.index()]);
            serve(&paths, &compute, &mut table);
            for host in others {
                table.set(paths.destination, host, Entry::DELIVER);
                for (switch, choices) in paths.iter() {
                    let link = choices[host.index() % choices.len()].link as usize;
                    table.set(switch, host, Entry::forward(graph, switch, link));
                }
            }
            meter.advance();
        });
    };

    let is_one_rate = graph
        .links
        .windows(2)
        .all(|pair| pair[0].slowness == pair[1].slowness);
    let mut equals = EqualLinks::new(graph);
    pass("routing", &mut |paths, hosts, table| {
        if ties.is_none() && is_one_rate {
            return equals.choose(paths, hosts, table, &mut load);
        }
        for (rank, &host) in hosts.iter().enumerate() {
            let is_preferred = |link: usize| {
                ties.is_none_or(|ties| {
                    let rises = ties.first_host_rises[paths.destination] == (rank % 2 == 0);
                    ties.link_rises[link] == rises
                })
            };
            choose(
                graph,
                paths,
                table.toward_mut(host),
                &mut load,
                is_preferred,
            );
        }
    });
    // All of a switch's choices have the same length, so no choice changes the mean load.
    let mean = load.iter().sum::<u64>() as f64 / capacity(&graph.links);
    let floor = least_possible_peak(graph).max(mean.ceil());
    let mut improver = Improver::new(graph, load);
    let (mut best, mut stalled) = (f64::INFINITY, 0);
    for _ in 0..(IMPROVEMENT_BUDGET / work_of_a_pass(graph).max(1)).min(MAX_PASSES) {
        let peak = peak(graph, &improver.load);
        (best, stalled) = if peak < best {
            (peak, 0)
        } else {
            (best, stalled + 1)
        };
        if peak <= floor || stalled == MAX_STALLED_PASSES || !improver.worth_another_pass {
            break;
        }
        improver.start_pass(peak);
        pass("balancing", &mut |paths, hosts, table| {
            for &host in hosts {
                improver.improve(paths, table.toward_mut(host));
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

/// Has each switch take its least loaded choice, among the preferred if any is.
///
/// The switches of a regular fat tree stay in step as they do so, which gives each destination a
/// way down of its own.
fn choose(
    graph: &Graph,
    paths: &Choices,
    entries: &mut [Entry],
    load: &mut [u64],
    is_preferred: impl Fn(usize) -> bool,
) {
    // The hosts whose paths come through each switch.
    let mut flows = graph.compute_hosts.clone();
    entries[paths.destination] = Entry::DELIVER;
    for (switch, choices) in paths.iter().rev() {
        let flow = flows[switch];
        let (Choice { link, to }, _) = cheapest(choices, |choice| {
            let link = choice.link as usize;
            let penalty = u64::from(!is_preferred(link)) * u64::from(u32::MAX);
            (load[link] + flow + penalty) as f64 * f64::from(graph.links[link].slowness)
        });
        entries[switch] = Entry::forward(graph, switch, link as usize);
        load[link as usize] += flow;
        flows[to as usize] += flow;
    }
}
