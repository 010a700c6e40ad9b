//! What a mapper has found.

use pioneer_protocol::PortId;
use pioneer_protocol::management::{Identity, PortReport, RelayCounters, RouterCounters};
use pioneer_protocol::token::Role;

use crate::{End, SwitchId, Topology, TopologyBuilder};

/// A switch, by the order in which it was found, and one of its ports.
pub(super) type SwitchPort = (usize, PortId);

/// A switch, as it described itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MappedSwitch {
    /// Its name, size and firmware.
    pub identity: Identity,
    /// The state and the counters of each port.
    pub ports: Vec<PortReport>,
    /// What it has done with tokens.
    pub router: RouterCounters,
    /// What it has done with frames and datagrams.
    pub relay: RelayCounters,
}

/// The switches of a fabric, and how they are cabled.
#[derive(Clone, Debug)]
pub struct Map {
    topology: Topology,
    switches: Vec<MappedSwitch>,
}

impl Map {
    /// Orders the switches by name, so that the map is the same from wherever it is made.
    pub(super) fn new(found: Vec<MappedSwitch>, cables: &[[SwitchPort; 2]]) -> Self {
        let mut switches: Vec<_> = found.into_iter().enumerate().collect();
        switches.sort_by_cached_key(|(_, switch)| natural_order(&switch.identity.name));

        let mut builder = TopologyBuilder::new();
        let mut ids = vec![SwitchId(0); switches.len()];
        let mut connections = Vec::new();
        for (index, switch) in &switches {
            ids[*index] = builder.add_switch(switch.identity.name.as_str());
            for report in switch.ports.iter().filter(|p| p.peer == Some(Role::Nic)) {
                let host = builder.add_adapter(format!("h{}", connections.len()));
                let ends = [
                    End::new(ids[*index], report.port),
                    End::new(host, PortId(1)),
                ];
                connections.push(ends);
            }
        }
        let mut trunks: Vec<_> = (cables.iter())
            .map(|cable| cable.map(|(index, port)| (ids[index], port)))
            .map(|[a, b]| [a.min(b), a.max(b)])
            .collect();
        trunks.sort();
        let trunks = trunks.into_iter();
        connections.extend(trunks.map(|ends| ends.map(|(switch, port)| End::new(switch, port))));
        for [near, far] in connections {
            // This refuses only a port that is looped back to itself, or was recabled meanwhile.
            // No route can use either.
            let _ = builder.connect(near, far, None);
        }
        Self {
            topology: builder.build(),
            switches: switches.into_iter().map(|(_, switch)| switch).collect(),
        }
    }

    /// The cabling, with a host on every port that leads to a NIC.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The switches, in the topology's order.
    pub fn switches(&self) -> &[MappedSwitch] {
        &self.switches
    }
}

/// Puts `s2` before `s10`.
fn natural_order(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.to_owned(), name.len(), name.to_owned())
}
