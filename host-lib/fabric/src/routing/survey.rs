//! Follows every route, a destination at a time, and adds up what they do.

use std::ops::Range;
use std::panic::resume_unwind;
use std::thread;

use pioneer_protocol::HostId;

use super::classes::{ClassRule, members};
use super::dependencies::Dependencies;
use super::graph::Graph;
use super::table::{Entry, Table};
use crate::progress::{Meter, OnProgress};

const UNKNOWN: u32 = 0;
/// Switches on the current walk have this length too, so a forwarding loop counts as unreachable.
const UNREACHABLE: u32 = u32::MAX;

/// A switch, the link that it forwards on, and the switch there.
#[derive(Clone, Copy)]
struct Branch {
    switch: u32,
    link: u32,
    next: u32,
}

/// The routes to one destination, which form a tree unless the tables are broken.
pub(crate) struct Tree<'a> {
    graph: &'a Graph,
    /// The switches where routes start.
    sources: Vec<usize>,
    is_source: Vec<bool>,
    /// How many switches a route crosses from each switch on.
    length: Vec<u32>,
    /// Each switch that forwards a route. A switch comes after its next hop.
    branches: Vec<Branch>,
    walk: Vec<Branch>,
    /// The link of each of those switches.
    exit: Vec<u32>,
    /// By switch: the paths that come in from other switches, and the classes they leave in.
    transit: Vec<(u64, u32)>,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(graph: &'a Graph, sources: impl Iterator<Item = usize>) -> Self {
        let sources: Vec<usize> = sources.collect();
        let mut is_source = vec![false; graph.switches()];
        sources.iter().for_each(|&source| is_source[source] = true);
        Self {
            graph,
            sources,
            is_source,
            length: vec![UNKNOWN; graph.switches()],
            branches: Vec::new(),
            walk: Vec::new(),
            exit: vec![0; graph.switches()],
            transit: vec![(0, 0); graph.switches()],
        }
    }

    /// Follows one destination's `entries` from every source, visiting each switch once.
    pub(crate) fn follow(&mut self, entries: &[Entry]) {
        let (graph, length) = (self.graph, &mut self.length[..]);
        length.fill(UNKNOWN);
        self.branches.clear();
        for &source in &self.sources {
            let mut switch = source;
            while length[switch] == UNKNOWN {
                let Some(link) = entries[switch].link(graph, switch) else {
                    length[switch] = if entries[switch] == Entry::DELIVER {
                        1
                    } else {
                        UNREACHABLE
                    };
                    break;
                };
                let next = graph.far_end(link) as u32;
                let branch = Branch {
                    switch: switch as u32,
                    link: link as u32,
                    next,
                };
                self.exit[switch] = branch.link;
                // Most routes join a known one at their first step.
                let onward = length[next as usize];
                if onward != UNKNOWN && onward != UNREACHABLE {
                    length[switch] = onward + 1;
                    self.branches.push(branch);
                    break;
                }
                length[switch] = UNREACHABLE;
                self.walk.push(branch);
                switch = next as usize;
            }
            let mut onward = length[switch];
            while let Some(branch) = self.walk.pop() {
                if onward != UNREACHABLE {
                    onward += 1;
                    length[branch.switch as usize] = onward;
                    self.branches.push(branch);
                }
            }
        }
    }

    /// How many switches the route from a source crosses, if it arrives.
    pub(crate) fn length_from(&self, switch: usize) -> Option<u32> {
        Some(self.length[switch]).filter(|&length| length != UNREACHABLE)
    }

    /// Adds the waits of the routes just followed, and returns the set of classes that they use.
    /// `count` gets each link, with the compute hosts whose routes cross it.
    pub(crate) fn add_waits(
        &mut self,
        rule: &ClassRule,
        dependencies: &mut Dependencies,
        mut count: impl FnMut(usize, u64),
    ) -> u32 {
        let (graph, transit) = (self.graph, &mut self.transit[..]);
        transit.fill((0, 0));
        let mut all_classes = 1;
        for branch in self.branches.iter().rev() {
            let [switch, link, next] =
                [branch.switch, branch.link, branch.next].map(|id| id as usize);
            let (mut paths, mut classes) = transit[switch];
            if self.is_source[switch] {
                paths += graph.compute_hosts[switch];
                classes |= 1 << rule.first(link);
            }
            count(link, paths);
            all_classes |= classes;
            if self.length[next] > 1 {
                let onward = self.exit[next] as usize;
                dependencies.add(link, onward, classes);
                transit[next].0 += paths;
                for class in members(classes) {
                    transit[next].1 |= 1 << rule.next(class, link, onward);
                }
            }
        }
        all_classes
    }
}

/// The routes between some pairs of different hosts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pairs {
    /// The ordered pairs that have a route.
    pub(crate) routed: u64,
    /// The switches that those routes cross, in all.
    pub(crate) total_length: u64,
    /// The most switches that one of them crosses.
    pub(crate) max_length: u32,
}

impl Pairs {
    /// The routes to one destination from `senders` on each switch.
    fn along(tree: &Tree, senders: impl Fn(usize) -> u64) -> Self {
        let mut pairs = Self::default();
        for &source in &tree.sources {
            if let (Some(length), hosts @ 1..) = (tree.length_from(source), senders(source)) {
                pairs.routed += hosts;
                pairs.total_length += hosts * u64::from(length);
                pairs.max_length = pairs.max_length.max(length);
            }
        }
        pairs
    }

    fn add(&mut self, more: Self) {
        self.routed += more.routed;
        self.total_length += more.total_length;
        self.max_length = self.max_length.max(more.max_length);
    }
}

/// What the routes between all pairs of hosts add up to.
///
/// A job may put a rank on any host, so the waits are those of all. The figures that an
/// administrator reads leave out routers and aggregation nodes.
#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// The paths between compute hosts on each link.
    pub(crate) load: Vec<u64>,
    /// Whether any route crosses each link.
    pub(crate) is_used: Vec<bool>,
    pub(crate) all_pairs: Pairs,
    pub(crate) compute_pairs: Pairs,
    /// How many other compute hosts reach each host.
    pub(crate) reached_by: Vec<u64>,
    /// One more than the highest lane class in use.
    pub(crate) classes: usize,
    pub(crate) dependencies: Dependencies,
}

impl Survey {
    pub(crate) fn new(
        graph: &Graph,
        table: &Table,
        rule: &ClassRule,
        progress: OnProgress,
    ) -> Self {
        let hosts = graph.attachments.len();
        let part = |hosts, progress: OnProgress| Self::toward(hosts, graph, table, rule, progress);
        if !graph.is_worth_a_thread() {
            return part(0..hosts, progress);
        }
        let second_half = || part(hosts / 2..hosts, &mut |_| {});
        thread::scope(|scope| {
            let helper = thread::Builder::new().spawn_scoped(scope, second_half);
            let mut survey = part(0..hosts / 2, progress);
            survey.append(match helper {
                Ok(helper) => helper.join().unwrap_or_else(|panic| resume_unwind(panic)),
                Err(_) => second_half(),
            });
            survey
        })
    }

    /// Adds the routes to the hosts that come next.
    fn append(&mut self, more: Self) {
        (self.load.iter_mut().zip(more.load)).for_each(|(own, more)| *own += more);
        (self.is_used.iter_mut().zip(more.is_used)).for_each(|(own, more)| *own |= more);
        self.all_pairs.add(more.all_pairs);
        self.compute_pairs.add(more.compute_pairs);
        self.reached_by.extend(more.reached_by);
        self.classes = self.classes.max(more.classes);
        self.dependencies.merge(&more.dependencies);
    }

    /// Of the routes to some `hosts` alone.
    fn toward(
        hosts: Range<usize>,
        graph: &Graph,
        table: &Table,
        rule: &ClassRule,
        progress: OnProgress,
    ) -> Self {
        let mut survey = Self {
            load: vec![0; graph.links.len()],
            is_used: vec![false; graph.links.len()],
            all_pairs: Pairs::default(),
            compute_pairs: Pairs::default(),
            reached_by: Vec::new(),
            classes: 1,
            dependencies: Dependencies::new(graph),
        };
        let mut tree = Tree::new(graph, graph.edge_switches());
        let are_all_compute = !graph.is_compute.contains(&false);
        let mut meter = Meter::new(progress, "checking", hosts.len());
        for destination in hosts.map(|host| HostId(host as u32)) {
            let (home, _) = graph.attachments[destination.index()];
            let entries = table.toward(destination);
            let is_compute = graph.is_compute[destination.index()];
            tree.follow(entries);
            let others = |hosts: u64, switch| hosts.saturating_sub((switch == home.index()).into());
            let all = Pairs::along(&tree, |switch| {
                others(graph.hosts_on[switch].len() as u64, switch)
            });
            let compute = match (are_all_compute, is_compute) {
                (true, _) => all,
                (_, true) => {
                    Pairs::along(&tree, |switch| others(graph.compute_hosts[switch], switch))
                }
                (_, false) => Pairs::along(&tree, |switch| graph.compute_hosts[switch]),
            };
            survey.all_pairs.add(all);
            survey.reached_by.push(compute.routed);
            if is_compute {
                survey.compute_pairs.add(compute);
            }
            let classes = tree.add_waits(rule, &mut survey.dependencies, |link, paths| {
                survey.load[link] += paths * u64::from(is_compute);
                survey.is_used[link] = true;
            });
            survey.classes = survey.classes.max(classes.ilog2() as usize + 1);
            meter.advance();
        }
        survey
    }
}
