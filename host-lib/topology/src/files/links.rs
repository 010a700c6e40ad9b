//! Builds a topology from links that each give both their ends in full.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use pioneer_protocol::{LinkRate, PortId};

use super::error::Error;
use super::netlist::{Kind, Netlist, limit_ports};
use super::text::{Line, Text};
use crate::{Address, End, PortState, Topology};

/// The most ports of an adapter, for formats that do not say what kind a node is.
pub(super) const MAX_ADAPTER_PORTS: u8 = 4;

/// What a port reports of its link.
pub(super) struct Link<'a> {
    pub(super) line: Line<'a>,
    pub(super) near: LinkEnd<'a>,
    pub(super) far: Option<LinkEnd<'a>>,
    pub(super) rate: Option<LinkRate>,
    pub(super) state: PortState,
}

#[derive(Clone, Copy)]
pub(super) struct LinkEnd<'a> {
    pub(super) kind: Kind,
    pub(super) name: &'a str,
    pub(super) port: u8,
    pub(super) address: Address,
    pub(super) node_guid: Option<u64>,
    pub(super) system_guid: Option<u64>,
    /// Tells apart the nodes that have no GUID.
    pub(super) serial: u32,
}

impl<'a> LinkEnd<'a> {
    pub(super) fn new(kind: Kind, name: &'a str, port: u8, guid: Option<u64>, lid: u16) -> Self {
        let lid = Some(lid);
        Self {
            kind,
            name,
            port,
            address: Address {
                guid,
                lid,
                lmc: None,
            },
            node_guid: None,
            system_guid: None,
            serial: 0,
        }
    }

    /// What all the ports of one node have in common.
    fn node_key(&self) -> (u64, Option<&'a str>) {
        match (self.node_guid, self.address.guid, self.kind) {
            (Some(guid), ..) | (None, Some(guid), Kind::Switch) => (guid, None),
            // The ports of one adapter have one description and consecutive GUIDs.
            (None, Some(guid), _) => (guid.wrapping_sub(self.port.into()), Some(self.name)),
            (None, None, _) => (self.serial.into(), Some(self.name)),
        }
    }
}

/// Which ends of its cables a whole file lists. Any other is missing because the file is cut off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listed {
    Both,
    /// Both, or one throughout: ibdiagnet lists each link once, and OpenSM from both ends.
    BothOrOne,
    /// Both, or throughout only those on switches.
    BothOrSwitches,
}

#[derive(Default)]
pub(super) struct Links<'a>(pub(super) Vec<Link<'a>>);

impl<'a> Links<'a> {
    pub(super) fn push(&mut self, link: Link<'a>) -> Result<(), Error> {
        limit_ports(self.0.len() + 1, link.line)?;
        self.0.push(link);
        Ok(())
    }

    pub(super) fn ends_mut(&mut self) -> impl Iterator<Item = &mut LinkEnd<'a>> {
        let ends = self
            .0
            .iter_mut()
            .map(|link| [Some(&mut link.near), link.far.as_mut()]);
        ends.flatten().flatten()
    }

    pub(super) fn build(&self, text: &Text, listed: Listed) -> Result<Topology, Error> {
        let mut netlist = Netlist::new(text);
        let mut nodes = HashMap::new();
        let near_ends = self.0.iter().map(|link| (link.line, link.near));
        let far_ends = self
            .0
            .iter()
            .filter_map(|link| Some((link.line, link.far?)));
        for (line, link_end) in near_ends.chain(far_ends) {
            let node = match nodes.entry(link_end.node_key()) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let node = netlist.add(line.number, link_end.kind, link_end.name)?;
                    if let Some(guid) = link_end.node_guid {
                        netlist.builder.set_guid(node, guid);
                    }
                    netlist.set_system_guid(node, link_end.system_guid);
                    *new.insert(node)
                }
            };
            netlist.set_address(End::new(node, PortId(link_end.port)), link_end.address);
        }
        let end = |end: LinkEnd<'_>| End::new(nodes[&end.node_key()], PortId(end.port));
        for link in &self.0 {
            let near = end(link.near);
            match link.far {
                Some(far) => {
                    netlist.report(link.line.number, [near, end(far)], link.rate, link.state)?
                }
                // A link whose far end does not answer.
                None if matches!(link.state, PortState::Init | PortState::Armed) => {
                    netlist.builder.set_state(near, link.state);
                }
                None => {}
            }
        }
        self.check_ends_are_listed(text, listed)?;
        Ok(netlist.finish())
    }

    fn check_ends_are_listed(&self, text: &Text, expected: Listed) -> Result<(), Error> {
        let cabled = || self.0.iter().filter_map(|link| Some((link, link.far?)));
        let listed: HashSet<_> = cabled()
            .map(|(link, _)| (link.near.node_key(), link.near.port))
            .collect();
        let is_listed = |far: &LinkEnd<'_>| listed.contains(&(far.node_key(), far.port));
        if listed.is_empty() {
            let cause = "no port has a cable; is the file cut off?";
            return Err(self
                .0
                .last()
                .map_or(text.error(cause), |link| link.line.error(cause)));
        } else if expected == Listed::BothOrOne && !cabled().any(|(_, far)| is_listed(&far)) {
            return Ok(());
        }
        let omits_adapters = expected == Listed::BothOrSwitches
            && self.0.iter().all(|link| link.near.kind == Kind::Switch);
        let is_missing =
            |far: &LinkEnd<'_>| !is_listed(far) && (far.kind == Kind::Switch || !omits_adapters);
        match cabled().find(|(_, far)| is_missing(far)) {
            Some((link, far)) => Err(missing_end(link.line, &far)),
            None => Ok(()),
        }
    }
}

pub(super) fn missing_end(line: Line<'_>, far: &LinkEnd<'_>) -> Error {
    line.error(format!(
        "this link is missing from its other end, port {} of \"{}\"; is the file cut off?",
        far.port, far.name
    ))
}

pub(super) fn damaged(line: Line<'_>) -> Error {
    line.error("the line is cut off or damaged")
}

/// The widest of the widths in one of InfiniBand's bit masks.
pub(super) fn width_of_mask(mask: u8) -> Option<u8> {
    let widths = [(8, 12), (4, 8), (2, 4), (16, 2), (1, 1)];
    widths
        .iter()
        .find(|(bit, _)| mask & bit != 0)
        .map(|&(_, width)| width)
}
