//! What a picture shows, before it has a size: boxes of switches and bundles of cables.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::Drawing;
use crate::routing::graph::{Graph, UNREACHED};
use crate::routing::{fat_tree, torus};
use crate::{SwitchId, Topology};

/// With more boxes than this, the picture is too wide to read.
const MAX_BOXES: usize = 160;
const MAX_LABEL_CHARS: usize = 28;
/// A colour for the loads up to each percentage of the median, so that an even load looks even and
/// only a hot spot stands out. Red is left to the credit loop.
const LOAD_COLOURS: [(u64, &str); 4] = [
    (50, "#b9dcc0"),
    (80, "#7cc4c4"),
    (120, "#4f8fc0"),
    (150, "#6a4fb0"),
];
const HOT_COLOUR: &str = "#ee8a12";
pub(super) const LOOP_COLOUR: &str = "#d7191c";
pub(super) const PLAIN_COLOUR: &str = "#98a2ad";

/// One switch, or several that belong together.
#[derive(Default)]
pub(super) struct Block {
    pub(super) label: String,
    /// The names in full.
    pub(super) description: String,
    pub(super) switches: usize,
    pub(super) hosts: usize,
    pub(super) is_on_loop: bool,
}

/// All the cables between two blocks, which may be one block.
#[derive(Default)]
pub(super) struct Bundle {
    pub(super) ends: [usize; 2],
    pub(super) cables: usize,
    /// The paths on its busiest link.
    pub(super) load: u64,
    /// Whether the credit loop leaves by each end.
    pub(super) loop_leaves: [bool; 2],
}

pub(super) enum Shape {
    /// Each block's coordinates.
    Grid(Vec<[usize; 3]>),
    /// Each block's height above the leaves.
    Tree(Vec<usize>),
    Other,
}

pub(super) struct Sketch {
    pub(super) title: String,
    pub(super) summary: String,
    pub(super) blocks: Vec<Block>,
    pub(super) bundles: Vec<Bundle>,
    pub(super) shape: Shape,
    /// Among the bundles that carry anything, if there are routes.
    median_load: Option<u64>,
}

impl Sketch {
    pub(super) fn new(drawing: &Drawing<'_>) -> Self {
        let topology = drawing.topology;
        let graph = Graph::new(topology, |_| true);
        let (block_of, shape) = arrange(topology, &graph, drawing.shows_every_switch);
        let mut blocks = blocks(topology, &block_of);

        let mut bundles = BTreeMap::<_, Bundle>::new();
        for link in &graph.links {
            let (from, to) = (block_of[link.from as usize], block_of[link.to as usize]);
            let is_on_loop = drawing.on_loop.contains(&link.start());
            blocks[from].is_on_loop |= is_on_loop;
            if from == to && blocks[from].switches > 1 {
                continue;
            }
            let ends = [from.min(to), from.max(to)];
            let bundle = bundles.entry(ends).or_insert_with(|| Bundle {
                ends,
                ..Bundle::default()
            });
            let load = drawing
                .loads
                .as_ref()
                .and_then(|loads| loads.get(&link.start()));
            bundle.load = bundle.load.max(load.copied().unwrap_or(0));
            bundle.cables += usize::from(topology.cable(link.cable).ends()[0] == link.start());
            bundle.loop_leaves[usize::from(from > to)] |= is_on_loop;
        }
        // The busiest bundles and the credit loop are drawn last, on top.
        let mut bundles: Vec<_> = bundles.into_values().collect();
        bundles.sort_by_key(|bundle| (bundle.is_on_loop(), bundle.load));

        let mut loads: Vec<_> = bundles
            .iter()
            .map(|bundle| bundle.load)
            .filter(|&load| load > 0)
            .collect();
        loads.sort_unstable();
        let median_load = loads.get(loads.len() / 2).copied().unwrap_or(0);
        let summary = [
            counted(topology.switches().len(), "switch", "switches"),
            counted(topology.adapters().len(), "host", "hosts"),
            counted(topology.cables().len(), "cable", "cables"),
        ];
        Self {
            title: drawing.title.clone(),
            summary: summary.join(", "),
            median_load: drawing.loads.as_ref().map(|_| median_load),
            blocks,
            bundles,
            shape,
        }
    }

    pub(super) fn colour(&self, bundle: &Bundle) -> &'static str {
        match self.median_load {
            _ if bundle.is_on_loop() => LOOP_COLOUR,
            Some(median) if bundle.load > 0 => {
                let band = LOAD_COLOURS
                    .iter()
                    .find(|(percent, _)| 100 * bundle.load <= percent * median);
                band.map_or(HOT_COLOUR, |(_, colour)| colour)
            }
            _ => PLAIN_COLOUR,
        }
    }

    pub(super) fn is_unused(&self, bundle: &Bundle) -> bool {
        self.median_load.is_some() && bundle.load == 0
    }

    pub(super) fn describe(&self, bundle: &Bundle) -> String {
        let [a, b] = bundle.ends.map(|block| &self.blocks[block].label);
        let mut text = format!("{a} to {b}: {}", counted(bundle.cables, "cable", "cables"));
        if self.median_load.is_some() {
            text += &format!(", at most {} paths on a link", bundle.load);
        }
        if bundle.is_on_loop() {
            text += ", on the credit loop";
        }
        text
    }
}

impl Block {
    /// The line under its label.
    pub(super) fn caption(&self) -> String {
        let switches = (self.switches > 1).then(|| format!("{} switches", self.switches));
        let hosts = (self.hosts > 0).then(|| counted(self.hosts, "host", "hosts"));
        switches
            .into_iter()
            .chain(hosts)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Bundle {
    pub(super) fn is_on_loop(&self) -> bool {
        self.loop_leaves.contains(&true)
    }
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Gives each switch its block, and finds the shape that the blocks make.
fn arrange(topology: &Topology, graph: &Graph, shows_every_switch: bool) -> (Vec<usize>, Shape) {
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
    let Some(levels) = tree_levels(graph) else {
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

/// The height of each switch, unless many cables would run along a level.
fn tree_levels(graph: &Graph) -> Option<Vec<u32>> {
    let mut levels = fat_tree::levels(graph, &[]).ok()?;
    levels
        .iter_mut()
        .filter(|level| **level == UNREACHED)
        .for_each(|level| *level = 0);
    let sideways = graph.links.iter().filter(|link| {
        link.from != link.to && levels[link.from as usize] == levels[link.to as usize]
    });
    (10 * sideways.count() <= graph.links.len()).then_some(levels)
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

fn blocks(topology: &Topology, block_of: &[usize]) -> Vec<Block> {
    let mut members = BTreeMap::<usize, Vec<SwitchId>>::new();
    for switch in topology.switch_ids() {
        members
            .entry(block_of[switch.index()])
            .or_default()
            .push(switch);
    }
    let block = |switches: Vec<SwitchId>| {
        let (first, last) = (
            topology.node(switches[0]),
            topology.node(switches[switches.len() - 1]),
        );
        let is_chassis = switches
            .iter()
            .all(|&switch| topology.node(switch).chassis() == first.chassis());
        let label = match first.chassis() {
            _ if switches.len() == 1 => short_name(first.name()),
            // A dump knows a chassis only by its GUID, and its switches' names say more.
            Some(chassis) if is_chassis && chassis.starts_with("0x") => short_name(first.name()),
            Some(chassis) if is_chassis => short_name(chassis),
            _ => format!("{} … {}", short_name(first.name()), short_name(last.name())),
        };
        let names: Vec<_> = switches
            .iter()
            .map(|&switch| topology.node(switch).name())
            .collect();
        Block {
            label,
            description: names.join(", "),
            switches: switches.len(),
            hosts: switches
                .iter()
                .map(|&switch| topology.hosts_on(switch).len())
                .sum(),
            is_on_loop: false,
        }
    };
    members.into_values().map(block).collect()
}

/// Managed switches call themselves `MF0;NAME:MODEL/U1`, of which people use the name.
fn short_name(name: &str) -> String {
    let name = name.strip_suffix("/U1").unwrap_or(name);
    let name = match name
        .strip_prefix("MF0;")
        .and_then(|rest| rest.split_once(':'))
    {
        Some((host, model)) => format!("{host}{}", model.find('/').map_or("", |at| &model[at..])),
        None => name.to_owned(),
    };
    match name.chars().count().checked_sub(MAX_LABEL_CHARS) {
        Some(excess @ 1..) => format!("…{}", name.chars().skip(excess + 1).collect::<String>()),
        _ => name,
    }
}
