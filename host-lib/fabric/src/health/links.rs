//! Links that are not active, and cables whose two ends report different rates.

use std::collections::BTreeMap;

use pioneer_topology::PortState;

use super::{Finding, FindingKind};
use crate::End;
use crate::names::{NamedPort, Names};
use crate::words::{counted, listed};

/// A finding for each node and state. A link goes with its first switch, in its lower state.
pub(super) fn inactive(names: &Names) -> Vec<Finding> {
    let topology = names.topology;
    let mut links = BTreeMap::new();
    for node in topology.node_ids() {
        let ports = topology.node(node).ports().iter();
        for port in ports.filter(|port| port.state != PortState::Active) {
            let end = End::new(node, port.number);
            let first = topology.peer(end).map_or(end, |far| far.min(end));
            let state = links.entry(first).or_insert(port.state);
            *state = port.state.min(*state);
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (end, state) in links {
        groups.entry((end.node, state)).or_default().push(end);
    }
    let finding = |((node, state), ends): (_, Vec<End>)| {
        let link = |&end: &End| match topology.peer(end) {
            Some(far) => format!("port {} to {}", end.port, names.node(far.node)),
            None => format!("port {}, whose far end does not answer", end.port),
        };
        let (node, count) = (names.node(node), counted(ends.len(), "link", "links"));
        let message = format!(
            "{node} has {count} in the state {state}: {}",
            listed(ends.iter().map(link))
        );
        let both = ends
            .iter()
            .flat_map(|&end| [Some(end), topology.peer(end)])
            .flatten();
        Finding::new(
            FindingKind::LinkState,
            ends.len(),
            message,
            both.map(|end| names.port(end)).collect(),
        )
    };
    groups.into_iter().map(finding).collect()
}

pub(super) fn ends_that_disagree(names: &Names) -> Vec<Finding> {
    let topology = names.topology;
    let finding = |cable: &crate::Cable| {
        let own = cable
            .ends()
            .map(|end| topology.node(end.node).port(end.port)?.own_rate);
        let [a_rate, b_rate] = own.map(|own| own.or(cable.rate()));
        let (a_rate, b_rate) = a_rate.zip(b_rate).filter(|(a, b)| a != b)?;
        let [a, b]: [NamedPort; 2] = cable.ends().map(|end| names.port(end));
        let message = format!("{a} reports {a_rate}, and {b} reports {b_rate}; the slower counts");
        Some(Finding::new(
            FindingKind::EndsDisagree,
            1,
            message,
            vec![a, b],
        ))
    };
    topology.cables().iter().filter_map(finding).collect()
}
