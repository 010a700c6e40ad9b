//! The switches' crosspoint chips: carries out in shared memory what the firmware decides.

use std::collections::HashMap;

use pioneer_fabric::{End, SwitchId, Topology};
use pioneer_firmware::router::PortLane;
use pioneer_protocol::{HostId, PortId};
use pioneer_soft_nic::{Crosspoints, FarEnd, Jack};

pub(super) struct Chips {
    /// Each switch's first jack, and at the end how many there are.
    first_jacks: Vec<u32>,
    /// Outputs that a faulty chip mistakes for others.
    mistakes: HashMap<Jack, Jack>,
}

impl Chips {
    pub(super) fn new(topology: &Topology) -> Self {
        let ends = topology.switches().iter().scan(0, |total, switch| {
            *total += switch.port_span() as u32;
            Some(*total)
        });
        Self {
            first_jacks: [0].into_iter().chain(ends).collect(),
            mistakes: HashMap::new(),
        }
    }

    pub(super) fn jacks(&self) -> usize {
        self.first_jacks.last().map_or(0, |&jacks| jacks as usize)
    }

    /// Plugs in the cables between switches, and to the first `hosts` hosts.
    pub(super) fn lay_cables(
        &self,
        crosspoints: Crosspoints<'_>,
        topology: &Topology,
        hosts: usize,
    ) {
        let jack = |end: End| Some(self.jack(end.switch()?, end.port));
        for cable in topology.cables() {
            if let [Some(a), Some(b)] = cable.ends().map(jack) {
                crosspoints.cable(a, FarEnd::Switch(b));
                crosspoints.cable(b, FarEnd::Switch(a));
            }
        }
        for host in topology.host_ids().take(hosts) {
            crosspoints.cable(self.host_jack(topology, host), FarEnd::Host(host));
        }
    }

    pub(super) fn connect(
        &self,
        crosspoints: Crosspoints<'_>,
        switch: SwitchId,
        from: PortLane,
        to: Option<PortLane>,
    ) {
        let output = to.map(|to| {
            let jack = self.jack(switch, to.port);
            (*self.mistakes.get(&jack).unwrap_or(&jack), to.lane)
        });
        crosspoints.connect((self.jack(switch, from.port), from.lane), output);
    }

    /// From now on, sets crosspoints that should lead to `intended` to lead to `actual`.
    pub(super) fn mistake(&mut self, topology: &Topology, intended: HostId, actual: HostId) {
        let [intended, actual] = [intended, actual].map(|host| self.host_jack(topology, host));
        self.mistakes.insert(intended, actual);
    }

    fn jack(&self, switch: SwitchId, port: PortId) -> Jack {
        Jack(self.first_jacks[switch.index()] + u32::from(port.0))
    }

    fn host_jack(&self, topology: &Topology, host: HostId) -> Jack {
        let host = topology.host(host);
        self.jack(host.switch, host.port)
    }
}
