//! How many compute hosts each switch and each cable cuts off, found in one depth-first search.

use crate::routing::graph::{Graph, UNREACHED};

/// The hosts that a failure parts from the largest group that is left of their own.
pub(super) struct Cuts {
    /// By switch. Its own hosts are among them.
    pub(super) of_switch: Vec<u64>,
    /// By link, for both directions of a cable.
    pub(super) of_link: Vec<u64>,
}

/// A switch on the search's stack.
struct Visit {
    switch: usize,
    /// The link by which the search came.
    entry: Option<usize>,
    links: std::ops::Range<usize>,
    /// The earliest switch that a cable from its subtree leads to.
    earliest: u32,
    /// The hosts of its subtree.
    hosts: u64,
    /// Those in the branches that hang on it alone, and in the largest such branch.
    hanging: u64,
    largest_branch: u64,
}

impl Cuts {
    /// Tarjan's search for bridges and articulation points.
    pub(super) fn new(graph: &Graph) -> Self {
        let mut cuts = Self {
            of_switch: vec![0; graph.switches()],
            of_link: vec![0; graph.links.len()],
        };
        let parts = graph.parts(|_| true);
        let in_part = graph.compute_hosts_by_part(&parts);
        let (mut order, mut visited) = (vec![UNREACHED; graph.switches()], 0);
        let mut visit = |switch: usize, entry, order: &mut [u32]| {
            order[switch] = visited;
            visited += 1;
            Visit {
                switch,
                entry,
                links: graph.links_from(switch),
                earliest: order[switch],
                hosts: graph.compute_hosts[switch],
                hanging: 0,
                largest_branch: 0,
            }
        };
        for root in (0..graph.switches()).filter(|&switch| parts[switch] as usize == switch) {
            let total = in_part[root];
            let mut stack = vec![visit(root, None, &mut order)];
            while let Some(top) = stack.last_mut() {
                if let Some(id) = top.links.next() {
                    let (link, next) = (&graph.links[id], graph.links[id].to as usize);
                    if order[next] == UNREACHED {
                        stack.push(visit(next, Some(id), &mut order));
                    } else if top.entry != Some(link.reverse as usize) {
                        top.earliest = top.earliest.min(order[next]);
                    }
                    continue;
                }
                let Some(done) = stack.pop() else { break };
                let rest = total - graph.compute_hosts[done.switch] - done.hanging;
                cuts.of_switch[done.switch] = total - rest.max(done.largest_branch);
                let Some((parent, entry)) = stack.last_mut().zip(done.entry) else {
                    continue;
                };
                parent.earliest = parent.earliest.min(done.earliest);
                parent.hosts += done.hosts;
                if done.earliest >= order[parent.switch] {
                    parent.hanging += done.hosts;
                    parent.largest_branch = parent.largest_branch.max(done.hosts);
                }
                if done.earliest > order[parent.switch] {
                    for link in [entry, graph.links[entry].reverse as usize] {
                        cuts.of_link[link] = done.hosts.min(total - done.hosts);
                    }
                }
            }
        }
        cuts
    }
}
