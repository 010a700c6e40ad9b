//! A short label for each box, by which a person can find its switches.

use std::collections::HashMap;

use pioneer_topology::printable;

use crate::words::natural_order;
use crate::{Node, SwitchId, Topology};

const MAX_LABEL_CHARS: usize = 28;

/// A label for each group of switches: a name, a chassis, or the first and the last name.
pub(super) fn labels(topology: &Topology, groups: &[Vec<SwitchId>]) -> Vec<String> {
    let own = switch_labels(topology);
    let range = |switches: &[SwitchId]| {
        let mut labels: Vec<&str> = switches
            .iter()
            .map(|switch| &*own[switch.index()])
            .collect();
        labels.sort_by(|a, b| natural_order(a, b));
        match labels[..] {
            [first, .., last] => format!("{first} … {last}"),
            _ => labels.concat(),
        }
    };
    let label = |switches: &Vec<SwitchId>| {
        chassis_label(topology, switches).unwrap_or_else(|| range(switches))
    };
    let mut labels: Vec<_> = groups.iter().map(label).collect();
    replace_shared(&mut labels, |group| range(&groups[group]));
    labels
}

/// Switches that were never named share their vendor's name, and only a GUID tells them apart.
fn switch_labels(topology: &Topology) -> Vec<String> {
    let switches = topology.switches();
    let mut labels: Vec<_> = switches
        .iter()
        .map(|node| shortened(&node.short_name()))
        .collect();
    let with_guid = |number: usize, digits: usize| {
        let name = switches[number].short_name();
        let word = shortened(name.split(' ').next().unwrap_or_default());
        match switches[number].guid().map(|guid| format!("{guid:016x}")) {
            Some(guid) if digits == guid.len() => format!("0x{guid}"),
            Some(guid) => format!("{word} …{}", &guid[guid.len() - digits..]),
            None => format!("{word} #{number}"),
        }
    };
    for digits in [6, 16] {
        replace_shared(&mut labels, |number| with_guid(number, digits));
    }
    labels
}

fn chassis_label(topology: &Topology, switches: &[SwitchId]) -> Option<String> {
    let all_have = |part: fn(&Node) -> Option<String>| {
        let mut parts = switches.iter().map(|&switch| part(topology.node(switch)));
        let first = parts.next()??;
        parts
            .all(|other| other.as_ref() == Some(&first))
            .then_some(first)
    };
    let chassis =
        all_have(|node| node.chassis().map(str::to_owned)).filter(|_| switches.len() > 1)?;
    // A dump knows a chassis only by its GUID, and its switches' names say more.
    let name = match chassis.starts_with("0x") {
        true => all_have(|node| node.short_name().split('/').next().map(str::to_owned))?,
        false => chassis,
    };
    Some(shortened(&name))
}

fn replace_shared(labels: &mut [String], instead: impl Fn(usize) -> String) {
    let mut uses = HashMap::<String, usize>::new();
    labels
        .iter()
        .for_each(|label| *uses.entry(label.clone()).or_default() += 1);
    for (number, label) in labels
        .iter_mut()
        .enumerate()
        .filter(|(_, label)| uses[*label] > 1)
    {
        *label = instead(number);
    }
}

/// Names differ at their start or at their end, so the middle goes.
fn shortened(name: &str) -> String {
    let name: Vec<char> = printable(name).to_string().chars().collect();
    match name.len() > MAX_LABEL_CHARS {
        true => {
            let half = MAX_LABEL_CHARS / 2;
            name[..half - 1]
                .iter()
                .chain(&['…'])
                .chain(&name[name.len() - half..])
                .collect()
        }
        false => name.into_iter().collect(),
    }
}
