//! What is cabled to what: switches, adapters, cables, and the hosts that follow from them.

mod builder;
mod description;
mod names;
mod planes;
mod port;

use std::fmt;

use pioneer_protocol::{HostId, LinkRate, PortId};

pub use self::builder::{BuildError, TopologyBuilder};
pub use self::description::Role;
pub(crate) use self::names::Key;
pub use self::planes::Planes;
pub use self::port::{Address, MAX_LMC, MAX_UNICAST_LID, Port, PortState, rate_rank};
use crate::printable;

// Both have the "locally administered" bit, which no vendor's GUID has.
const MADE_UP_SWITCH_GUIDS: u64 = 0x0200_0001_0000_0000;
const MADE_UP_HOST_GUIDS: u64 = 0x0200_0002_0000_0000;

/// Whether `guid` is one that [`Topology::switch_guid`] or [`Topology::host_guid`] makes up.
pub fn is_made_up(guid: u64) -> bool {
    [MADE_UP_SWITCH_GUIDS, MADE_UP_HOST_GUIDS].contains(&(guid & !0xffff_ffff))
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The number, for indexing a table.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

id! {
    /// A switch, numbered from 0 in the order of its topology's description.
    SwitchId
}
id! {
    /// A network adapter, numbered from 0 in the order of its topology's description.
    AdapterId
}
id! {
    /// A cable, numbered from 0 in the order of its topology's description.
    CableId
}

/// A switch or an adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeId {
    /// A switch.
    Switch(SwitchId),
    /// An adapter.
    Adapter(AdapterId),
}

impl From<SwitchId> for NodeId {
    fn from(switch: SwitchId) -> Self {
        Self::Switch(switch)
    }
}

impl From<AdapterId> for NodeId {
    fn from(adapter: AdapterId) -> Self {
        Self::Adapter(adapter)
    }
}

/// One port of one node: where a cable ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    /// The switch or adapter.
    pub node: NodeId,
    /// Its port.
    pub port: PortId,
}

impl End {
    /// Port `port` of `node`.
    pub fn new(node: impl Into<NodeId>, port: PortId) -> Self {
        Self {
            node: node.into(),
            port,
        }
    }

    /// The switch at this end, unless it is an adapter.
    pub fn switch(self) -> Option<SwitchId> {
        match self.node {
            NodeId::Switch(switch) => Some(switch),
            NodeId::Adapter(_) => None,
        }
    }
}

/// A switch or an adapter, as its topology describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    name: String,
    address: Address,
    chassis: Option<String>,
    role: Role,
    /// Only those in use, in rising order.
    ports: Vec<Port>,
}

impl Node {
    /// Its name, which other nodes may share.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its node GUID.
    pub fn guid(&self) -> Option<u64> {
        self.address.guid
    }

    /// The LID of a switch. Adapters have one for each port: see [`Host::lid`].
    pub fn lid(&self) -> Option<u16> {
        self.address.lid.filter(|&lid| lid != 0)
    }

    /// The name of the chassis that holds it.
    pub fn chassis(&self) -> Option<&str> {
        self.chassis.as_deref()
    }

    /// One more than its highest port in use: the size of a table indexed by port.
    pub fn port_span(&self) -> usize {
        self.ports.last().map_or(0, |port| port.number.index() + 1)
    }

    /// Its cabled ports, in rising order.
    pub fn cables(&self) -> impl Iterator<Item = (PortId, CableId)> + '_ {
        self.ports
            .iter()
            .filter_map(|port| Some((port.number, port.cable?)))
    }

    /// What it is for.
    #[doc(hidden)]
    pub fn role(&self) -> Role {
        self.role
    }

    /// A switch's addresses, or an adapter's node GUID.
    #[doc(hidden)]
    pub fn address(&self) -> Address {
        self.address
    }

    /// Its ports that have a cable, an address or a link, in rising order.
    #[doc(hidden)]
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// One of those.
    #[doc(hidden)]
    pub fn port(&self, number: PortId) -> Option<&Port> {
        Some(&self.ports[self.place_of(number).ok()?])
    }

    fn place_of(&self, number: PortId) -> Result<usize, usize> {
        self.ports.binary_search_by_key(&number, |port| port.number)
    }
}

/// A cable: a link in each direction between two ports, which may be on the same switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cable {
    ends: [End; 2],
    rate: Option<LinkRate>,
}

impl Cable {
    /// The two ports that it joins.
    pub fn ends(&self) -> [End; 2] {
        self.ends
    }

    /// Its speed and width, if known. Where its two ends disagree, the slower.
    pub fn rate(&self) -> Option<LinkRate> {
        self.rate
    }
}

/// An adapter's port that is cabled to a switch: where routes begin and end.
///
/// An adapter with two cabled ports is two hosts, as it has two addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// The adapter.
    pub adapter: AdapterId,
    /// The adapter's port.
    pub adapter_port: PortId,
    /// The switch that it is cabled to.
    pub switch: SwitchId,
    /// The switch's port.
    pub port: PortId,
    /// The cable between them.
    pub cable: CableId,
    /// The port GUID of the adapter's port.
    pub guid: Option<u64>,
    /// The base LID of the adapter's port.
    pub lid: Option<u16>,
}

/// A fabric's cabling. Make one with a [`TopologyBuilder`], from a [`Builtin`](crate::Builtin), or from a file.
///
/// Hosts are numbered switch by switch, and by port within a switch. Methods that take an id panic
/// if it comes from another topology and is out of range.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    switches: Vec<Node>,
    adapters: Vec<Node>,
    cables: Vec<Cable>,
    hosts: Vec<Host>,
    /// The first host of each switch, and then the number of hosts.
    first_host: Vec<u32>,
}

impl Topology {
    /// Every switch, indexed by [`SwitchId`].
    pub fn switches(&self) -> &[Node] {
        &self.switches
    }

    /// Every adapter, indexed by [`AdapterId`].
    pub fn adapters(&self) -> &[Node] {
        &self.adapters
    }

    /// Every cable, indexed by [`CableId`].
    pub fn cables(&self) -> &[Cable] {
        &self.cables
    }

    /// Every host, indexed by [`HostId`].
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The ids of the switches, in order.
    pub fn switch_ids(&self) -> impl ExactSizeIterator<Item = SwitchId> + use<> {
        (0..self.switches.len() as u32).map(SwitchId)
    }

    /// The ids of the hosts, in order.
    pub fn host_ids(&self) -> impl ExactSizeIterator<Item = HostId> + use<> {
        (0..self.hosts.len() as u32).map(HostId)
    }

    /// The ids of the switches and then of the adapters.
    #[doc(hidden)]
    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        let adapters = (0..self.adapters.len() as u32).map(|number| AdapterId(number).into());
        self.switch_ids().map(NodeId::from).chain(adapters)
    }

    /// A switch or an adapter.
    pub fn node(&self, node: impl Into<NodeId>) -> &Node {
        match node.into() {
            NodeId::Switch(switch) => &self.switches[switch.index()],
            NodeId::Adapter(adapter) => &self.adapters[adapter.index()],
        }
    }

    /// One cable.
    pub fn cable(&self, cable: CableId) -> &Cable {
        &self.cables[cable.index()]
    }

    /// One host.
    pub fn host(&self, host: HostId) -> &Host {
        &self.hosts[host.index()]
    }

    /// The addresses of a host.
    #[doc(hidden)]
    pub fn host_address(&self, host: HostId) -> Address {
        let host = self.host(host);
        let port = self.node(host.adapter).port(host.adapter_port);
        port.map(|port| port.address).unwrap_or_default()
    }

    /// Whether a host is a computer's, and not a router's or an aggregation node's.
    #[doc(hidden)]
    pub fn is_compute_host(&self, host: HostId) -> bool {
        self.node(self.host(host).adapter).role == Role::Ordinary
    }

    /// Gives every adapter's port 2^`lmc` LIDs, as OpenSM's option does.
    #[doc(hidden)]
    pub fn set_lmc(&mut self, lmc: u8) {
        let ports = self.adapters.iter_mut().flat_map(|node| &mut node.ports);
        ports.for_each(|port| port.address.lmc = Some(lmc.min(MAX_LMC)));
    }

    /// The hosts that are cabled to `switch`.
    pub fn hosts_on(&self, switch: SwitchId) -> impl ExactSizeIterator<Item = HostId> + use<> {
        (self.first_host[switch.index()]..self.first_host[switch.index() + 1]).map(HostId)
    }

    /// The host on a switch's port.
    pub fn host_at(&self, switch: SwitchId, port: PortId) -> Option<HostId> {
        self.hosts_on(switch)
            .find(|&host| self.host(host).port == port)
    }

    /// The cable on a port.
    pub fn cable_at(&self, end: End) -> Option<CableId> {
        self.node(end.node).port(end.port)?.cable
    }

    /// The far end of the cable on a port.
    pub fn peer(&self, end: End) -> Option<End> {
        let [a, b] = self.cable(self.cable_at(end)?).ends;
        Some(if a == end { b } else { a })
    }

    /// The cables that join two nodes.
    pub fn cables_between(
        &self,
        a: impl Into<NodeId>,
        b: impl Into<NodeId>,
    ) -> impl Iterator<Item = CableId> + '_ {
        let (a, b) = (a.into(), b.into());
        self.node(a).cables().filter_map(move |(port, cable)| {
            let near = End::new(a, port);
            let far = self.peer(near)?;
            // A cable from a node to itself is met at both of its ports.
            (far.node == b && (a != b || near < far)).then_some(cable)
        })
    }

    /// The switches called `name`: there may be none, or several.
    pub fn switches_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = SwitchId> + 'a {
        self.switch_ids()
            .filter(move |&switch| self.node(switch).name == name)
    }

    /// A switch's GUID, or a made-up one if it has none, for files that name switches by GUID.
    #[doc(hidden)]
    pub fn switch_guid(&self, switch: SwitchId) -> u64 {
        self.node(switch)
            .guid()
            .unwrap_or(MADE_UP_SWITCH_GUIDS + u64::from(switch.0))
    }

    /// A host's port GUID, or a made-up one if it has none, for files that name hosts by GUID.
    #[doc(hidden)]
    pub fn host_guid(&self, host: HostId) -> u64 {
        self.host(host)
            .guid
            .unwrap_or(MADE_UP_HOST_GUIDS + u64::from(host.0))
    }

    /// A node as messages name it: in quotes, with its GUID if another node has the same name.
    pub fn describe(&self, node: impl Into<NodeId>) -> impl fmt::Display + '_ {
        let node = self.node(node);
        fmt::from_fn(move |f| {
            write!(f, "\"{}\"", printable(&node.name))?;
            let all = self.switches.iter().chain(&self.adapters);
            match node.guid() {
                Some(guid) if all.filter(|other| other.name == node.name).nth(1).is_some() => {
                    write!(f, " ({guid:#018x})")
                }
                _ => Ok(()),
            }
        })
    }
}
