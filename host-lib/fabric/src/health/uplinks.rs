//! Finds the switches of a tree that have fewer uplinks than their siblings.

use std::collections::BTreeMap;

use pioneer_protocol::PortId;

use super::{Finding, FindingKind};
use crate::names::Names;
use crate::routing::graph::Graph;
use crate::tiers::tiers;
use crate::words::{counted, listed};
use crate::{End, SwitchId};

/// A switch's parents in rising order, each once for each cable.
type Uplinks = Vec<usize>;

/// A switch's siblings are those that are cabled to most of its parents. It is short if at least
/// half of them, itself counted, have more uplinks.
pub(super) fn missing(names: &Names) -> Vec<Finding> {
    let graph = Graph::new(names.topology, |_| true);
    let Some(tiers) = tiers(&graph) else {
        return Vec::new();
    };
    let mut children = vec![Vec::new(); graph.switches()];
    let uplinks_of = |switch: usize| {
        let mut parents: Uplinks = graph
            .neighbours(switch)
            .filter(|&next| tiers[next] > tiers[switch])
            .collect();
        parents.sort_unstable();
        distinct(&parents).for_each(|parent| children[parent].push(switch));
        parents
    };
    let uplinks: Vec<Uplinks> = (0..graph.switches()).map(uplinks_of).collect();

    let mut shared = vec![0; graph.switches()];
    let finding = |switch: usize| {
        let own = &uplinks[switch];
        let cousins = || distinct(own).flat_map(|parent| &children[parent]).copied();
        cousins().for_each(|cousin| shared[cousin] += 1);
        let parents = distinct(own).count();
        let is_sibling = |&cousin: &usize| 2 * std::mem::take(&mut shared[cousin]) > parents;
        let siblings: Vec<&Uplinks> = cousins()
            .filter(is_sibling)
            .map(|sibling| &uplinks[sibling])
            .collect();
        let usual = upper_median(
            siblings.iter().map(|uplinks| uplinks.len()).collect(),
            siblings.len(),
        );
        (own.len() < usual).then(|| describe(names, SwitchId(switch as u32), own, &siblings, usual))
    };
    (0..graph.switches()).filter_map(finding).collect()
}

fn describe(
    names: &Names,
    switch: SwitchId,
    own: &Uplinks,
    siblings: &[&Uplinks],
    usual: usize,
) -> Finding {
    let mut cables_to = BTreeMap::<usize, Vec<usize>>::new();
    for cables in siblings
        .iter()
        .flat_map(|uplinks| uplinks.chunk_by(usize::eq))
    {
        cables_to.entry(cables[0]).or_default().push(cables.len());
    }
    let shortfall = |(parent, counts)| {
        let has = own.iter().filter(|&&other| other == parent).count();
        let usual = upper_median(counts, siblings.len());
        (has < usual).then_some((SwitchId(parent as u32), has, usual))
    };
    let short: Vec<_> = cables_to.into_iter().filter_map(shortfall).collect();
    let gap = |&(parent, has, usual): &(SwitchId, usize, usize)| match has {
        0 => format!("none to {}", names.node(parent)),
        _ => format!("{has} of {usual} to {}", names.node(parent)),
    };
    let mut message = format!(
        "{} has {}, not {usual}",
        names.node(switch),
        counted(own.len(), "uplink", "uplinks")
    );
    if !short.is_empty() {
        message += &format!(": {}", listed(short.iter().map(gap)));
    }
    let port = names.port(End::new(switch, PortId(0)));
    let mut finding = Finding::new(
        FindingKind::MissingUplink,
        usual - own.len(),
        message,
        vec![port],
    );
    for (parent, ..) in short {
        finding
            .names
            .push(names.topology.node(parent).name().to_owned());
        finding.absent.push([switch, parent]);
    }
    finding
}

fn distinct(uplinks: &Uplinks) -> impl Iterator<Item = usize> + '_ {
    uplinks.chunk_by(usize::eq).map(|cables| cables[0])
}

/// The most that half of `population` reach. Those missing from `counts` have 0.
fn upper_median(mut counts: Vec<usize>, population: usize) -> usize {
    counts.sort_unstable_by(|a, b| b.cmp(a));
    counts
        .get(population.saturating_sub(1) / 2)
        .copied()
        .unwrap_or(0)
}
