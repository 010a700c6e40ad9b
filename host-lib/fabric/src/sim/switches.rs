//! The board around each switch's router: it carries out the router's actions on simulated links.

use pioneer_firmware::router::{Action, Config, PortLane, Router, Slot};
use pioneer_protocol::{LaneId, PortId, Token};

use super::agenda::Event;
use super::links::{Frame, LinkId, Station};
use super::world::World;
use crate::{End, SwitchId, Topology};

pub(super) struct Switch {
    pub(super) router: Router<Vec<Slot>>,
    /// The link that leaves by each port.
    links: Vec<Option<LinkId>>,
    has_timer: bool,
}

impl Switch {
    pub(super) fn new(topology: &Topology, switch: SwitchId, lanes: u8) -> Self {
        let ports = topology.node(switch).port_span() as u8;
        let mut config = Config::new(ports, lanes);
        // The time-out would break a deadlock, and so hide it.
        config.setup_timeout = None;
        let leaving = |port| LinkId::leaving(topology, End::new(switch, PortId(port)));
        Self {
            router: Router::new(config),
            links: (0..ports).map(leaving).collect(),
            has_timer: false,
        }
    }

    fn outgoing(&self, port: PortId) -> LinkId {
        self.links[port.index()].expect("a router acts only on ports that came up")
    }
}

impl World<'_> {
    /// Gives a router an input, and does what it asks.
    pub(super) fn drive(
        &mut self,
        switch: SwitchId,
        input: impl FnOnce(&mut Router<Vec<Slot>>, &mut dyn FnMut(Action)),
    ) {
        let mut actions = std::mem::take(&mut self.actions);
        input(&mut self.switches[switch.index()].router, &mut |action| {
            actions.push(action)
        });
        for action in actions.drain(..) {
            let outgoing = |port| self.switches[switch.index()].outgoing(port);
            match action {
                Action::Send(port, token) => {
                    self.links
                        .send_token(outgoing(port), token, &mut self.agenda)
                }
                Action::SetCrosspoint { from, to } => {
                    let (input, output) = (outgoing(from.port).reverse(), outgoing(to.port));
                    self.links.lane(input, from.lane).downstream = Some((output, to.lane));
                    self.links.lane(output, to.lane).upstream = Some((input, from.lane));
                }
                Action::ClearCrosspoint(from) => {
                    self.clear_crosspoint(outgoing(from.port).reverse(), from.lane)
                }
                Action::AwaitFirstFrame(_) => self.set_switch_timer(switch),
                // The router itself guards the gate of a board that stores frames.
                Action::OpenGate(..) | Action::CloseGate(_) => {}
            }
        }
        self.actions = actions;
    }

    fn clear_crosspoint(&mut self, input: LinkId, lane: LaneId) {
        if let Some((output, lane)) = self.links.lane(input, lane).downstream.take() {
            self.links.lane(output, lane).upstream = None;
        }
        while let Some(frame) = self.links.take_stored(input, lane) {
            self.lose(frame);
        }
    }

    fn set_switch_timer(&mut self, id: SwitchId) {
        let switch = &mut self.switches[id.index()];
        // Every hold lasts as long, so a timer that is set already is the earlier one.
        if let (false, Some(time)) = (switch.has_timer, switch.router.next_timeout()) {
            switch.has_timer = true;
            self.agenda.at(time, Event::SwitchTimer(id));
        }
    }

    pub(super) fn switch_timer(&mut self, switch: SwitchId) {
        let now = self.agenda.now();
        self.switches[switch.index()].has_timer = false;
        self.drive(switch, |router, out| router.handle_timeout(now, out));
        self.set_switch_timer(switch);
    }

    pub(super) fn token_at_switch(&mut self, switch: SwitchId, port: PortId, token: Token) {
        let now = self.agenda.now();
        self.drive(switch, |router, out| {
            router.handle_token(now, port, token, out)
        });
    }

    pub(super) fn frame_at_switch(
        &mut self,
        id: SwitchId,
        port: PortId,
        lane: LaneId,
        frame: Frame,
    ) {
        let switch = &mut self.switches[id.index()];
        let input = switch.outgoing(port).reverse();
        if switch.router.admit_frame(PortLane { port, lane }) {
            let lane = self.links.lane(input, lane);
            lane.stored.push(frame);
            if let Some((output, lane)) = lane.downstream {
                self.links.offer(output, lane);
            }
        } else if let Station::Host(_) = self.links.link(input).from {
            // The token that closed the gate has told the NIC where to go on from.
            self.agenda
                .after(self.options.link_delay, Event::Resend(frame));
        } else {
            self.lose(frame);
        }
    }

    /// It is the turn of a lane that leaves `switch`.
    pub(super) fn forward_frame(&mut self, switch: SwitchId, output: LinkId, lane: LaneId) {
        if let Some((input, input_lane)) = self.links.lane(output, lane).upstream
            && let Station::Switch(_, port) = self.links.link(input).to
            && let Some(frame) = self.links.take_stored(input, input_lane)
        {
            self.links.send_frame(output, lane, frame, &mut self.agenda);
            if !self.links.lane(input, input_lane).stored.is_empty() {
                self.links.offer(output, lane);
            }
            let from = PortLane {
                port,
                lane: input_lane,
            };
            self.drive(switch, |router, out| router.frame_forwarded(from, out));
        }
    }
}
