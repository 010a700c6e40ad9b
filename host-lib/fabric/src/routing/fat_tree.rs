//! Recognises fat trees, whole or not.

use super::graph::{Graph, Link, UNREACHED};
use crate::{SwitchId, Topology};

/// A fabric whose cables all join one level to the next.
pub(crate) struct FatTree {
    level: Vec<u32>,
    top: u32,
}

impl FatTree {
    /// Finds the levels, or says why the fabric is no fat tree.
    pub(crate) fn new(
        topology: &Topology,
        graph: &Graph,
        roots: &[SwitchId],
    ) -> Result<Self, String> {
        let level = levels(graph, roots)?;
        let is_sideways = |link: &&Link| {
            let (from, to) = (level[link.from as usize], level[link.to as usize]);
            link.from != link.to && from == to && to != UNREACHED
        };
        if let Some(link) = graph.links.iter().find(is_sideways) {
            return Err(format!(
                "it is no fat tree, since {} and {} are on the same level and cabled together",
                topology.describe(SwitchId(link.from)),
                topology.describe(SwitchId(link.to)),
            ));
        }
        let top = level
            .iter()
            .copied()
            .filter(|&level| level != UNREACHED)
            .max()
            .unwrap_or(0);
        Ok(Self { level, top })
    }

    /// How many levels each switch is below the top.
    pub(crate) fn depths(&self) -> Vec<u64> {
        self.level
            .iter()
            .map(|&level| self.top.saturating_sub(level).into())
            .collect()
    }

    /// The switches with hosts, subtree by subtree. Serving destinations in this order sends
    /// neighbouring ones over different spines.
    pub(crate) fn destinations(&self, graph: &Graph) -> Vec<usize> {
        let level = |switch: u32| self.level[switch as usize];
        let mut destinations: Vec<usize> = graph.edge_switches().collect();
        for height in 1..self.top {
            let subtree = graph.parts(|link| level(link.from).max(level(link.to)) <= height);
            destinations.sort_by_key(|&switch| subtree[switch]);
        }
        destinations
    }
}

/// Each switch's height above the leaves.
pub(crate) fn levels(graph: &Graph, roots: &[SwitchId]) -> Result<Vec<u32>, String> {
    if !roots.is_empty() {
        let depth = graph.distances(roots.iter().map(|root| root.index()));
        let deepest = depth
            .iter()
            .copied()
            .filter(|&d| d != UNREACHED)
            .max()
            .unwrap_or(0);
        return Ok(depth
            .into_iter()
            .map(|d| deepest.checked_sub(d).unwrap_or(UNREACHED))
            .collect());
    }
    // Spines may have a few hosts too, such as storage.
    let hosts = |switch: usize| graph.compute_hosts[switch];
    let is_leaf = |&switch: &usize| {
        graph
            .neighbours(switch)
            .all(|next| next == switch || hosts(next) < hosts(switch))
    };
    let leaves: Vec<usize> = graph.compute_switches().filter(is_leaf).collect();
    let on_leaves: u64 = leaves.iter().copied().map(hosts).sum();
    if 2 * on_leaves < graph.compute_switches().map(hosts).sum() {
        return Err(
            "it is no fat tree, since most hosts are on switches that are cabled to \
                    switches with as many hosts; if it is one, name its roots"
                .to_owned(),
        );
    }
    Ok(graph.distances(leaves))
}
