//! What differs between two descriptions of a fabric, such as a plan and today's dump.

mod matching;

use std::fmt::{self, Display, Formatter};

use pioneer_protocol::LinkRate;
use pioneer_topology::{Role, printable, rate_rank};
use serde::Serialize;

use self::matching::{Matching, guids};
use crate::names::{NamedPort, Names};
use crate::words::{listed, section};
use crate::{CableId, End, NodeId, Topology};

/// How many lines of one kind the text shows.
const SHOWN: usize = 10;

/// The differences. It displays as text for people, in full with `{:#}`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Diff {
    /// The cables that only the new topology has.
    pub added: Vec<Cable>,
    /// Those that only the old one has.
    pub removed: Vec<Cable>,
    /// Those that have moved, or have another rate.
    pub changed: Vec<Change>,
    /// The names of the nodes that only the new topology has.
    pub added_nodes: Vec<String>,
    /// Those that only the old one has.
    pub removed_nodes: Vec<String>,
    /// Those that have the same name and another GUID.
    pub replaced_nodes: Vec<String>,
    /// How many cables are as they were.
    pub unchanged: usize,
    /// What was left out of the comparison.
    pub notes: Vec<String>,
}

/// A cable as one topology has it.
#[derive(Clone, Debug, Serialize)]
pub struct Cable {
    /// Its ports, with a switch first.
    pub ends: [NamedPort; 2],
    /// Its rate, if known.
    pub rate: Option<String>,
}

/// A cable that both topologies have.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// What happened to it. One that has moved may have another rate too.
    pub kind: ChangeKind,
    /// As it was.
    pub old: Cable,
    /// As it is.
    pub new: Cable,
}

/// A kind of [`Change`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    /// One end is on another port, or both are on other ports of the same two nodes.
    Moved,
    /// It runs slower or narrower.
    Slowed,
    /// It runs faster or wider.
    Faster,
}

impl Diff {
    /// Compares `old` with `new`.
    pub fn new(old: &Topology, new: &Topology) -> Self {
        let mut comparison = Comparison::new(old, new);
        comparison.pair_cables();
        comparison.finish()
    }

    /// Whether the cabling is the same. Replaced hardware alone makes no difference.
    pub fn is_empty(&self) -> bool {
        let nodes = self.added_nodes.len() + self.removed_nodes.len();
        self.added.len() + self.removed.len() + self.changed.len() + nodes == 0
    }
}

/// Each array has the old side first.
struct Comparison<'a> {
    names: [Names<'a>; 2],
    matching: Matching<'a>,
    /// Whether each cable is still to be accounted for.
    is_open: [Vec<bool>; 2],
    /// Plans leave out aggregation nodes, which are part of a switch.
    skips_aggregation: bool,
    compares_rates: bool,
    diff: Diff,
}

impl<'a> Comparison<'a> {
    fn new(old: &'a Topology, new: &'a Topology) -> Self {
        let has_aggregation = |side: &Topology| {
            side.adapters()
                .iter()
                .any(|node| node.role() == Role::AggregationNode)
        };
        // IBDM's and ibsim's plans have 4xSDR wherever they state no rate.
        let states_no_rate = |side: &Topology| {
            side.switches().iter().all(|node| node.guid().is_none())
                && side
                    .cables()
                    .iter()
                    .all(|cable| cable.rate() == LinkRate::new("SDR", 4).ok())
        };
        let mut this = Self {
            names: [old, new].map(Names::new),
            matching: Matching::new(old, new),
            is_open: Default::default(),
            skips_aggregation: has_aggregation(old) != has_aggregation(new),
            compares_rates: states_no_rate(old) == states_no_rate(new),
            diff: Diff::default(),
        };
        for (side, topology) in [old, new].into_iter().enumerate() {
            let is_compared =
                |cable: &crate::Cable| cable.ends().iter().all(|end| this.compares(side, end.node));
            this.is_open[side] = topology.cables().iter().map(is_compared).collect();
        }
        let notes = [
            (
                this.skips_aggregation,
                "only one file has aggregation nodes, so they are left out",
            ),
            (
                !this.compares_rates,
                "a plan has the default of 4xSDR throughout, so rates are left out",
            ),
        ];
        this.diff.notes.extend(
            notes
                .iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, note)| (*note).to_owned()),
        );
        this
    }

    fn compares(&self, side: usize, node: NodeId) -> bool {
        !self.skips_aggregation
            || self.names[side].topology.node(node).role() != Role::AggregationNode
    }

    /// Finds each old cable among the new, by the best evidence first: both its ends, its host, its
    /// two nodes, and last one end on a switch that now leads to another switch.
    fn pair_cables(&mut self) {
        let [old, new] = self.names.each_ref().map(|names| names.topology);
        let on_port = |end: Option<End>| end.and_then(|end| new.cable_at(end));
        let is_trunk = |cable: &crate::Cable| cable.ends().iter().all(|end| end.switch().is_some());
        for step in 0..4 {
            for (id, cable) in (0..).map(CableId).zip(old.cables()) {
                if !self.is_open[0][id.index()] {
                    continue;
                }
                let ends = cable.ends().map(|end| self.matching.carried_over(end));
                let candidates: Vec<CableId> = match (step, ends) {
                    (0, [Some(a), b]) if b.is_some() && new.peer(a) == b => {
                        on_port(Some(a)).into_iter().collect()
                    }
                    (1, _) => ends
                        .into_iter()
                        .filter(|end| end.is_some_and(|end| end.switch().is_none()))
                        .filter_map(on_port)
                        .collect(),
                    (2, [Some(a), Some(b)]) => new.cables_between(a.node, b.node).collect(),
                    (3, _) if is_trunk(cable) => ends
                        .into_iter()
                        .filter_map(on_port)
                        .filter(|&other| is_trunk(new.cable(other)))
                        .collect(),
                    _ => continue,
                };
                // Of parallel cables, one that kept an end is the likelier.
                let kept_an_end =
                    |&other: &CableId| ends.iter().any(|&end| on_port(end) == Some(other));
                let open = candidates
                    .into_iter()
                    .filter(|other| self.is_open[1][other.index()]);
                if let Some(other) = open.min_by_key(|other| !kept_an_end(other)) {
                    self.record([id, other], step > 0);
                }
            }
        }
    }

    fn record(&mut self, ids: [CableId; 2], has_moved: bool) {
        let [was, is] = [0, 1].map(|side| {
            self.is_open[side][ids[side].index()] = false;
            self.names[side]
                .topology
                .cable(ids[side])
                .rate()
                .map(rate_rank)
        });
        let kind = match was.zip(is).filter(|_| self.compares_rates) {
            _ if has_moved => ChangeKind::Moved,
            Some((was, is)) if is < was => ChangeKind::Slowed,
            Some((was, is)) if is > was => ChangeKind::Faster,
            _ => return self.diff.unchanged += 1,
        };
        let [old, new] = [0, 1].map(|side| self.cable(side, ids[side]));
        self.diff.changed.push(Change { kind, old, new });
    }

    fn cable(&self, side: usize, id: CableId) -> Cable {
        let names = &self.names[side];
        Cable {
            ends: names.cable(id),
            rate: names.topology.cable(id).rate().map(|rate| rate.to_string()),
        }
    }

    fn finish(self) -> Diff {
        let [old, new] = self.names.each_ref().map(|names| names.topology);
        let [removed, added] = [0, 1].map(|side| {
            let open = (0..)
                .map(CableId)
                .zip(&self.is_open[side])
                .filter(|(_, is_open)| **is_open);
            open.map(|(id, _)| self.cable(side, id)).collect()
        });
        let [removed_nodes, added_nodes] = [(0, old), (1, new)].map(|(side, topology)| {
            let is_alone = |&node: &NodeId| {
                self.compares(side, node) && self.matching.partner(side, node).is_none()
            };
            topology
                .node_ids()
                .filter(is_alone)
                .map(|node| topology.node(node).name().to_owned())
                .collect()
        });
        let replaced = old.node_ids().filter_map(|id| {
            let (was, is) = (old.node(id), new.node(self.matching.partner(0, id)?));
            // A node's GUID and its port's may differ, so like is compared with like.
            let has_port_guid =
                |node: &crate::Node| node.ports().iter().any(|port| port.address.guid.is_some());
            let are_comparable =
                was.guid().and(is.guid()).is_some() || has_port_guid(was) && has_port_guid(is);
            (are_comparable && !guids(was).any(|guid| guids(is).any(|other| other == guid)))
                .then(|| is.name().to_owned())
        });
        Diff {
            added,
            removed,
            added_nodes,
            removed_nodes,
            replaced_nodes: replaced.collect(),
            ..self.diff
        }
    }
}

impl Display for Diff {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let of_kind = |kind| {
            self.changed
                .iter()
                .filter(|change| change.kind == kind)
                .collect::<Vec<_>>()
        };
        let [moved, slowed, faster] =
            [ChangeKind::Moved, ChangeKind::Slowed, ChangeKind::Faster].map(of_kind);
        writeln!(
            f,
            "cables    {} unchanged, {} added, {} removed, {} moved, {} slowed, {} faster",
            self.unchanged,
            self.added.len(),
            self.removed.len(),
            moved.len(),
            slowed.len(),
            faster.len()
        )?;
        for (what, nodes) in [
            ("new", &self.added_nodes),
            ("gone", &self.removed_nodes),
            ("replaced", &self.replaced_nodes),
        ] {
            let quoted = nodes.iter().map(|name| format!("\"{}\"", printable(name)));
            if f.alternate() && !nodes.is_empty() {
                writeln!(f, "{what:9} {}", quoted.collect::<Vec<_>>().join(", "))?;
            } else if !nodes.is_empty() {
                writeln!(f, "{what:9} {}", listed(quoted))?;
            }
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "note      {note}"))?;
        section(f, "removed", &self.removed, SHOWN)?;
        section(f, "added", &self.added, SHOWN)?;
        section(f, "moved", &moved, SHOWN)?;
        section(f, "slowed", &slowed, SHOWN)?;
        section(f, "faster", &faster, SHOWN)
    }
}

impl Display for Cable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} <-> {}", self.ends[0], self.ends[1])
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.kind == ChangeKind::Moved {
            write!(f, "{} is now ", self.old)?;
        }
        write!(f, "{}", self.new)?;
        match (&self.old.rate, &self.new.rate) {
            (Some(was), Some(is)) if was != is => write!(f, ", from {was} to {is}"),
            _ => Ok(()),
        }
    }
}
