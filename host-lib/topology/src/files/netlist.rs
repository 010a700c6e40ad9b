//! A topology under construction that remembers which line said what.

use pioneer_protocol::LinkRate;

use super::error::Error;
use super::text::Text;
use crate::{BuildError, CableId, End, NodeId, Topology, TopologyBuilder};

/// Five times what an InfiniBand subnet can address.
const MAX_NODES: usize = 250_000;
const MAX_CABLES: usize = 2_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Switch,
    Adapter,
}

pub(super) struct Netlist<'a> {
    text: &'a Text,
    builder: TopologyBuilder,
    nodes: usize,
    /// The line that first gave each cable.
    cable_lines: Vec<usize>,
}

impl<'a> Netlist<'a> {
    pub(super) fn new(text: &'a Text) -> Self {
        Self {
            text,
            builder: TopologyBuilder::new(),
            nodes: 0,
            cable_lines: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, line: usize, kind: Kind, name: &str) -> Result<NodeId, Error> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            let cause = format!("the fabric is over the limit of {MAX_NODES} nodes");
            return Err(self.text.error_at(line, cause));
        }
        Ok(match kind {
            Kind::Switch => self.builder.add_switch(name).into(),
            Kind::Adapter => self.builder.add_adapter(name).into(),
        })
    }

    pub(super) fn set_guid(&mut self, node: NodeId, guid: u64) {
        self.builder.set_guid(node, guid);
    }

    pub(super) fn set_chassis(&mut self, node: NodeId, chassis: &str) {
        self.builder.set_chassis(node, chassis);
    }

    /// A switch has one GUID and LID for all its ports, and an adapter has them for each.
    pub(super) fn set_address(&mut self, end: End, guid: Option<u64>, lid: Option<u16>) {
        match end.node {
            NodeId::Switch(switch) => {
                guid.into_iter()
                    .for_each(|guid| self.builder.set_guid(switch, guid));
                lid.into_iter()
                    .for_each(|lid| self.builder.set_lid(switch, lid));
            }
            NodeId::Adapter(adapter) => {
                guid.into_iter()
                    .for_each(|guid| self.builder.set_port_guid(adapter, end.port, guid));
                lid.into_iter()
                    .for_each(|lid| self.builder.set_port_lid(adapter, end.port, lid));
            }
        }
    }

    /// Adds a cable, or confirms one that is already there.
    pub(super) fn connect(
        &mut self,
        line: usize,
        [near, far]: [End; 2],
        rate: Option<LinkRate>,
    ) -> Result<CableId, Error> {
        let cause = match self.builder.connect(near, far, rate) {
            Ok(cable) if cable.index() < MAX_CABLES => {
                if cable.index() == self.cable_lines.len() {
                    self.cable_lines.push(line);
                }
                return Ok(cable);
            }
            Ok(_) => format!("the fabric is over the limit of {MAX_CABLES} cables"),
            Err(error @ BuildError::CabledTwice { first, .. }) => {
                format!(
                    "{error} (first on line {})",
                    self.cable_lines[first.index()]
                )
            }
            Err(error) => error.to_string(),
        };
        Err(self.text.error_at(line, cause))
    }

    pub(super) fn finish(self) -> Topology {
        self.builder.build()
    }
}
