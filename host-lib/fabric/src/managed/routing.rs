//! The long part of the control plane's work, as a task that can run on any thread.

use std::collections::BTreeSet;
use std::sync::Arc;

use pioneer_protocol::{Epoch, HostId, Route};

use super::config::Placement;
use crate::{CableId, End, Manager, SwitchId, Topology};

/// This machine's place in a fabric, which no fault changes.
pub(super) struct Site {
    pub(super) topology: Arc<Topology>,
    pub(super) hosts: usize,
    pub(super) placement: Placement,
    pub(super) has_crosspoints: bool,
    /// The pairs on this machine, lower host first, whose first routes pass through another.
    pub(super) detours: BTreeSet<(HostId, HostId)>,
}

impl Site {
    pub(super) fn runs(&self, switch: SwitchId) -> bool {
        self.placement.of_switch[switch.index()] == self.placement.this
    }

    pub(super) fn is_local(&self, host: HostId) -> bool {
        host.index() < self.hosts && self.runs(self.topology.host(host).switch)
    }

    pub(super) fn shares_memory(&self, a: HostId, b: HostId) -> bool {
        self.has_crosspoints
            && self.is_local(a)
            && self.is_local(b)
            && !self.detours.contains(&(a.min(b), a.max(b)))
    }

    /// The ports by which `route` leaves each switch, starting from `source`.
    pub(super) fn exits<'a>(
        &'a self,
        source: HostId,
        route: &'a Route,
    ) -> impl Iterator<Item = End> + 'a {
        route
            .iter()
            .scan(Some(self.topology.host(source).switch), |switch, hop| {
                let exit = End::new((*switch)?, hop.port);
                *switch = self.topology.peer(exit).and_then(End::switch);
                Some(exit)
            })
    }

    pub(super) fn leaves_machine(&self, source: HostId, route: &Route) -> bool {
        self.placement.machines > 1
            && self
                .exits(source, route)
                .filter_map(End::switch)
                .any(|switch| !self.runs(switch))
    }

    /// The direct pairs, lower host first, whose route one way or the other leaves this machine.
    pub(super) fn pairs_that_leave<'a>(
        &'a self,
        manager: &'a Manager,
    ) -> impl Iterator<Item = (HostId, HostId)> + 'a {
        let hosts = match self.placement.machines {
            1 => 0,
            _ => self.hosts as u32,
        };
        let leaves = |a, b| {
            let route = manager.routes().route(a, b);
            route.is_ok_and(|route| self.leaves_machine(a, &route))
        };
        (0..hosts)
            .flat_map(|b| (0..b).map(move |a| (HostId(a), HostId(b))))
            .filter(move |&(a, b)| self.shares_memory(a, b) && (leaves(a, b) || leaves(b, a)))
    }
}

/// Routes, and whom they join.
pub(super) struct Routed {
    pub(super) manager: Manager,
    /// The cables that the routes avoid.
    pub(super) down: BTreeSet<u32>,
    /// The hosts of the job, in groups that reach each other.
    pub(super) groups: Vec<Vec<HostId>>,
    /// Two hosts that share memory, which cannot follow their route through another machine.
    pub(super) stranded: Option<(HostId, HostId)>,
}

impl Routed {
    pub(super) fn survey(site: &Site, manager: Manager, down: BTreeSet<u32>) -> Self {
        let mut groups: Vec<Vec<HostId>> = Vec::new();
        for host in (0..site.hosts as u32).map(HostId) {
            let reaches = |group: &&mut Vec<HostId>| manager.routes().route(host, group[0]).is_ok();
            match groups.iter_mut().find(reaches) {
                Some(group) => group.push(host),
                None => groups.push(vec![host]),
            }
        }
        // With every cable up, the pairs that leave are the detours, which share no memory.
        let stranded = (!down.is_empty()).then(|| site.pairs_that_leave(&manager).next());
        Self {
            stranded: stranded.flatten(),
            manager,
            down,
            groups,
        }
    }
}

/// The routes of an epoch, yet to be computed.
pub struct RouteTask {
    pub(super) site: Arc<Site>,
    pub(super) installed: Arc<Routed>,
    pub(super) down: BTreeSet<u32>,
    pub(super) epoch: Epoch,
}

/// What a [`RouteTask`] gives, for [`ControlPlane::install`](super::ControlPlane::install).
pub struct NewRoutes {
    pub(super) routed: Routed,
    pub(super) epoch: Epoch,
}

impl RouteTask {
    /// Computes and checks the routes, which takes seconds for a thousand switches.
    pub fn run(self) -> NewRoutes {
        let mut manager = self.installed.manager.clone();
        for cable in 0..self.site.topology.cables().len() as u32 {
            manager.set_cable_up(CableId(cable), !self.down.contains(&cable));
        }
        manager.reroute();
        NewRoutes {
            routed: Routed::survey(&self.site, manager, self.down),
            epoch: self.epoch,
        }
    }
}
