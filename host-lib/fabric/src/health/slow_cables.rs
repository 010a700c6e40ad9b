//! Finds cables that came up slower or narrower than they should.
//!
//! A dump says only what a cable runs at, so what it should run at is told from its peers: the
//! cables of its kind, to hosts or between switches, on its switch and in its plane.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;

use pioneer_protocol::LinkRate;
use pioneer_topology::{Planes, Role, rate_rank};
use serde::Serialize;

use super::{Finding, FindingKind, by_name};
use crate::names::{NamedPort, Names};
use crate::words::listed;
use crate::{CableId, End, NodeId, Topology};

/// No generation of hardware is this many times slower than the switch that it is cabled to.
const IMPLAUSIBLE_RATIO: u64 = 8;
/// It takes this many cables to show what a family of nodes can do.
const FAMILY_SAMPLE: usize = 3;
/// The rate of a split port, and the ports of a switch of that speed when none is split.
const SPLIT_PORTS: [(&str, usize); 2] = [("HDR", 41), ("NDR", 65)];

/// A cable that runs below its peers.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SlowCable {
    /// Its ports.
    pub ends: [NamedPort; 2],
    /// What it runs at.
    #[serde(serialize_with = "by_name")]
    pub rate: LinkRate,
    /// What its peers run at.
    #[serde(serialize_with = "by_name")]
    pub usual_rate: LinkRate,
}

/// A rate that a fabric's cables are meant to have: a name such as `2xHDR`, or `100Gb/s` of data.
#[derive(Clone, Debug)]
pub struct ExpectedRate(Vec<LinkRate>);

impl FromStr for ExpectedRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(rate) = text.parse() {
            return Ok(Self(vec![rate]));
        }
        let lower = text.to_ascii_lowercase();
        let in_unit = |(unit, bits): (&str, f64)| {
            Some(lower.strip_suffix(unit)?.trim().parse::<f64>().ok()? * bits)
        };
        let bits = [("gb/s", 1e9), ("mb/s", 1e6)].into_iter().find_map(in_unit);
        let bits = bits.ok_or("expected a rate such as 4xHDR, 8GFC or 100Gb/s")?;
        let names = [
            "SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR",
        ]
        .into_iter();
        let names = names.chain(["1GFC", "2GFC", "4GFC", "8GFC", "16GFC", "32GFC"]);
        // 4x comes first, as the one to name. FDR's 54.5 goes by 56.
        let rates = [4, 2, 1, 8, 12].into_iter().flat_map(|width| {
            names
                .clone()
                .flat_map(move |name| LinkRate::new(name, width))
        });
        let rates: Vec<_> = rates
            .filter(|rate| (rate.bits_per_second() as f64 / bits - 1.0).abs() < 0.03)
            .collect();
        match rates[..] {
            [] => Err("no link carries data at that rate; give a name such as 4xHDR".to_owned()),
            _ => Ok(Self(rates)),
        }
    }
}

/// A cable of known rate, as one of its switches sees it.
#[derive(Clone, Copy)]
struct Rated {
    cable: CableId,
    rate: LinkRate,
    is_trunk: bool,
}

pub(super) fn find(names: &Names, planes: &Planes, expected: &[ExpectedRate]) -> Vec<SlowCable> {
    let topology = names.topology;
    let promised = fastest(expected.iter().map(|expected| expected.0[0]));
    let mut rates = topology
        .cables()
        .iter()
        .filter_map(|cable| cable.rate())
        .chain(promised);
    if rates
        .next()
        .is_none_or(|first| rates.all(|rate| rate == first))
    {
        return Vec::new();
    }
    let by_switch: Vec<Vec<Rated>> = topology
        .switch_ids()
        .map(|switch| rated(topology, switch.into()))
        .collect();
    let mut in_plane = HashMap::<_, Vec<LinkRate>>::new();
    for (switch, cables) in topology.switch_ids().zip(&by_switch) {
        for cable in cables {
            in_plane
                .entry((planes.of(switch), cable.is_trunk))
                .or_default()
                .push(cable.rate);
        }
    }
    let in_plane: HashMap<_, _> = in_plane
        .into_iter()
        .map(|(key, rates)| (key, fastest_of_a_third(rates)))
        .collect();
    let limits = family_limits(topology);

    let mut slow = BTreeMap::new();
    for (switch, all) in topology.switch_ids().zip(&by_switch) {
        let best = fastest(all.iter().map(|cable| cable.rate));
        for is_trunk in [false, true] {
            let kind: Vec<_> = all
                .iter()
                .copied()
                .filter(|cable| cable.is_trunk == is_trunk)
                .collect();
            let local = commonest(if kind.len() > 1 { &kind } else { all });
            let wide = in_plane
                .get(&(planes.of(switch), is_trunk))
                .copied()
                .flatten();
            for Rated { cable, rate, .. } in kind {
                let ends = topology.cable(cable).ends();
                let limits = ends.iter().filter_map(|end| limits.get(&end.node).copied());
                let of_peers = fastest(local.into_iter().chain(wide));
                let of_peers = of_peers
                    .and_then(|rate| limits.chain([rate]).min_by_key(|&rate| rate_rank(rate)));
                let far_faster = best.filter(|best| {
                    best.bits_per_second() >= IMPLAUSIBLE_RATIO * rate.bits_per_second()
                });
                let is_above = |&usual: &LinkRate| rate_rank(rate) < rate_rank(usual);
                let usual = [promised, of_peers, far_faster]
                    .into_iter()
                    .flatten()
                    .find(is_above);
                let is_meant = expected.iter().any(|expected| expected.0.contains(&rate))
                    || expected.is_empty() && is_split(topology, ends, rate);
                if let Some(usual) = usual.filter(|_| !is_meant) {
                    slow.entry(cable).or_insert((rate, usual));
                }
            }
        }
    }
    let named = |(cable, (rate, usual_rate))| SlowCable {
        ends: topology.cable(cable).ends().map(|end| names.port(end)),
        rate,
        usual_rate,
    };
    slow.into_iter().map(named).collect()
}

/// A node's cables of known rate. An aggregation node has none: it is inside its switch.
fn rated(topology: &Topology, node: NodeId) -> Vec<Rated> {
    let rated = |(port, cable)| {
        let far = topology.peer(End::new(node, port))?;
        let rate = topology.cable(cable).rate()?;
        let is_trunk = far.switch().is_some();
        (topology.node(far.node).role() != Role::AggregationNode).then_some(Rated {
            cable,
            rate,
            is_trunk,
        })
    };
    topology.node(node).cables().filter_map(rated).collect()
}

/// Storage and older nodes are often a generation behind the rest, so a node is held only to the
/// best that its family reaches anywhere.
fn family_limits(topology: &Topology) -> HashMap<NodeId, LinkRate> {
    let mut families = HashMap::<_, (Vec<NodeId>, Vec<LinkRate>)>::new();
    for node in topology.node_ids() {
        let key = (
            matches!(node, NodeId::Switch(_)),
            topology.node(node).family(),
        );
        let (nodes, rates) = families.entry(key).or_default();
        nodes.push(node);
        rates.extend(rated(topology, node).iter().map(|cable| cable.rate));
    }
    let known = families
        .into_values()
        .filter(|(_, rates)| rates.len() >= FAMILY_SAMPLE);
    let limits = known.filter_map(|(nodes, rates)| Some((nodes, fastest(rates.into_iter())?)));
    limits
        .flat_map(|(nodes, limit)| nodes.into_iter().map(move |node| (node, limit)))
        .collect()
}

/// A switch whose ports are split numbers them past its usual last. A degraded cable on one looks
/// the same, so this is only a guess, which `--expect-rate` overrules.
fn is_split(topology: &Topology, ends: [End; 2], rate: LinkRate) -> bool {
    let mut switches = ends.into_iter().filter_map(End::switch);
    unsplit_ports(rate)
        .is_some_and(|ports| switches.all(|switch| topology.node(switch).port_span() > ports + 1))
}

fn unsplit_ports(rate: LinkRate) -> Option<usize> {
    let speed = SPLIT_PORTS
        .iter()
        .find(|(speed, _)| LinkRate::new(speed, 2) == Ok(rate));
    speed.map(|&(_, ports)| ports)
}

fn fastest(rates: impl Iterator<Item = LinkRate>) -> Option<LinkRate> {
    rates.max_by_key(|&rate| rate_rank(rate))
}

/// The fastest rate that a third of the cables reach, and at least two.
fn fastest_of_a_third(mut rates: Vec<LinkRate>) -> Option<LinkRate> {
    rates.sort_unstable_by_key(|&rate| std::cmp::Reverse(rate_rank(rate)));
    rates.get(rates.len().div_ceil(3).max(2) - 1).copied()
}

/// The rate that most of `cables` have. A tie goes to the faster.
fn commonest(cables: &[Rated]) -> Option<LinkRate> {
    let mut counts = HashMap::<LinkRate, usize>::new();
    for cable in cables {
        *counts.entry(cable.rate).or_default() += 1;
    }
    counts
        .into_iter()
        .max_by_key(|&(rate, count)| (count, rate_rank(rate)))
        .map(|(rate, _)| rate)
}

/// A finding for each switch and rate. A cable goes with the end that has more slow ones.
pub(super) fn grouped(names: &Names, slow: &[SlowCable]) -> Vec<Finding> {
    let mut on_node = HashMap::<NodeId, usize>::new();
    for port in slow.iter().flat_map(|cable| &cable.ends) {
        *on_node.entry(port.end.node).or_default() += 1;
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for cable in slow {
        let mut ends = cable.ends.each_ref();
        ends.sort_by_key(|port| {
            (
                port.end.switch().is_none(),
                std::cmp::Reverse(on_node[&port.end.node]),
            )
        });
        let key = (
            ends[0].end.node,
            rate_rank(cable.rate),
            rate_rank(cable.usual_rate),
        );
        groups.entry(key).or_default().push((cable, ends));
    }
    let finding = |((node, ..), cables): ((NodeId, _, _), Vec<(&SlowCable, [&NamedPort; 2])>)| {
        let (first, _) = cables[0];
        let mut message = match cables.len() {
            1 => first.to_string(),
            count => {
                let far = cables
                    .iter()
                    .map(|(_, [near, far])| format!("port {} to {}", near.port, far.node()));
                format!(
                    "{} has {count} cables at {}: {}",
                    names.node(node),
                    first.shortfall(),
                    listed(far)
                )
            }
        };
        if unsplit_ports(first.rate).is_some() {
            message += &format!("; for split ports give --expect-rate {}", first.rate);
        }
        let ports = cables
            .iter()
            .flat_map(|(_, ends)| ends.map(NamedPort::clone));
        Finding::new(
            FindingKind::SlowCable,
            cables.len(),
            message,
            ports.collect(),
        )
    };
    groups.into_iter().map(finding).collect()
}

impl SlowCable {
    /// As in `4xFDR, slower than 4xEDR`.
    fn shortfall(&self) -> String {
        let (rate, usual) = (self.rate, self.usual_rate);
        let lane_rate = |rate: LinkRate| rate.bits_per_second() / u64::from(rate.width());
        let how = match (
            lane_rate(rate) < lane_rate(usual),
            rate.width() < usual.width(),
        ) {
            (true, true) => "slower and narrower",
            (false, true) => "narrower",
            (_, false) => "slower",
        };
        format!("{rate}, {how} than {usual}")
    }
}

impl fmt::Display for SlowCable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b] = &self.ends;
        write!(f, "{a} <-> {b} runs at {}", self.shortfall())
    }
}
