//! Finding what a user names. Each error is a phrase for the caller's own message.
//!
//! A node goes by its name, by its GUID or a port's, by `lid:N`, or by the short name that
//! pictures show. These are no part of the crate's interface.

use pioneer_protocol::{HostId, PortId};

use super::{Address, CableId, End, NodeId, SwitchId, Topology};
use crate::printable;

/// How many names an error gives as examples.
const EXAMPLES: usize = 4;

/// A node, and the port of an adapter if the name was that port's address.
type Match = (NodeId, Option<PortId>);
type Lookup = fn(&Topology, &str) -> Vec<Match>;

/// A GUID or a LID, as a user types it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Guid(u64),
    Lid(u16),
}

impl Key {
    /// Matches `lid:5`, `lid:0x5`, `0x2c9`, or 16 hexadecimal digits as in `S-0002c90300000100`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        if let Some(lid) = text.strip_prefix("lid:") {
            let hex = lid
                .strip_prefix("0x")
                .map(|hex| u16::from_str_radix(hex, 16));
            return hex.unwrap_or(lid.parse()).ok().map(Self::Lid);
        }
        let bare = ["s-", "h-", "r-"]
            .iter()
            .find_map(|kind| text.strip_prefix(kind));
        let whole = Some(bare.unwrap_or(&text)).filter(|digits| digits.len() == 16);
        let digits = text.strip_prefix("0x").or(whole)?;
        u64::from_str_radix(digits, 16).ok().map(Self::Guid)
    }

    fn fits(self, address: Address) -> bool {
        match self {
            Self::Guid(guid) => address.guid == Some(guid),
            Self::Lid(lid) => address.lids().is_some_and(|lids| lids.contains(&lid)),
        }
    }
}

impl Topology {
    /// The one switch that `name` names. Fails if there is none, or several.
    #[doc(hidden)]
    pub fn switch_named(&self, name: &str) -> Result<SwitchId, String> {
        let switch = |(node, _): Match| End::new(node, PortId(0)).switch();
        let found = self.first_matches(name, switch);
        let name = printable(name);
        match found[..] {
            [switch] => Ok(switch),
            [] => {
                let examples = self.switches.iter().take(EXAMPLES);
                let mut names: Vec<_> = examples.map(|switch| switch.name()).collect();
                names.extend((self.switches.len() > EXAMPLES).then_some("..."));
                Err(format!(
                    "there is no switch \"{name}\"; the fabric has {}",
                    printable(&names.join(", "))
                ))
            }
            _ => Err(format!(
                "several switches are called \"{name}\": give a GUID"
            )),
        }
    }

    /// The hosts that `name` names: one port, or all those of an adapter or of a machine.
    #[doc(hidden)]
    pub fn hosts_named(&self, name: &str) -> Vec<HostId> {
        let found = self.first_matches(name, |found| {
            matches!(found.0, NodeId::Adapter(_)).then_some(found)
        });
        let is_named = |&host: &HostId| {
            let host = self.host(host);
            let ports = [None, Some(host.adapter_port)];
            ports
                .iter()
                .any(|&port| found.binary_search(&(host.adapter.into(), port)).is_ok())
        };
        self.host_ids().filter(is_named).collect()
    }

    /// The cables between two nodes, given as in `s0-s1`. Fails unless that names exactly one
    /// pair of nodes, with at least one cable.
    #[doc(hidden)]
    pub fn cables_named(&self, between: &str) -> Result<Vec<CableId>, String> {
        let shown = printable(between);
        let any: Lookup = |topology, name| topology.first_matches(name, Some);
        let mut readings = self.readings(between, Self::by_name);
        if readings.is_empty() {
            readings = self.readings(between, any);
        }
        let [a, b] = match readings[..] {
            [names] => names,
            [] => {
                return Err(format!(
                    "\"{shown}\" does not name two nodes of this fabric"
                ));
            }
            _ => {
                return Err(format!(
                    "\"{shown}\" can be read as more than one pair of names"
                ));
            }
        };
        let (nears, fars) = (self.one_thing(a)?, self.one_thing(b)?);
        let ends_at = |cable, (node, port): Match| {
            port.is_none_or(|port| self.cable_at(End::new(node, port)) == Some(cable))
        };
        let mut cables = Vec::new();
        for (&near, &far) in nears
            .iter()
            .flat_map(|near| fars.iter().map(move |far| (near, far)))
        {
            let between = self.cables_between(near.0, far.0);
            cables.extend(between.filter(|&cable| ends_at(cable, near) && ends_at(cable, far)));
        }
        if cables.is_empty() {
            let [a, b] = [a, b].map(printable);
            return Err(format!("no cable joins \"{a}\" to \"{b}\""));
        }
        Ok(cables)
    }

    /// The cables that go with a part: all those of a node or a machine, the one on `NODE:PORT`, or
    /// those between `A-B`. Fails unless `part` names exactly one of these.
    #[doc(hidden)]
    pub fn cables_of_part(&self, part: &str) -> Result<Vec<CableId>, String> {
        let is_node = |name| !self.first_matches(name, Some).is_empty();
        if is_node(part) {
            let cables_of = |(node, only): Match| {
                let cables = self.node(node).cables();
                cables.filter(move |&(port, _)| only.is_none_or(|only| only == port))
            };
            let cables = self.one_thing(part)?.into_iter().flat_map(cables_of);
            return Ok(cables.map(|(_, cable)| cable).collect());
        }
        if let Some((name, port)) = part.rsplit_once(':')
            && let Ok(port) = port.parse()
            && is_node(name)
        {
            let (node, _) = self.only(name)?;
            let empty = || format!("port {port} of {} has no cable", self.describe(node));
            return Ok(vec![
                self.cable_at(End::new(node, PortId(port)))
                    .ok_or_else(empty)?,
            ]);
        }
        if self
            .readings(part, |topology, name| topology.first_matches(name, Some))
            .is_empty()
        {
            let part = printable(part);
            return Err(format!(
                "\"{part}\" names no node, NODE:PORT or A-B of this fabric"
            ));
        }
        self.cables_named(part)
    }

    /// Names may hold hyphens too, so every hyphen is tried.
    fn readings<'a>(&self, between: &'a str, lookup: Lookup) -> Vec<[&'a str; 2]> {
        let halves = between
            .match_indices('-')
            .map(|(at, _)| [&between[..at], &between[at + 1..]]);
        let is_known = |name: &&str| !lookup(self, name).is_empty();
        halves.filter(|names| names.iter().all(is_known)).collect()
    }

    /// The one node that `name` names, or all the adapters of the machine.
    fn one_thing(&self, name: &str) -> Result<Vec<Match>, String> {
        let (found, machines) = (self.first_matches(name, Some), self.machine_names());
        let is_its_adapter = |&(node, _): &Match| matches!(node, NodeId::Adapter(adapter) if machines[adapter.index()] == Some(name));
        match found.iter().all(is_its_adapter) {
            true => Ok(found),
            false => Ok(vec![self.only(name)?]),
        }
    }

    fn only(&self, name: &str) -> Result<Match, String> {
        match self.first_matches(name, Some)[..] {
            [found] => Ok(found),
            _ => Err(format!(
                "several nodes are called \"{}\": give a GUID",
                printable(name)
            )),
        }
    }

    /// What `keep` accepts of the first kind of name that fits, in the order of the nodes.
    fn first_matches<T>(&self, name: &str, keep: impl Fn(Match) -> Option<T>) -> Vec<T> {
        let lookups: [Lookup; 3] = [Self::by_name, Self::by_address, Self::by_short_name];
        let kept = |lookup: Lookup| lookup(self, name).into_iter().filter_map(&keep).collect();
        let found = lookups
            .into_iter()
            .map(kept)
            .find(|found: &Vec<T>| !found.is_empty());
        found.unwrap_or_default()
    }

    fn by_name(&self, name: &str) -> Vec<Match> {
        let nodes = self.node_ids().filter(|&node| self.node(node).name == name);
        nodes.map(|node| (node, None)).collect()
    }

    fn by_short_name(&self, name: &str) -> Vec<Match> {
        let is_called = |&id: &NodeId| match id {
            NodeId::Switch(_) => self.node(id).short_name() == name,
            NodeId::Adapter(_) => self.node(id).name.split(' ').next() == Some(name),
        };
        self.node_ids()
            .filter(is_called)
            .map(|node| (node, None))
            .collect()
    }

    fn by_address(&self, name: &str) -> Vec<Match> {
        let Some(key) = Key::parse(name) else {
            return Vec::new();
        };
        let fitting = |id| {
            let node = self.node(id);
            let port = node.ports.iter().find(|port| key.fits(port.address));
            let port = port.map(|port| (id, Some(port.number)));
            port.or(key.fits(node.address).then_some((id, None)))
        };
        self.node_ids().filter_map(fitting).collect()
    }
}
