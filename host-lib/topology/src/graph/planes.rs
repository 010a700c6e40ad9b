//! Tells a fabric of several planes from one that has fallen apart.
//!
//! Both are groups of switches with no cable between them. Planes serve the same machines, or
//! meet at a router. The pieces of a broken plane serve different machines.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::{End, Host, Role, SwitchId, Topology};

/// No machine has more ports than this. It bounds the search for a group's plane.
const MAX_PLANES: usize = 64;

/// The separate subnets of a fabric. Most fabrics have one.
#[derive(Clone, Debug)]
pub struct Planes {
    of_switch: Vec<u8>,
    count: usize,
}

/// Switches that cables connect, or a plane of several such groups.
#[derive(Default)]
struct Group {
    switches: Vec<SwitchId>,
    /// Each by the number of its first adapter.
    machines: BTreeSet<usize>,
    routers: BTreeSet<usize>,
}

impl Planes {
    /// How many there are: at least 1.
    pub fn count(&self) -> usize {
        self.count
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
                place => {
                    let plane = &mut planes[place.unwrap_or(0)];
                    plane.switches.extend(group.switches);
                    plane.machines.extend(group.machines);
                    plane.routers.extend(group.routers);
                }
            }
        }

        // A leaf that has lost its uplinks may share machines with the rest, but not most of them.
        let first = &planes[0];
        let is_plane = |plane: &&Group| {
            let shared = plane.machines.intersection(&first.machines).count();
            2 * shared >= first.machines.len().max(1) || !plane.routers.is_disjoint(&first.routers)
        };
        let mut found = Planes {
            of_switch: vec![0; self.switches.len()],
            count: 1,
        };
        for plane in planes[1..].iter().filter(is_plane) {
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
        let (names, mut first_adapter) = (self.host_names(), HashMap::new());
        for group in groups {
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
                    Role::Ordinary => _ = group.machines.insert(machine),
                    Role::Router => _ = group.routers.insert(number),
                    Role::AggregationNode => {}
                }
            }
        }
    }
}
