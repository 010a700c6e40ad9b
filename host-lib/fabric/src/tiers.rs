//! The tiers of a tree as its owner sees them, for pictures, findings and schedulers.

use std::collections::BTreeSet;

use crate::routing::fat_tree;
use crate::routing::graph::{Graph, UNREACHED};

/// No tree is taller, even with an empty branch hanging upside down from its top.
const MAX_HEIGHT: u32 = 10;

/// Each switch's height above the leaves, unless many cables would run along a tier.
pub(crate) fn tiers(graph: &Graph) -> Option<Vec<u32>> {
    let mut levels = fat_tree::levels(graph, &[]).ok()?;
    levels
        .iter_mut()
        .filter(|level| **level == UNREACHED)
        .for_each(|level| *level = 0);
    let sideways = graph.links.iter().filter(|link| {
        link.from != link.to && levels[link.from as usize] == levels[link.to as usize]
    });
    (10 * sideways.count() <= graph.links.len()).then(|| fold(graph, &levels).unwrap_or(levels))
}

/// Counted from the hosts, an empty leaf is above its spines. Unlike a switch that belongs there, it
/// joins no subtrees, and it is cabled as a leaf is. Such switches, and those that hang from them,
/// move below their neighbours, if there is room.
fn fold(graph: &Graph, levels: &[u32]) -> Option<Vec<u32>> {
    let top = levels
        .iter()
        .copied()
        .max()
        .filter(|&top| top <= MAX_HEIGHT)?;
    let on_level = |level| (0..graph.switches()).filter(move |&switch| levels[switch] == level);
    let below = |switch: usize| {
        graph
            .neighbours(switch)
            .filter(move |&next| levels[next] < levels[switch])
    };
    let mut joins_nothing = vec![false; graph.switches()];
    for level in (2..=top).rev() {
        let subtree =
            graph.parts(|link| levels[link.from as usize].max(levels[link.to as usize]) < level);
        for switch in on_level(level) {
            let first = below(switch).next().map(|next| subtree[next]);
            joins_nothing[switch] = below(switch).all(|next| Some(subtree[next]) == first)
                && graph
                    .neighbours(switch)
                    .all(|next| levels[next] <= level || joins_nothing[next]);
        }
    }
    let has_a_twin = |switch: usize| {
        let lower: BTreeSet<usize> = below(switch).collect();
        let mut lowest: Vec<usize> = lower
            .iter()
            .flat_map(|&next| below(next).collect::<BTreeSet<_>>())
            .collect();
        lowest.sort_unstable();
        lowest
            .chunk_by(usize::eq)
            .any(|shared| 2 * shared.len() > lower.len())
    };
    let mut tiers = levels.to_vec();
    for switch in (2..=top)
        .flat_map(on_level)
        .filter(|&switch| joins_nothing[switch])
    {
        if below(switch).all(|next| tiers[next] < levels[next]) || has_a_twin(switch) {
            tiers[switch] = below(switch)
                .map(|next| tiers[next])
                .min()?
                .checked_sub(1)?;
        }
    }
    Some(tiers)
}
