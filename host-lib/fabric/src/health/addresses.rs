//! LIDs that are missing or shared, and tables that were made for other hardware.

use std::collections::BTreeMap;

use pioneer_topology::files::{Mismatches, Owner};
use pioneer_topology::{Planes, is_made_up, printable};

use super::{Finding, FindingKind};
use crate::names::{NamedPort, Names};
use crate::routing::lids::owners;
use crate::words::{counted, listed};

/// A finding for each value that is no LID. A plan gives no values, and so has none.
pub(super) fn missing_lids(names: &Names) -> Vec<Finding> {
    let topology = names.topology;
    let lid = |owner: Owner| owner.address(topology).lid;
    let hint = match owners(topology).all(|owner| lid(owner).unwrap_or(0) == 0) {
        true => "; no port has one, so no subnet manager has run",
        false => "",
    };
    let mut by_value = BTreeMap::<_, Vec<_>>::new();
    for owner in owners(topology).filter(|owner| owner.address(topology).lids().is_none()) {
        if let Some(value) = lid(owner) {
            by_value.entry(value).or_default().push(names.owner(owner));
        }
    }
    let finding = |(value, ports): (u16, Vec<NamedPort>)| {
        let (count, nodes) = (
            counted(ports.len(), "port has", "ports have"),
            listed(ports.iter().map(NamedPort::node)),
        );
        let message = format!("{count} LID {value}, which cannot be routed to: {nodes}{hint}");
        Finding::new(FindingKind::NoLid, ports.len(), message, ports)
    };
    by_value.into_iter().map(finding).collect()
}

/// Each plane is a subnet, with LIDs of its own.
pub(super) fn duplicate_lids(names: &Names, planes: &Planes) -> Vec<Finding> {
    let topology = names.topology;
    let range = |owner: Owner| {
        let (first, last) = owner.address(topology).lids()?.into_inner();
        Some((planes.of(owner.switch(topology)), first, last, owner))
    };
    let mut ranges: Vec<_> = owners(topology).filter_map(range).collect();
    ranges.sort_unstable();
    let (mut findings, mut rest) = (Vec::new(), &ranges[..]);
    while let [(plane, _, mut end, _), ..] = *rest {
        let overlaps = |&&(other, first, last, _): &&(usize, u16, u16, Owner)| {
            (other == plane && first <= end)
                .then(|| end = end.max(last))
                .is_some()
        };
        let group;
        (group, rest) = rest.split_at(rest.iter().take_while(overlaps).count());
        if let [_, (_, lid, ..), ..] = group {
            let ports: Vec<_> = group
                .iter()
                .map(|&(.., owner)| names.owner(owner))
                .collect();
            let message = format!("{} share LID {lid}", listed(ports.iter()));
            findings.push(Finding::new(
                FindingKind::DuplicateLid,
                ports.len(),
                message,
                ports,
            ));
        }
    }
    findings
}

pub(super) fn other_hardware(names: &Names, tables: &Mismatches) -> Vec<Finding> {
    let missing = tables.missing_switches.iter().map(|(guid, name)| {
        let guid = format!("{guid:#018x}");
        let switch = name.as_ref().map_or(guid.clone(), |name| {
            format!("\"{}\" ({guid})", printable(name))
        });
        let message = format!("{switch} has a table, and is not in the fabric");
        Finding {
            names: vec![name.clone().unwrap_or(guid)],
            ..Finding::new(FindingKind::MissingSwitch, 1, message, Vec::new())
        }
    });
    let foreign = tables.foreign_guids.first().map(|&(owner, guid)| {
        let ports: Vec<_> = tables.foreign_guids.iter().map(|&(owner, _)| names.owner(owner)).collect();
        let message = format!(
            "OpenSM may lose the routes of {}: the tables give {} the {}GUID {guid:#018x}, and it has {:#018x}",
            counted(ports.len(), "node", "nodes"),
            ports[0].node(),
            if is_made_up(guid) { "made-up " } else { "" },
            owner.guid(names.topology),
        );
        Finding::new(FindingKind::ForeignGuids, ports.len(), message, ports)
    });
    missing.chain(foreign).collect()
}
