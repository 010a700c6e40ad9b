//! Follows every route, a destination at a time, and adds up what they do.

use pioneer_protocol::HostId;

use super::classes::{ClassRule, members};
use super::dependencies::Dependencies;
use super::graph::Graph;
use super::table::{Entry, Table};
use crate::progress::{Meter, OnProgress};

const UNKNOWN: u32 = 0;
/// Switches on the current walk have this length too, so a forwarding loop counts as unreachable.
const UNREACHABLE: u32 = u32::MAX;

/// The routes to one destination, which form a tree unless the tables are broken.
pub(crate) struct Tree<'a> {
    graph: &'a Graph,
    /// The switches with hosts.
    sources: Vec<usize>,
    /// How many switches a route crosses from each switch on.
    length: Vec<u32>,
    /// Each switch that forwards a host's route, with its link. A switch comes after its next hop.
    branches: Vec<(usize, usize)>,
    walk: Vec<(usize, usize)>,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            sources: graph.edge_switches().collect(),
            length: vec![UNKNOWN; graph.switches()],
            branches: Vec::new(),
            walk: Vec::new(),
        }
    }

    /// Follows one destination's `entries` from every host, visiting each switch once.
    pub(crate) fn follow(&mut self, entries: &[Entry]) {
        self.length.fill(UNKNOWN);
        self.branches.clear();
        for &source in &self.sources {
            let mut switch = source;
            while self.length[switch] == UNKNOWN {
                self.length[switch] = if entries[switch] == Entry::DELIVER {
                    1
                } else {
                    UNREACHABLE
                };
                if let Some(link) = entries[switch].link(self.graph, switch) {
                    self.walk.push((switch, link));
                    switch = self.graph.links[link].to as usize;
                }
            }
            let mut length = self.length[switch];
            if length == UNREACHABLE {
                self.walk.clear();
            }
            while let Some((switch, link)) = self.walk.pop() {
                length += 1;
                self.length[switch] = length;
                self.branches.push((switch, link));
            }
        }
    }

    /// How many switches the route from a switch with hosts crosses, if it arrives.
    pub(crate) fn length_from(&self, switch: usize) -> Option<u32> {
        Some(self.length[switch]).filter(|&length| length != UNREACHABLE)
    }
}

/// What the routes between all pairs of hosts add up to.
#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// The paths on each link.
    pub(crate) load: Vec<u64>,
    /// The ordered pairs of different hosts that have a route.
    pub(crate) routed_pairs: u64,
    /// The switches that those routes cross, in all.
    pub(crate) total_length: u64,
    /// The most switches that one of them crosses.
    pub(crate) max_length: u32,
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
        let mut survey = Self {
            load: vec![0; graph.links.len()],
            routed_pairs: 0,
            total_length: 0,
            max_length: 0,
            classes: 1,
            dependencies: Dependencies::new(graph),
        };
        let mut tree = Tree::new(graph);
        // By switch: the paths that come in from other switches, and the classes they leave in.
        let mut transit = vec![(0, 0); graph.switches()];
        let mut meter = Meter::new(progress, "checking", graph.attachments.len());
        for (destination, &(home, _)) in (0..).zip(&graph.attachments) {
            let entries = table.toward(HostId(destination));
            tree.follow(entries);
            survey.count_pairs(&tree, home.index());
            transit.fill((0, 0));
            survey.add_paths(&tree, entries, rule, &mut transit);
            meter.advance();
        }
        survey
    }

    fn count_pairs(&mut self, tree: &Tree, home: usize) {
        for &source in &tree.sources {
            let hosts = tree.graph.hosts_on[source].len() - usize::from(source == home);
            if let Some(length) = tree.length_from(source).filter(|_| hosts > 0) {
                self.routed_pairs += hosts as u64;
                self.total_length += hosts as u64 * u64::from(length);
                self.max_length = self.max_length.max(length);
            }
        }
    }

    fn add_paths(
        &mut self,
        tree: &Tree,
        entries: &[Entry],
        rule: &ClassRule,
        transit: &mut [(u64, u32)],
    ) {
        let graph = tree.graph;
        let mut all_classes = 1;
        for &(switch, link) in tree.branches.iter().rev() {
            let (mut paths, mut classes) = transit[switch];
            if let hosts @ 1.. = graph.hosts_on[switch].len() {
                paths += hosts as u64;
                classes |= 1 << rule.first(link);
            }
            self.load[link] += paths;
            all_classes |= classes;
            let next = graph.links[link].to as usize;
            if let Some(onward) = entries[next].link(graph, next) {
                self.dependencies.add(link, onward, classes);
                transit[next].0 += paths;
                for class in members(classes) {
                    transit[next].1 |= 1 << rule.next(class, link, onward);
                }
            }
        }
        self.classes = self.classes.max(all_classes.ilog2() as usize + 1);
    }
}
