//! A switch of a job or a rig, wherever it runs.

use pioneer_protocol::management::{PortReport, RouterCounters};
use pioneer_protocol::{Instant, PortId};

use super::external::ExternalSwitch;
use super::output::Context;
use super::soft::LocalSwitch;
use crate::cable::Signal;
use crate::links::Ports;
use crate::node::Node;

/// A switch in this process, or outside it.
pub enum SwitchNode {
    /// The firmware runs here.
    Local(Box<LocalSwitch>),
    /// It runs on a board or on another machine.
    External(Box<ExternalSwitch>),
}

impl SwitchNode {
    /// What it has done with tokens since it booted.
    pub fn counters(&self) -> RouterCounters {
        match self {
            Self::Local(local) => *local.switch().router().counters(),
            Self::External(external) => external.counters,
        }
    }

    /// A port's lanes in use and waiting tokens, and its link's counts since the switch booted.
    pub fn port_report(&self, port: PortId) -> PortReport {
        match self {
            Self::Local(local) => local.port_report(port),
            Self::External(external) => external.ports.get(&port).copied().unwrap_or_default(),
        }
    }
}

impl Node<Context<'_>> for SwitchNode {
    type Signal = Signal;

    fn receive(
        &mut self,
        port: PortId,
        signal: Signal,
        ports: &mut impl Ports<Signal>,
        context: &mut Context<'_>,
    ) {
        match (self, signal) {
            (Self::Local(local), signal) => local.receive(port, signal, ports, context),
            (Self::External(external), Signal::Bytes(bytes)) => {
                external.arrived.entry(port).or_default().push(bytes);
            }
            (Self::External(_), Signal::Token(_)) => {}
        }
    }

    fn carrier_changed(
        &mut self,
        port: PortId,
        ports: &mut impl Ports<Signal>,
        context: &mut Context<'_>,
    ) {
        match self {
            Self::Local(local) => local.carrier_changed(port, ports, context),
            Self::External(external) => drop(external.arrived.remove(&port)),
        }
    }

    fn poll(&mut self, ports: &mut impl Ports<Signal>, context: &mut Context<'_>) {
        if let Self::Local(local) = self {
            local.poll(ports, context);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        match self {
            Self::Local(local) => local.next_deadline(),
            Self::External(_) => None,
        }
    }

    fn reboot(&mut self, context: &mut Context<'_>) {
        match self {
            Self::Local(local) => local.reboot(context),
            Self::External(external) => **external = ExternalSwitch::default(),
        }
    }
}
