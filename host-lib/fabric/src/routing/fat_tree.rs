//! Recognises fat trees, whole or not.

use super::graph::{Graph, UNREACHED};
use crate::{SwitchId, Topology};

/// The switches with hosts, subtree by subtree, or why the fabric is no fat tree.
///
/// Serving destinations in this order sends neighbouring ones over different spines.
pub(crate) fn destinations(
    topology: &Topology,
    graph: &Graph,
    roots: &[SwitchId],
) -> Result<Vec<usize>, String> {
    let level = levels(graph, roots)?;
    let level_of = |switch: u32| level[switch as usize];
    let mut sideways = graph.links.iter().filter(|link| link.from != link.to);
    if let Some(link) = sideways
        .find(|link| level_of(link.from) == level_of(link.to) && level_of(link.to) != UNREACHED)
    {
        return Err(format!(
            "it is no fat tree, since {} and {} are on the same level and cabled together",
            topology.describe(SwitchId(link.from)),
            topology.describe(SwitchId(link.to)),
        ));
    }

    let mut destinations: Vec<usize> = graph.edge_switches().collect();
    let top = level
        .iter()
        .copied()
        .filter(|&level| level != UNREACHED)
        .max()
        .unwrap_or(0);
    for height in 1..top {
        let subtree = graph.parts(|link| level_of(link.from).max(level_of(link.to)) <= height);
        destinations.sort_by_key(|&switch| subtree[switch]);
    }
    Ok(destinations)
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
    // Spines may have a few hosts too, such as storage or their own aggregation nodes.
    let hosts = |switch: usize| graph.hosts_on[switch].len();
    let is_leaf = |&switch: &usize| {
        graph
            .neighbours(switch)
            .all(|next| next == switch || hosts(next) < hosts(switch))
    };
    let leaves: Vec<usize> = graph.edge_switches().filter(is_leaf).collect();
    let on_leaves: usize = leaves.iter().copied().map(hosts).sum();
    if 2 * on_leaves < graph.edge_switches().map(hosts).sum() {
        return Err(
            "it is no fat tree, since most hosts are on switches that are cabled to \
                    switches with as many hosts; if it is one, name its roots"
                .to_owned(),
        );
    }
    Ok(graph.distances(leaves))
}
