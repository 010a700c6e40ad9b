//! Tells a fabric of several planes from one that has fallen apart.
//!
//! Both are groups of switches with no cable between them. Planes serve the same machines, or
//! meet at a router. The pieces of a broken plane mostly serve different machines, but not where a
//! machine has several rails. Where it cannot be told, a fabric is taken for broken.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::{Address, End, Host, Role, SwitchId, Topology};

/// No machine has more ports than this. It bounds the search for a group's plane.
const MAX_PLANES: usize = 64;

/// The separate subnets of a fabric. Most fabrics have one.
#[derive(Clone, Debug)]
pub struct Planes {
    of_switch: Vec<u8>,
    count: usize,
    may_be_pieces: bool,
}

/// Switches that cables connect, or a plane of several such groups.
#[derive(Default)]
struct Group {
    switches: Vec<SwitchId>,
    /// Each by the number of its first adapter.
    machines: BTreeSet<usize>,
    /// Those with one port here: a router has one in each subnet.
    routers: BTreeSet<usize>,
    /// The ports of the machines.
    ports: usize,
    lids: BTreeSet<u16>,
    has_trunks: bool,
}

impl Group {
    fn absorb(&mut self, piece: Self) {
        self.switches.extend(piece.switches);
        self.machines.extend(piece.machines);
        self.routers.extend(piece.routers);
        self.ports += piece.ports;
        self.lids.extend(piece.lids);
        self.has_trunks |= piece.has_trunks;
    }

    /// Whether the LIDs look like those of one subnet manager, which gives none twice.
    fn is_numbered_with(&self, other: &Self) -> bool {
        !self.lids.is_empty() && !other.lids.is_empty() && self.lids.is_disjoint(&other.lids)
    }

    fn is_plane_beside(&self, first: &Self) -> bool {
        let shared = self.machines.intersection(&first.machines).count();
        let serves_the_same = 2 * shared >= first.machines.len().max(1);
        let is_related = serves_the_same || !self.routers.is_disjoint(&first.routers);
        if !self.lids.is_disjoint(&first.lids) {
            is_related
        } else if self.has_trunks != first.has_trunks {
            // A leaf that has lost its uplinks.
            false
        } else if self.is_numbered_with(first) {
            // One rail of several has fewer ports than the rest together.
            serves_the_same && 3 * self.ports.min(first.ports) >= 2 * self.ports.max(first.ports)
        } else {
            is_related
        }
    }
}

impl Planes {
    /// How many there are: at least 1.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether the planes have LIDs and share none, as the pieces of one subnet would.
    pub fn may_be_pieces(&self) -> bool {
        self.may_be_pieces
    }

    /// The plane of a switch, from 0.
    pub fn of(&self, switch: SwitchId) -> usize {
        self.of_switch[switch.index()].into()
    }
}

impl Topology {
    /// Finds the planes.
    #[doc(hidden)]
    pub fn planes(&self) -> Planes {
        let mut groups = self.connected_groups();
        if groups.len() > 1 {
            self.add_adapters(&mut groups);
        }
        groups.sort_by_key(|group| Reverse(group.machines.len()));
        let mut planes = vec![Group::default()];
        for group in groups {
            let is_piece = |plane: &Group| {
                plane.machines.is_disjoint(&group.machines)
                    && plane.routers.is_disjoint(&group.routers)
            };
            match planes.iter().position(is_piece) {
                None if planes.len() < MAX_PLANES => planes.push(group),
                place => planes[place.unwrap_or(0)].absorb(group),
            }
        }

        let first = &planes[0];
        let mut found = Planes {
            of_switch: vec![0; self.switches.len()],
            count: 1,
            may_be_pieces: false,
        };
        for plane in planes[1..]
            .iter()
            .filter(|plane| plane.is_plane_beside(first))
        {
            found.may_be_pieces |= plane.is_numbered_with(first);
            for switch in &plane.switches {
                found.of_switch[switch.index()] = found.count as u8;
            }
            found.count += 1;
        }
        found
    }

    fn connected_groups(&self) -> Vec<Group> {
        let mut is_seen = vec![false; self.switches.len()];
        let mut groups = Vec::new();
        for first in self.switch_ids() {
            let (mut group, mut stack) = (Group::default(), vec![first]);
            while let Some(switch) = stack.pop() {
                if !std::mem::replace(&mut is_seen[switch.index()], true) {
                    group.switches.push(switch);
                    let far = |(port, _)| self.peer(End::new(switch, port))?.switch();
                    stack.extend(self.node(switch).cables().filter_map(far));
                }
            }
            groups.extend((!group.switches.is_empty()).then_some(group));
        }
        groups
    }

    fn add_adapters(&self, groups: &mut [Group]) {
        let (names, mut first_adapter) = (self.machine_names(), HashMap::new());
        for group in groups {
            group.has_trunks = group.switches.len() > 1;
            let own_lids = group
                .switches
                .iter()
                .map(|&switch| self.node(switch).address);
            group
                .lids
                .extend(own_lids.filter_map(Address::lids).flatten());
            let mut router_ports = HashMap::<usize, usize>::new();
            for host in group
                .switches
                .iter()
                .flat_map(|&switch| self.hosts_on(switch))
            {
                let Host { adapter, .. } = *self.host(host);
                let number = adapter.index();
                let machine = names[number]
                    .map_or(number, |name| *first_adapter.entry(name).or_insert(number));
                match self.node(adapter).role {
                    Role::Ordinary => {
                        group.machines.insert(machine);
                        group.ports += 1;
                        let lids = self.host_address(host).lids();
                        group.lids.extend(lids.into_iter().flatten());
                    }
                    Role::Router => *router_ports.entry(number).or_default() += 1,
                    Role::AggregationNode => {}
                }
            }
            router_ports.retain(|_, ports| *ports == 1);
            group.routers.extend(router_ports.into_keys());
        }
    }
}
