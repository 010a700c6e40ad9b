//! The switches' crosspoint chips: carries out in shared memory what the firmware decides.

use std::collections::HashMap;

use pioneer_fabric::{End, SwitchId, Topology};
use pioneer_firmware::router::PortLane;
use pioneer_protocol::{HostId, PortId};
use pioneer_soft_nic::{Crosspoints, FarEnd, GlobalPort};

pub(crate) struct CrosspointChips {
    /// Each switch's first port, and at the end how many there are.
    first_ports: Vec<u32>,
    /// Outputs that a faulty chip mistakes for others.
    mistakes: HashMap<GlobalPort, GlobalPort>,
}

impl CrosspointChips {
    pub(crate) fn new(topology: &Topology) -> Self {
        let ends = topology.switches().iter().scan(0, |total, switch| {
            *total += switch.port_span() as u32;
            Some(*total)
        });
        Self {
            first_ports: [0].into_iter().chain(ends).collect(),
            mistakes: HashMap::new(),
        }
    }

    pub(crate) fn ports(&self) -> usize {
        self.first_ports.last().map_or(0, |&ports| ports as usize)
    }

    /// Plugs in the cables between switches, and to the first `hosts` hosts. `runs` says which
    /// switches are this machine's.
    pub(crate) fn lay_cables(
        &self,
        crosspoints: Crosspoints<'_>,
        topology: &Topology,
        hosts: usize,
        runs: impl Fn(SwitchId) -> bool,
    ) {
        let port = |end: End| Some((end.switch()?, self.global_port(end.switch()?, end.port)));
        let far_end = |(switch, port)| {
            if runs(switch) {
                FarEnd::Switch(port)
            } else {
                FarEnd::Machine
            }
        };
        for cable in topology.cables() {
            if let [Some(a), Some(b)] = cable.ends().map(port) {
                crosspoints.cable(a.1, far_end(b));
                crosspoints.cable(b.1, far_end(a));
            }
        }
        for host in topology.host_ids().take(hosts) {
            crosspoints.cable(self.host_port(topology, host), FarEnd::Host(host));
        }
    }

    pub(crate) fn connect(
        &self,
        crosspoints: Crosspoints<'_>,
        switch: SwitchId,
        from: PortLane,
        to: Option<PortLane>,
    ) {
        let output = to.map(|to| {
            let global_port = self.global_port(switch, to.port);
            (
                *self.mistakes.get(&global_port).unwrap_or(&global_port),
                to.lane,
            )
        });
        crosspoints.connect((self.global_port(switch, from.port), from.lane), output);
    }

    /// From now on, sets crosspoints that should lead to `intended` to lead to `actual`.
    pub(crate) fn mistake(&mut self, topology: &Topology, intended: HostId, actual: HostId) {
        let [intended, actual] = [intended, actual].map(|host| self.host_port(topology, host));
        self.mistakes.insert(intended, actual);
    }

    fn global_port(&self, switch: SwitchId, port: PortId) -> GlobalPort {
        GlobalPort(self.first_ports[switch.index()] + u32::from(port.0))
    }

    fn host_port(&self, topology: &Topology, host: HostId) -> GlobalPort {
        let host = topology.host(host);
        self.global_port(host.switch, host.port)
    }
}
