//! How reports name nodes and ports.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use pioneer_protocol::{HostId, PortId};
use pioneer_topology::files::Owner;
use pioneer_topology::printable;
use serde::Serialize;

use crate::{CableId, End, NodeId, Topology};

/// A port, as a report names it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NamedPort {
    /// The name of its switch or adapter.
    pub name: String,
    /// That node's GUID, in hexadecimal.
    pub guid: Option<String>,
    /// Its number.
    pub port: u8,
    /// Where it is in the topology.
    #[serde(skip)]
    pub end: End,
    /// Whether it takes the GUID to tell the node from others.
    #[serde(skip)]
    name_is_shared: bool,
}

impl NamedPort {
    /// What a command takes for its node: the name, or the GUID if others have that name.
    pub(crate) fn unique_name(&self) -> &str {
        self.guid
            .as_deref()
            .filter(|_| self.name_is_shared)
            .unwrap_or(&self.name)
    }

    /// Its node alone.
    pub(crate) fn node(&self) -> impl Display + '_ {
        fmt::from_fn(|f| {
            write!(f, "\"{}\"", printable(&self.name))?;
            match self.guid.as_ref().filter(|_| self.name_is_shared) {
                Some(guid) => write!(f, " ({guid})"),
                None => Ok(()),
            }
        })
    }
}

impl Display for NamedPort {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.node(), self.port)
    }
}

/// Names the ports of a topology.
pub(crate) struct Names<'a> {
    pub(crate) topology: &'a Topology,
    is_shared: HashMap<&'a str, bool>,
}

impl<'a> Names<'a> {
    pub(crate) fn new(topology: &'a Topology) -> Self {
        let mut is_shared =
            HashMap::with_capacity(topology.switches().len() + topology.adapters().len());
        for node in topology.switches().iter().chain(topology.adapters()) {
            is_shared
                .entry(node.name())
                .and_modify(|is| *is = true)
                .or_insert(false);
        }
        Self {
            topology,
            is_shared,
        }
    }

    pub(crate) fn port(&self, end: End) -> NamedPort {
        let node = self.topology.node(end.node);
        NamedPort {
            name: node.name().to_owned(),
            guid: node.guid().map(|guid| format!("{guid:#018x}")),
            port: end.port.0,
            end,
            name_is_shared: self.is_shared[node.name()],
        }
    }

    /// A node in quotes, with its GUID if it shares its name.
    pub(crate) fn node(&self, node: impl Into<NodeId>) -> String {
        self.port(End::new(node, PortId(0))).node().to_string()
    }

    pub(crate) fn link(&self, start: End) -> (NamedPort, NamedPort) {
        (
            self.port(start),
            self.port(self.topology.peer(start).expect("a link has a cable")),
        )
    }

    /// A cable's ends, with a switch first.
    pub(crate) fn cable(&self, cable: CableId) -> [NamedPort; 2] {
        let mut ends = self.topology.cable(cable).ends();
        ends.sort_by_key(|end| end.switch().is_none());
        ends.map(|end| self.port(end))
    }

    pub(crate) fn host(&self, host: HostId) -> NamedPort {
        self.owner(Owner::Host(host))
    }

    pub(crate) fn owner(&self, owner: Owner) -> NamedPort {
        self.port(owner.end(self.topology))
    }
}
