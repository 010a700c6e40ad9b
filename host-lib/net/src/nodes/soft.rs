//! A soft switch as a node: it carries out on cables what the firmware decides.

use pioneer_firmware::router::{Action, PortLane};
use pioneer_protocol::management::{PortReport, PortSet};
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, Instant, PortId};
use pioneer_soft_switch::{Actions, SoftSwitch};
use pioneer_topology::{SwitchId, Topology};

use super::output::{Context, Output};
use crate::cable::Signal;
use crate::links::Ports;
use crate::node::Node;

/// A switch whose firmware runs in this process.
pub struct LocalSwitch {
    id: SwitchId,
    switch: SoftSwitch,
    /// The host on each port, if data follows the crosspoints and so they are to be reported.
    gates: Option<Vec<Option<HostId>>>,
    /// The ports whose links were up when last reported.
    up: PortSet,
    /// A relay has had input since it last sent. It sends once for all the inputs of a moment.
    needs_poll: bool,
}

impl LocalSwitch {
    /// Switch `id` of `topology`. `has_direct_pairs` says that data follows its crosspoints.
    pub fn new(
        topology: &Topology,
        id: SwitchId,
        switch: SoftSwitch,
        has_direct_pairs: bool,
    ) -> Self {
        let ports = (0..switch.router().config().ports).map(PortId);
        let hosts = ports.map(|port| topology.host_at(id, port));
        Self {
            id,
            gates: has_direct_pairs.then(|| hosts.collect()),
            switch,
            up: PortSet::default(),
            needs_poll: false,
        }
    }

    /// The switch itself.
    pub fn switch(&self) -> &SoftSwitch {
        &self.switch
    }

    /// Gives the switch an input, and carries out what it decides.
    pub fn drive(
        &mut self,
        ports: &mut impl Ports<Signal>,
        context: &mut Context<'_>,
        input: impl FnOnce(&mut SoftSwitch, Actions<'_>),
    ) {
        input(
            &mut self.switch,
            &mut |action| match (action, &self.gates) {
                (Action::Send(port, token), _) => ports.send(*port, Signal::Token(token.clone())),
                (_, Some(gates)) => context.outputs.extend(output(self.id, gates, action)),
                (_, None) => {}
            },
        );
        self.needs_poll = self.switch.is_relay();
    }

    pub(super) fn port_report(&self, port: PortId) -> PortReport {
        let status = self.switch.router().port_status(port);
        let mut report = PortReport::default();
        report.incoming = status.incoming;
        report.outgoing = status.outgoing;
        report.waiting = status.waiting;
        if let Some(link) = self.switch.link(port) {
            report.link = *link.counters();
        }
        report
    }

    fn report_link(&mut self, port: PortId, ports: &impl Ports<Signal>, context: &mut Context<'_>) {
        let link = self.switch.link(port);
        let is_up = link.map_or_else(|| ports.peer(port).is_some(), |link| link.is_up());
        if is_up != self.up.contains(port)
            && let Some(link) = ports.link(port)
        {
            match is_up {
                true => self.up.insert(port),
                false => self.up.remove(port),
            }
            let cable = link.cable();
            (context.outputs).push_back(Output::LinkState { cable, is_up });
        }
    }
}

fn output(switch: SwitchId, gates: &[Option<HostId>], action: &Action) -> Option<Output> {
    let host = |gate: PortLane| gates[gate.port.index()];
    Some(match *action {
        Action::Send(..) => return None,
        Action::SetCrosspoint { from, to } => Output::CrosspointSet { switch, from, to },
        Action::ClearCrosspoint(from) => Output::CrosspointCleared { switch, from },
        Action::OpenGate(gate @ PortLane { lane, .. }, generation) => Output::GateOpened {
            host: host(gate)?,
            channel: ChannelId { lane, generation },
        },
        Action::CloseGate(gate) => Output::GateClosed {
            host: host(gate)?,
            lane: gate.lane,
        },
        Action::AwaitFirstFrame(gate) => Output::AwaitFirstFrame {
            host: host(gate)?,
            lane: gate.lane,
        },
    })
}

impl Node<Context<'_>> for LocalSwitch {
    type Signal = Signal;

    fn receive(
        &mut self,
        port: PortId,
        signal: Signal,
        ports: &mut impl Ports<Signal>,
        context: &mut Context<'_>,
    ) {
        let now = ports.now();
        self.drive(ports, context, |switch, out| match signal {
            Signal::Token(token) => switch.handle_token(now, port, token, out),
            Signal::Bytes(bytes) => switch.handle_bytes(now, port, &bytes, out),
        });
    }

    fn carrier_changed(
        &mut self,
        port: PortId,
        ports: &mut impl Ports<Signal>,
        context: &mut Context<'_>,
    ) {
        let peer = ports.peer(port);
        self.drive(ports, context, |switch, out| {
            switch.set_carrier(port, peer, out);
        });
        self.report_link(port, ports, context);
    }

    fn poll(&mut self, ports: &mut impl Ports<Signal>, context: &mut Context<'_>) {
        let now = ports.now();
        self.drive(ports, context, |switch, out| {
            switch.handle_timeout(now, out)
        });
        if !std::mem::take(&mut self.needs_poll) {
            return;
        }
        for port in (0..self.switch.router().config().ports).map(PortId) {
            // A port with no carrier holds its greeting, and so sets no timer.
            if ports.peer(port).is_some() {
                let bytes = self.switch.take_output(now, port);
                if !bytes.is_empty() {
                    ports.send(port, Signal::Bytes(bytes));
                }
                self.report_link(port, ports, context);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        match self.needs_poll {
            true => Some(Instant::ZERO),
            false => self.switch.next_timeout(),
        }
    }

    fn reboot(&mut self, _: &mut Context<'_>) {
        self.switch.reboot();
    }
}
