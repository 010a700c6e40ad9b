//! A topology under construction that remembers which line said what.

use pioneer_protocol::LinkRate;

use super::error::Error;
use super::text::{Line, Text};
use crate::{
    Address, BuildError, CableId, End, NodeId, PortState, Role, Topology, TopologyBuilder,
};

/// Five times what an InfiniBand subnet can address.
pub(super) const MAX_NODES: usize = 250_000;
pub(super) const MAX_CABLES: usize = 2_000_000;
/// InfiniBand allows 64. A chassis repeats its name in each of its chips.
pub(super) const MAX_NAME_BYTES: usize = 1024;

/// What an aggregation node has in its description.
pub(super) const AGGREGATION_NAME: &str = "Aggregation Node";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Switch,
    Adapter,
    Router,
}

/// Refuses a file as soon as a reader holds more nodes than a fabric may have.
pub(super) fn limit_nodes(count: usize, line: Line<'_>) -> Result<(), Error> {
    if count > MAX_NODES {
        return Err(line.error(over_limit(MAX_NODES, "nodes")));
    }
    Ok(())
}

/// The same for ports, of which a cable has two.
pub(super) fn limit_ports(count: usize, line: Line<'_>) -> Result<(), Error> {
    if count > 2 * MAX_CABLES {
        return Err(line.error(over_limit(MAX_CABLES, "cables")));
    }
    Ok(())
}

fn over_limit(limit: usize, what: &str) -> String {
    format!("the fabric is over the limit of {limit} {what}")
}

pub(super) struct Netlist<'a> {
    text: &'a Text,
    pub(super) builder: TopologyBuilder,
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
            return Err(self.text.error_at(line, over_limit(MAX_NODES, "nodes")));
        } else if name.len() > MAX_NAME_BYTES {
            let cause = format!("a name is over the limit of {MAX_NAME_BYTES} bytes");
            return Err(self.text.error_at(line, cause));
        }
        let role = match kind {
            Kind::Switch => return Ok(self.builder.add_switch(name).into()),
            Kind::Router => Role::Router,
            Kind::Adapter if name.contains(AGGREGATION_NAME) => Role::AggregationNode,
            Kind::Adapter => Role::Ordinary,
        };
        let node = self.builder.add_adapter(name).into();
        self.builder.set_role(node, role);
        Ok(node)
    }

    /// Switches with one system image GUID are one chassis.
    pub(super) fn set_system_guid(&mut self, node: NodeId, guid: Option<u64>) {
        if let (NodeId::Switch(_), Some(system @ 1..)) = (node, guid) {
            self.builder.set_chassis(node, format!("{system:#018x}"));
        }
    }

    pub(super) fn set_address(&mut self, end: End, address: Address) {
        self.builder.set_address(end, address);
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
            Ok(_) => over_limit(MAX_CABLES, "cables"),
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

    /// Adds a cable as its first end reports it. The other end may report something else.
    pub(super) fn report(
        &mut self,
        line: usize,
        ends: [End; 2],
        rate: Option<LinkRate>,
        state: PortState,
    ) -> Result<(), Error> {
        self.connect(line, ends, None)?;
        self.builder.set_state(ends[0], state);
        if let Some(rate) = rate {
            self.builder.report_rate(ends[0], rate);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Topology {
        self.builder.build()
    }
}
