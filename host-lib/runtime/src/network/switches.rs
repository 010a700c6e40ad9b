//! Running the firmware of each switch, and carrying out what it decides.

use std::collections::VecDeque;

use fastrand::Rng;
use pioneer_fabric::SwitchId;
use pioneer_firmware::router::{Action, PortLane, Router, Slot};
use pioneer_firmware::switch::{self, Observer};
use pioneer_protocol::link::Link;
use pioneer_protocol::management::Name;
use pioneer_protocol::token::{ChannelId, Role};
use pioneer_protocol::{Epoch, HostId, PortId, Token};

use super::agenda::Node;
use super::cabling::{Attachment, Cabling, LinkId};
use super::external::External;
use super::{Boards, Event, Network, SwitchStats};

type RelayBoard = switch::Switch<Vec<Slot>, Vec<Link<Vec<u8>>>, Vec<u8>>;

pub(super) enum Firmware {
    /// The token router alone.
    Crosspoint(Box<Router<Vec<Slot>>>),
    /// The whole switch, with a byte link on every port.
    Relay(Box<RelayBoard>),
    External(Box<External>),
    /// Another machine runs it.
    Remote,
}

impl Firmware {
    pub(super) fn crosspoint(settings: switch::Config) -> Self {
        Self::Crosspoint(Box::new(Router::new(settings.router)))
    }

    pub(super) fn relay(settings: switch::Config, name: Name, seed: u32) -> Self {
        Self::Relay(Box::new(RelayBoard::new(settings, name, seed, |len| {
            vec![0; len]
        })))
    }

    pub(super) fn router(&self) -> Option<&Router<Vec<Slot>>> {
        match self {
            Self::Crosspoint(router) => Some(router),
            Self::Relay(relay) => Some(relay.router()),
            Self::External(_) | Self::Remote => None,
        }
    }
}

pub(super) struct Switch {
    pub(super) firmware: Firmware,
    pub(super) is_powered: bool,
    /// What it counted before it last rebooted.
    pub(super) past: SwitchStats,
    settings: switch::Config,
    nonces: Rng,
}

impl Switch {
    pub(super) fn new(firmware: Firmware, settings: switch::Config, nonces: Rng) -> Self {
        Self {
            firmware,
            is_powered: true,
            past: SwitchStats::default(),
            settings,
            nonces,
        }
    }

    /// Replaces the firmware in this process with one that has just booted.
    pub(super) fn forget_everything(&mut self, name: &str) {
        match self.firmware {
            Firmware::Crosspoint(_) => self.firmware = Firmware::crosspoint(self.settings),
            Firmware::Relay(_) => {
                self.firmware =
                    Firmware::relay(self.settings, Name::new(name), self.nonces.u32(..));
            }
            Firmware::External(_) | Firmware::Remote => {}
        }
    }
}

/// The hardware around the firmware of one switch.
struct Hardware<'a> {
    switch: SwitchId,
    cabling: &'a mut Cabling,
    /// Where crosspoints and gates are reported, if data follows them.
    events: Option<&'a mut VecDeque<Event>>,
}

impl Hardware<'_> {
    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Send(port, token) => {
                if let Some(link) = self.cabling.leaving(self.switch, port) {
                    self.cabling.send_token(link, token);
                }
            }
            _ => self.report(&action),
        }
    }

    fn report(&mut self, action: &Action) {
        let Some(events) = &mut self.events else {
            return;
        };
        let switch = self.switch;
        let host_at = |gate: PortLane| match self
            .cabling
            .link(self.cabling.leaving(switch, gate.port)?)
            .to
        {
            Attachment::Host(host) => Some((host, gate.lane)),
            Attachment::Switch(..) => None,
        };
        events.extend(match *action {
            Action::Send(..) => None,
            Action::SetCrosspoint { from, to } => Some(Event::CrosspointSet { switch, from, to }),
            Action::ClearCrosspoint(from) => Some(Event::CrosspointCleared { switch, from }),
            Action::OpenGate(gate, generation) => {
                host_at(gate).map(|(host, lane)| Event::GateOpened {
                    host,
                    channel: ChannelId { lane, generation },
                })
            }
            Action::CloseGate(gate) => {
                host_at(gate).map(|(host, lane)| Event::GateClosed { host, lane })
            }
            Action::AwaitFirstFrame(gate) => {
                host_at(gate).map(|(host, lane)| Event::AwaitFirstFrame { host, lane })
            }
        });
    }
}

impl Network {
    /// Gives an input to a switch in this process, in the form that its kind of firmware takes.
    fn drive(
        &mut self,
        switch: SwitchId,
        on_crosspoint: impl FnOnce(&mut Router<Vec<Slot>>, &mut dyn FnMut(Action)),
        on_relay: impl FnOnce(&mut RelayBoard, Observer<'_>),
    ) {
        let events = (self.boards == Boards::Crosspoint).then_some(&mut self.events);
        let mut hardware = Hardware {
            switch,
            cabling: &mut self.cabling,
            events,
        };
        match &mut self.switches[switch.index()].firmware {
            Firmware::Crosspoint(router) => {
                on_crosspoint(router, &mut |action| hardware.carry_out(action))
            }
            Firmware::Relay(relay) => on_relay(relay, &mut |action| hardware.report(action)),
            Firmware::External(_) | Firmware::Remote => return,
        }
        self.cabling.agenda.wake(Node::Switch(switch));
    }

    pub(super) fn give_token(&mut self, switch: SwitchId, port: PortId, token: Token) {
        let now = self.now;
        self.drive(
            switch,
            |router, out| router.handle_token(now, port, token, out),
            |_, _| {},
        );
    }

    pub(super) fn set_epoch(&mut self, switch: SwitchId, epoch: Epoch) {
        self.drive(
            switch,
            |router, out| router.set_epoch(epoch, out),
            |relay, out| relay.set_epoch(epoch, out),
        );
        if let Firmware::External(board) = &mut self.switches[switch.index()].firmware {
            board.poll_soon();
            self.cabling.agenda.wake(Node::Switch(switch));
        }
    }

    pub(super) fn first_frame_passed(&mut self, host: HostId, channel: ChannelId) {
        let attached = self.topology.host(host);
        let gate = PortLane {
            port: attached.port,
            lane: channel.lane,
        };
        self.drive(
            attached.switch,
            |router, out| router.first_frame_passed(gate, out),
            |relay, out| relay.first_frame_passed(gate, out),
        );
    }

    /// Tells a switch that a cable to `peer` has come, or else that it has gone.
    pub(super) fn set_port_carrier(&mut self, switch: SwitchId, port: PortId, peer: Option<Role>) {
        let lanes = self.lanes;
        match peer {
            // A byte link finds its peer by itself.
            Some(peer) => self.drive(
                switch,
                |router, out| router.link_up(port, peer, lanes, out),
                |_, _| {},
            ),
            None => self.drive(
                switch,
                |router, out| router.link_down(port, out),
                |relay, out| relay.carrier_lost(port, out),
            ),
        }
    }

    pub(super) fn run_switch(&mut self, switch: SwitchId) {
        let now = self.now;
        let events = (self.boards == Boards::Crosspoint).then_some(&mut self.events);
        let mut hardware = Hardware {
            switch,
            cabling: &mut self.cabling,
            events,
        };
        let deadline = match &mut self.switches[switch.index()].firmware {
            Firmware::Crosspoint(router) => {
                router.handle_timeout(now, &mut |action| hardware.carry_out(action));
                router.next_timeout()
            }
            Firmware::Relay(relay) => {
                for port in hardware.cabling.ports(switch) {
                    let Some(link) = hardware.cabling.leaving(switch, port) else {
                        continue;
                    };
                    hardware
                        .cabling
                        .take_bytes(now, link.reverse(), &mut self.arrivals);
                    if !self.arrivals.is_empty() {
                        relay.receive(now, port, &self.arrivals, &mut |action| {
                            hardware.report(action)
                        });
                    }
                }
                relay.handle_timeout(now, &mut |action| hardware.report(action));
                for port in self.cabling.ports(switch) {
                    let Some(link) = self.cabling.leaving(switch, port) else {
                        continue;
                    };
                    // A port with no carrier holds its greeting, and so sets no timer.
                    while self.cabling.link(link).has_carrier
                        && let bytes @ [_, ..] = relay.output(now, port)
                    {
                        self.cabling.send_bytes(now, link, bytes);
                        let count = bytes.len();
                        relay.consume_output(port, count);
                    }
                    note_state(
                        &mut self.cabling,
                        &mut self.supervisor,
                        link,
                        relay.link(port).is_up(),
                    );
                }
                relay.next_timeout()
            }
            Firmware::External(_) => self.run_board(switch),
            Firmware::Remote => return self.send_to_machine(switch),
        };
        self.cabling.agenda.wake_at(Node::Switch(switch), deadline);
    }
}

/// Tells the manager if the sending end of `link` has gone up or down.
pub(super) fn note_state(
    cabling: &mut Cabling,
    supervisor: &mut super::Supervisor,
    link: LinkId,
    is_up: bool,
) {
    if std::mem::replace(&mut cabling.link_mut(link).was_up, is_up) != is_up {
        supervisor.observe(link.cable(), is_up);
    }
}
