//! Putting a topology together, node by node and cable by cable.

use pioneer_protocol::{LinkRate, PortId};

use super::{
    AdapterId, Address, Cable, CableId, End, Host, Node, NodeId, Port, PortState, Role, SwitchId,
    Topology, rate_rank,
};

/// Why a cable cannot be added.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The port already has a cable to somewhere else.
    #[error("port {port} of \"{name}\" is cabled twice")]
    CabledTwice {
        /// The node's name.
        name: String,
        /// Its port.
        port: PortId,
        /// The cable that was there first.
        first: CableId,
    },
    /// Both ends of the cable are the same port.
    #[error("port {port} of \"{name}\" is cabled to itself")]
    SamePort {
        /// The node's name.
        name: String,
        /// Its port.
        port: PortId,
    },
}

/// Builds a [`Topology`].
///
/// ```
/// use pioneer_topology::{End, TopologyBuilder};
/// use pioneer_protocol::PortId;
///
/// let mut builder = TopologyBuilder::new();
/// let switch = builder.add_switch("leaf");
/// let adapter = builder.add_adapter("node1");
/// builder.connect(End::new(switch, PortId(7)), End::new(adapter, PortId(1)), None)?;
/// assert_eq!(builder.build().hosts()[0].port, PortId(7));
/// # Ok::<(), pioneer_topology::BuildError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct TopologyBuilder {
    topology: Topology,
}

impl TopologyBuilder {
    /// An empty fabric.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a switch. Names need not be unique.
    pub fn add_switch(&mut self, name: impl Into<String>) -> SwitchId {
        SwitchId(add_node(&mut self.topology.switches, name.into()))
    }

    /// Adds an adapter. Names need not be unique.
    pub fn add_adapter(&mut self, name: impl Into<String>) -> AdapterId {
        AdapterId(add_node(&mut self.topology.adapters, name.into()))
    }

    /// Sets a node's GUID. Zero means none.
    pub fn set_guid(&mut self, node: impl Into<NodeId>, guid: u64) {
        self.node_mut(node.into()).address.guid = (guid != 0).then_some(guid);
    }

    /// A switch has one address for all its ports, and an adapter has one for each.
    pub(crate) fn set_address(&mut self, end: End, address: Address) {
        match end.node {
            NodeId::Switch(_) => self.node_mut(end.node).address.update(address),
            NodeId::Adapter(_) => self.port_mut(end).address.update(address),
        }
    }

    pub(crate) fn set_role(&mut self, node: NodeId, role: Role) {
        self.node_mut(node).role = role;
    }

    pub(crate) fn set_state(&mut self, end: End, state: PortState) {
        self.port_mut(end).state = state;
    }

    pub(crate) fn is_cabled(&self, end: End) -> bool {
        self.topology.cable_at(end).is_some()
    }

    /// Takes the rate that one end of a cable reports. The cable runs at the slower of the two.
    pub(crate) fn report_rate(&mut self, end: End, rate: LinkRate) {
        let Some((cable, far)) = self.topology.cable_at(end).zip(self.topology.peer(end)) else {
            return;
        };
        let known = self.topology.cables[cable.index()].rate.get_or_insert(rate);
        if rate_rank(rate) < rate_rank(*known) {
            self.port_mut(far).own_rate = Some(std::mem::replace(known, rate));
        } else if rate != *known {
            self.port_mut(end).own_rate = Some(rate);
        }
    }

    /// Puts a node in the chassis called `chassis`.
    pub fn set_chassis(&mut self, node: impl Into<NodeId>, chassis: impl Into<String>) {
        self.node_mut(node.into()).chassis = Some(chassis.into());
    }

    /// Cables two ports together.
    ///
    /// Dumps list each cable from both of its ends, so the same cable may be given again: that
    /// returns the same id, and supplies the rate if it was unknown.
    ///
    /// # Errors
    ///
    /// If either port has another cable, or both ends are the same port.
    pub fn connect(
        &mut self,
        a: End,
        b: End,
        rate: Option<LinkRate>,
    ) -> Result<CableId, BuildError> {
        let name = |end: End| self.topology.node(end.node).name.clone();
        if a == b {
            return Err(BuildError::SamePort {
                name: name(a),
                port: a.port,
            });
        }
        for (near, far) in [(a, b), (b, a)] {
            let Some(first) = self.topology.cable_at(near) else {
                continue;
            };
            if self.topology.peer(near) != Some(far) {
                return Err(BuildError::CabledTwice {
                    name: name(near),
                    port: near.port,
                    first,
                });
            }
            let known = &mut self.topology.cables[first.index()].rate;
            *known = known.or(rate);
            return Ok(first);
        }
        let cable = CableId(self.topology.cables.len() as u32);
        self.topology.cables.push(Cable { ends: [a, b], rate });
        self.port_mut(a).cable = Some(cable);
        self.port_mut(b).cable = Some(cable);
        Ok(cable)
    }

    /// Numbers the hosts and returns the finished topology.
    pub fn build(self) -> Topology {
        let mut topology = self.topology;
        let mut hosts = Vec::new();
        for switch in topology.switch_ids() {
            topology.first_host.push(hosts.len() as u32);
            for (port, cable) in topology.node(switch).cables() {
                if let Some(End {
                    node: NodeId::Adapter(adapter),
                    port: adapter_port,
                }) = topology.peer(End::new(switch, port))
                {
                    let own = topology.node(adapter).port(adapter_port);
                    let address = own.map(|port| port.address).unwrap_or_default();
                    let (guid, lid) = (address.guid, address.lid.filter(|&lid| lid != 0));
                    hosts.push(Host {
                        adapter,
                        adapter_port,
                        switch,
                        port,
                        cable,
                        guid,
                        lid,
                    });
                }
            }
        }
        topology.first_host.push(hosts.len() as u32);
        topology.hosts = hosts;
        topology
    }

    fn node_mut(&mut self, node: NodeId) -> &mut Node {
        match node {
            NodeId::Switch(switch) => &mut self.topology.switches[switch.index()],
            NodeId::Adapter(adapter) => &mut self.topology.adapters[adapter.index()],
        }
    }

    fn port_mut(&mut self, end: End) -> &mut Port {
        let node = self.node_mut(end.node);
        let place = node.place_of(end.port).unwrap_or_else(|place| {
            node.ports.insert(place, Port::new(end.port));
            place
        });
        &mut node.ports[place]
    }
}

fn add_node(nodes: &mut Vec<Node>, name: String) -> u32 {
    nodes.push(Node {
        name,
        ..Node::default()
    });
    nodes.len() as u32 - 1
}
