//! Which switches share a box, and the shape that the boxes make.

use std::collections::HashMap;
use std::hash::Hash;

use super::sketch::Shape;
use crate::Topology;
use crate::routing::graph::Graph;
use crate::routing::torus;
use crate::tiers::tiers;

/// With more boxes than this, the picture is too wide to read.
const MAX_BOXES: usize = 160;

/// Gives each switch its block, and finds the shape that the blocks make.
pub(super) fn arrange(
    topology: &Topology,
    graph: &Graph,
    shows_every_switch: bool,
) -> (Vec<usize>, Shape) {
    let switches = 0..graph.switches();
    let alone: Vec<usize> = switches.clone().collect();
    if let Some(places) = torus::coordinates(topology, graph)
        && (0..3)
            .filter(|&axis| places.iter().any(|place| place[axis] > 0))
            .count()
            > 1
    {
        return (alone, Shape::Grid(in_reading_order(places)));
    }
    let Some(levels) = tiers(graph) else {
        let is_large = !shows_every_switch && alone.len() > MAX_BOXES;
        return (
            if is_large {
                by_chassis(topology)
            } else {
                alone
            },
            Shape::Other,
        );
    };

    let fits = |block_of: &Vec<usize>| block_of.iter().all(|&block| block < MAX_BOXES);
    let block_of = if shows_every_switch || fits(&alone) {
        alone
    } else {
        // A tree of two levels is a single pod, and two boxes would tell nothing.
        let pods = || Some(by_pod(graph, &levels)).filter(|block_of| block_of.contains(&2));
        Some(by_chassis(topology))
            .filter(fits)
            .or_else(pods)
            .unwrap_or(alone)
    };
    // A chassis stands at the level of its lowest switch, and levels left empty close up.
    let mut lowest = vec![u32::MAX; block_of.iter().max().map_or(0, |last| last + 1)];
    for switch in switches {
        lowest[block_of[switch]] = lowest[block_of[switch]].min(levels[switch]);
    }
    let mut used = lowest.clone();
    used.sort_unstable();
    used.dedup();
    let levels = lowest
        .iter()
        .map(|level| used.partition_point(|lower| lower < level));
    (block_of, Shape::Tree(levels.collect()))
}

/// Turns and mirrors a torus so that its switches read in the order that they were described.
fn in_reading_order(mut places: Vec<[usize; 3]>) -> Vec<[usize; 3]> {
    let origin = places[0];
    let first_off_origin = |places: &[[usize; 3]], axis: usize| {
        places.iter().position(|place| place[axis] != origin[axis])
    };
    for axis in 0..3 {
        let last = places.iter().map(|place| place[axis]).max().unwrap_or(0);
        let is_backward =
            first_off_origin(&places, axis).is_some_and(|next| places[next][axis] == last);
        if is_backward && origin[axis] == 0 {
            places
                .iter_mut()
                .for_each(|place| place[axis] = (last + 1 - place[axis]) % (last + 1));
        }
    }
    let mut axes = [0, 1, 2];
    axes.sort_by_key(|&axis| first_off_origin(&places, axis).unwrap_or(usize::MAX));
    places
        .iter()
        .map(|place| axes.map(|axis| place[axis]))
        .collect()
}

fn by_chassis(topology: &Topology) -> Vec<usize> {
    numbered(
        topology
            .switch_ids()
            .map(|switch| topology.node(switch).chassis().ok_or(switch)),
    )
}

/// Switches share a block if they are on one level of one subtree. Leaves go by their parents.
fn by_pod(graph: &Graph, levels: &[u32]) -> Vec<usize> {
    let top = levels.iter().copied().max().unwrap_or(0);
    let level = |switch: u32| levels[switch as usize];
    let subtrees: Vec<_> = (0..=top)
        .map(|height| graph.parts(|link| level(link.from).max(level(link.to)) <= height.max(1)))
        .collect();
    numbered(
        levels
            .iter()
            .enumerate()
            .map(|(switch, &level)| (level, subtrees[level as usize][switch])),
    )
}

/// Numbers the distinct keys in the order that they first come.
fn numbered<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    keys.map(number).collect()
}
