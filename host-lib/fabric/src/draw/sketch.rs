//! What a picture shows, before it has a size: boxes of switches and bundles of cables.

use std::collections::{BTreeMap, HashSet};

use pioneer_topology::{Role, printable};

use super::Drawing;
use super::arrange::arrange;
use super::labels::labels;
use crate::routing::graph::Graph;
use crate::words::{bytes, counted, natural_order};
use crate::{End, Finding, FindingKind, Node, SwitchId, Topology};

/// How many findings the heading spells out, and the tooltip of a box.
const LISTED_FINDINGS: usize = 12;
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
pub(super) const FAULT_COLOUR: &str = "#c2008f";
pub(super) const REMOVED_COLOUR: &str = "#1f2933";
pub(super) const PLAIN_COLOUR: &str = "#98a2ad";

/// One switch, or several that belong together.
#[derive(Default)]
pub(super) struct Block {
    pub(super) label: String,
    /// The names in full.
    pub(super) description: String,
    pub(super) switches: usize,
    /// Compute hosts.
    pub(super) hosts: usize,
    pub(super) is_on_loop: bool,
    /// How many findings concern its switches or their hosts.
    pub(super) findings: usize,
}

/// What sets a bundle apart, from the least to the most telling.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    #[default]
    None,
    /// A cable is slow or not active.
    Faulty,
    /// A cable is missing.
    Short,
    /// A cable is taken to be gone.
    Removed,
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
    pub(super) mark: Mark,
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
    /// A line for each of the first few.
    pub(super) findings: Vec<String>,
    pub(super) blocks: Vec<Block>,
    pub(super) bundles: Vec<Bundle>,
    pub(super) shape: Shape,
    pub(super) shows_traffic: bool,
    /// Among the bundles that carry anything, if there are routes.
    median_load: Option<u64>,
}

impl Sketch {
    pub(super) fn new(drawing: &Drawing<'_>) -> Self {
        let topology = drawing.topology;
        let graph = Graph::new(topology, |_| true);
        let (block_of, shape) = arrange(topology, &graph, drawing.shows_every_switch);
        let mut blocks = blocks(topology, &graph, &block_of);
        let faulty = mark_blocks(drawing, &block_of, &mut blocks);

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
            if drawing.removed.contains(&link.cable) {
                bundle.mark = Mark::Removed;
            } else if faulty.contains(&link.start()) {
                bundle.mark = bundle.mark.max(Mark::Faulty);
            }
        }
        for pair in drawing.findings.iter().flat_map(|finding| &finding.absent) {
            let mut ends = pair.map(|switch| block_of[switch.index()]);
            ends.sort_unstable();
            if ends[0] != ends[1] {
                let bundle = bundles.entry(ends).or_default();
                (bundle.ends, bundle.mark) = (ends, bundle.mark.max(Mark::Short));
            }
        }
        // The busiest bundles, the faults and the credit loop are drawn last, on top.
        let mut bundles: Vec<_> = bundles.into_values().collect();
        bundles.sort_by_key(|bundle| (bundle.is_on_loop(), bundle.mark, bundle.load));

        let mut loads: Vec<_> = bundles
            .iter()
            .map(|bundle| bundle.load)
            .filter(|&load| load > 0)
            .collect();
        loads.sort_unstable();
        let median_load = loads.get(loads.len() / 2).copied().unwrap_or(0);
        Self {
            title: printable(&drawing.title).to_string(),
            summary: summary(topology),
            findings: headlines(&drawing.findings),
            median_load: drawing.loads.as_ref().map(|_| median_load),
            shows_traffic: drawing.shows_traffic,
            blocks,
            bundles,
            shape,
        }
    }

    pub(super) fn colour(&self, bundle: &Bundle) -> &'static str {
        match self.median_load {
            _ if bundle.is_on_loop() => LOOP_COLOUR,
            _ if bundle.mark == Mark::Removed => REMOVED_COLOUR,
            _ if bundle.mark != Mark::None => FAULT_COLOUR,
            Some(median) if bundle.load > 0 => {
                let band = LOAD_COLOURS
                    .iter()
                    .find(|(percent, _)| 100 * bundle.load <= percent * median);
                band.map_or(HOT_COLOUR, |(_, colour)| colour)
            }
            _ => PLAIN_COLOUR,
        }
    }

    pub(super) fn amount(&self, load: u64) -> String {
        match self.shows_traffic {
            true => bytes(load),
            false => load.to_string(),
        }
    }

    /// What follows an [amount](Self::amount).
    pub(super) fn unit(&self) -> &'static str {
        match self.shows_traffic {
            true => "",
            false => " paths on a link",
        }
    }

    pub(super) fn is_unused(&self, bundle: &Bundle) -> bool {
        self.median_load.is_some() && bundle.load == 0 && bundle.mark == Mark::None
    }

    pub(super) fn describe(&self, bundle: &Bundle) -> String {
        let [a, b] = bundle.ends.map(|block| &self.blocks[block].label);
        let mut text = format!("{a} to {b}: {}", counted(bundle.cables, "cable", "cables"));
        if self.median_load.is_some() {
            text += &format!(", at most {}{}", self.amount(bundle.load), self.unit());
        }
        text += match bundle.mark {
            Mark::None => "",
            Mark::Faulty => ", with a slow or inactive cable",
            Mark::Short => ", with an uplink missing",
            Mark::Removed => ", with a cable taken out",
        };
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

    /// Whether its colour shows its load.
    pub(super) fn is_plain(&self) -> bool {
        !self.is_on_loop() && self.mark == Mark::None
    }
}

fn summary(topology: &Topology) -> String {
    let planes = topology.planes().count();
    let counts = [
        (topology.switches().len(), "switch", "switches"),
        (if planes > 1 { planes } else { 0 }, "plane", "planes"),
        (topology.count_with_role(Role::Ordinary), "host", "hosts"),
        (topology.count_with_role(Role::Router), "router", "routers"),
        (
            topology.count_with_role(Role::AggregationNode),
            "aggregation node",
            "aggregation nodes",
        ),
        (topology.cables().len(), "cable", "cables"),
    ];
    let present = counts.into_iter().filter(|&(count, ..)| count > 0);
    present
        .map(|(count, one, many)| counted(count, one, many))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The first findings of each kind.
fn headlines(findings: &[Finding]) -> Vec<String> {
    let kinds: Vec<_> = findings.chunk_by(|a, b| a.kind == b.kind).collect();
    let first = kinds
        .iter()
        .flat_map(|alike| alike.iter().take(LISTED_FINDINGS / kinds.len()));
    let mut lines: Vec<_> = first.map(headline).collect();
    if let more @ 1.. = findings.len() - lines.len() {
        lines.push(format!("and {more} more, which check --all lists"));
    }
    lines
}

fn headline(finding: &Finding) -> String {
    format!("{}: {finding}", finding.kind)
}

/// Adds each finding to the boxes that it concerns, and returns the ports with a faulty cable.
fn mark_blocks(drawing: &Drawing<'_>, block_of: &[usize], blocks: &mut [Block]) -> HashSet<End> {
    let mut faulty = HashSet::new();
    for finding in &drawing.findings {
        let ends = || finding.ports.iter().map(|port| port.end);
        let switch = |end: End| {
            end.switch()
                .or_else(|| drawing.topology.peer(end)?.switch())
        };
        for block in ends()
            .filter_map(switch)
            .map(|switch| block_of[switch.index()])
            .collect::<HashSet<_>>()
        {
            let block = &mut blocks[block];
            block.findings += 1;
            if block.findings <= LISTED_FINDINGS {
                block.description += &format!("\n{}", headline(finding));
            }
        }
        if matches!(
            finding.kind,
            FindingKind::SlowCable | FindingKind::LinkState | FindingKind::EndsDisagree
        ) {
            faulty.extend(ends());
        }
    }
    faulty
}

fn blocks(topology: &Topology, graph: &Graph, block_of: &[usize]) -> Vec<Block> {
    let mut members =
        vec![Vec::<SwitchId>::new(); block_of.iter().max().map_or(0, |last| last + 1)];
    for switch in topology.switch_ids() {
        members[block_of[switch.index()]].push(switch);
    }
    let in_full = |node: &Node| match node.guid() {
        Some(guid) => format!("{} ({guid:#018x})", printable(node.name())),
        None => printable(node.name()).to_string(),
    };
    let block = |(switches, label): (&Vec<SwitchId>, String)| {
        let mut names: Vec<_> = switches
            .iter()
            .map(|&switch| in_full(topology.node(switch)))
            .collect();
        names.sort_by(|a, b| natural_order(a, b));
        Block {
            label,
            description: names.join(", "),
            switches: switches.len(),
            hosts: switches
                .iter()
                .map(|switch| graph.compute_hosts[switch.index()] as usize)
                .sum(),
            ..Block::default()
        }
    };
    members
        .iter()
        .zip(labels(topology, &members))
        .map(block)
        .collect()
}
