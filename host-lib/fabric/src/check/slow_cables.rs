//! Finds cables that came up slower or narrower than the ones beside them.

use std::collections::{BTreeMap, HashMap};

use pioneer_protocol::LinkRate;
use serde::{Serialize, Serializer};

use super::{NamedPort, Names};
use crate::{CableId, Topology};

/// A cable that runs below its neighbours on one of its switches.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SlowCable {
    /// Its ports.
    pub ends: [NamedPort; 2],
    /// What it runs at.
    #[serde(serialize_with = "by_name")]
    pub rate: LinkRate,
    /// What most of its neighbours run at.
    #[serde(serialize_with = "by_name")]
    pub usual_rate: LinkRate,
}

fn by_name<S: Serializer>(rate: &LinkRate, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(rate)
}

/// Hosts are often a generation behind the switches, so a cable's neighbours are those of its own
/// kind on the same switch, if it has any.
pub(super) fn find(names: &Names) -> Vec<SlowCable> {
    let topology = names.topology;
    let mut slow = BTreeMap::new();
    for switch in topology.switches() {
        let rated = |(_, cable)| Some((cable, topology.cable(cable).rate()?));
        let all: Vec<(CableId, LinkRate)> = switch.cables().filter_map(rated).collect();
        let (trunks, edges): (Vec<_>, Vec<_>) = all
            .iter()
            .partition(|&&(cable, _)| joins_switches(topology, cable));
        for kind in [trunks, edges] {
            let Some(usual) = commonest(if kind.len() > 1 { &kind } else { &all }) else {
                continue;
            };
            for (cable, rate) in kind
                .into_iter()
                .filter(|&(_, rate)| rank(rate) < rank(usual))
            {
                slow.entry(cable).or_insert((rate, usual));
            }
        }
    }
    let named = |(cable, (rate, usual_rate))| {
        let ends = topology.cable(cable).ends().map(|end| names.port(end));
        SlowCable {
            ends,
            rate,
            usual_rate,
        }
    };
    slow.into_iter().map(named).collect()
}

fn joins_switches(topology: &Topology, cable: CableId) -> bool {
    topology
        .cable(cable)
        .ends()
        .iter()
        .all(|end| end.switch().is_some())
}

fn rank(rate: LinkRate) -> (u64, u8) {
    (rate.bits_per_second(), rate.width())
}

/// The rate that most of `cables` have. A tie goes to the faster.
fn commonest(cables: &[(CableId, LinkRate)]) -> Option<LinkRate> {
    let mut counts = HashMap::<LinkRate, usize>::new();
    cables
        .iter()
        .for_each(|&(_, rate)| *counts.entry(rate).or_default() += 1);
    counts
        .into_iter()
        .max_by_key(|&(rate, count)| (count, rank(rate)))
        .map(|(rate, _)| rate)
}
