//! The ring as three real [`Relay`]s, on links that keep the link layer's promise: in order, or down.

use std::collections::VecDeque;

use pioneer_firmware::relay::{Config, Ports, Relay};
use pioneer_firmware::router::{Action, PortLane, Router, Slot};
use pioneer_protocol::link::SendError;
use pioneer_protocol::management::{Name, PortReport};
use pioneer_protocol::token::Role;
use pioneer_protocol::{Datagram, Instant, LaneId, PortId, Token};

use super::ring::{Arrival, End, Fault, Item, Ring, router_config};
use super::scenario::{Bug, Scenario};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Relays {
    relays: [Relay<Vec<Slot>, Vec<u8>>; 3],
    wires: [Wire; End::COUNT],
}

/// One direction of a cable, and what its sending end believes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Wire {
    items: VecDeque<Item>,
    /// Each lane has one buffer at the far end.
    is_buffer_taken: [bool; 2],
    is_cut: bool,
    knows_of_cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Deliver(End),
    NoticeCut(End),
    Repair(End),
    Timeout(usize),
}

impl Wire {
    fn push(&mut self, item: Item) {
        if let Item::Frame(lane, _) = item {
            self.is_buffer_taken[lane.index()] = true;
        }
        if !self.is_cut {
            self.items.push_back(item);
        }
    }
}

struct SwitchPorts<'a> {
    switch: usize,
    wires: &'a mut [Wire; End::COUNT],
    bug: Option<Bug>,
}

impl SwitchPorts<'_> {
    fn wire(&mut self, port: PortId) -> &mut Wire {
        &mut self.wires[End::Port(self.switch, port).index()]
    }
}

impl Ports for SwitchPorts<'_> {
    fn act(&mut self, action: Action) {
        let Action::Send(port, token) = action else {
            return;
        };
        match (self.bug, &token) {
            (Some(Bug::ForgetsToRelease), Token::Released(_)) if port != PortId(0) => {}
            (Some(Bug::ForgetsToRevoke), Token::Revoke(_)) => {}
            (Some(Bug::CancelOvertakesFrames), Token::Cancel(_))
                if matches!(self.wire(port).items.front(), Some(Item::Frame(..))) =>
            {
                self.wire(port).items.push_front(Item::Token(token));
            }
            _ => self.wire(port).push(Item::Token(token)),
        }
    }

    fn send_datagram(&mut self, _: PortId, datagram: &Datagram) -> Result<(), SendError> {
        unreachable!("nobody asked for {datagram:?}")
    }

    fn can_send_frame(&self, to: PortLane) -> bool {
        !self.wires[End::Port(self.switch, to.port).index()].is_buffer_taken[to.lane.index()]
    }

    fn send_frame(&mut self, to: PortLane, frame: &[u8]) -> Result<(), SendError> {
        let lane = if self.bug == Some(Bug::SendsOnLaneZero) {
            LaneId(0)
        } else {
            to.lane
        };
        self.wire(to.port).push(Item::Frame(lane, frame.to_vec()));
        Ok(())
    }

    fn free_buffer(&mut self, from: PortLane) {
        let sender = End::Port(self.switch, from.port).far();
        self.wires[sender.index()].is_buffer_taken[from.lane.index()] = false;
    }

    fn describe(&self, _: &mut PortReport) {}
}

fn boot(scenario: &Scenario) -> Relay<Vec<Slot>, Vec<u8>> {
    let config = Config::new(router_config(scenario), 4, 1);
    Relay::new(config, Name::default(), vec![0; config.memory()])
}

impl Relays {
    /// The bug, if there is one, is in switch 1.
    fn switch(
        &mut self,
        scenario: &Scenario,
        switch: usize,
    ) -> (&mut Relay<Vec<Slot>, Vec<u8>>, SwitchPorts<'_>) {
        let (wires, bug) = (&mut self.wires, scenario.bug.filter(|_| switch == 1));
        (&mut self.relays[switch], SwitchPorts { switch, wires, bug })
    }

    fn link_up(&mut self, scenario: &Scenario, end: End) {
        self.wires[end.index()] = Wire::default();
        if let End::Port(switch, port) = end {
            let peer = if port == PortId(0) {
                Role::Nic
            } else {
                Role::Switch
            };
            let (relay, mut ports) = self.switch(scenario, switch);
            relay.link_up(port, peer, scenario.lanes, &mut ports);
        }
    }

    fn cut(&mut self, end: End) {
        for end in [end, end.far()] {
            let wire = &mut self.wires[end.index()];
            wire.items.clear();
            wire.is_cut = true;
        }
    }

    fn notice_cut(&mut self, scenario: &Scenario, end: End) -> Option<(usize, Arrival)> {
        self.wires[end.index()].knows_of_cut = true;
        match end {
            End::Nic(host) => Some((host, Arrival::LinkDown)),
            End::Port(switch, port) => {
                let (relay, mut ports) = self.switch(scenario, switch);
                relay.link_down(port, &mut ports);
                None
            }
        }
    }

    fn deliver(&mut self, scenario: &Scenario, from: End) -> Option<(usize, Arrival)> {
        let item = self.wires[from.index()].items.pop_front()?;
        match from.far() {
            End::Nic(host) => {
                if let Item::Frame(lane, _) = item {
                    self.wires[from.index()].is_buffer_taken[lane.index()] = false;
                }
                return Some((host, Arrival::Item(item)));
            }
            End::Port(switch, port) => {
                let (relay, mut ports) = self.switch(scenario, switch);
                match item {
                    Item::Token(token) => {
                        relay.handle_token(Instant::ZERO, port, token, &mut ports)
                    }
                    Item::Frame(lane, frame) => {
                        let from = PortLane { port, lane };
                        if !relay.store_frame(from, &frame) {
                            ports.free_buffer(from);
                        }
                    }
                }
            }
        }
        None
    }

    /// Each frame that moves frees a buffer, which may let the one behind it move.
    fn forward(&mut self, scenario: &Scenario) {
        let frames = |ring: &Self| ring.relays.each_ref().map(|relay| relay.counters().frames);
        let mut before = None;
        while before.replace(frames(self)) != Some(frames(self)) {
            for switch in 0..3 {
                let (relay, mut ports) = self.switch(scenario, switch);
                (0..3).for_each(|port| relay.port_ready(PortId(port)));
                relay.forward(&mut ports);
            }
        }
    }
}

impl Ring for Relays {
    type Step = Step;

    fn new(scenario: &Scenario) -> Self {
        let mut ring = Self {
            relays: [(); 3].map(|()| boot(scenario)),
            wires: Default::default(),
        };
        End::all().for_each(|end| ring.link_up(scenario, end));
        ring
    }

    fn steps(&self) -> Vec<Step> {
        let on_cables = End::all().filter_map(|end| {
            let (wire, back) = (&self.wires[end.index()], &self.wires[end.far().index()]);
            match (wire.is_cut, wire.knows_of_cut) {
                (false, _) => (!wire.items.is_empty()).then_some(Step::Deliver(end)),
                (true, false) => Some(Step::NoticeCut(end)),
                (true, true) => (back.knows_of_cut && end.index() < end.far().index())
                    .then_some(Step::Repair(end)),
            }
        });
        let is_due = |&switch: &usize| self.router(switch).next_timeout() == Some(Instant::ZERO);
        on_cables
            .chain((0..3).filter(is_due).map(Step::Timeout))
            .collect()
    }

    fn take(&mut self, scenario: &Scenario, step: Step) -> Vec<(usize, Arrival)> {
        let mut arrivals = Vec::new();
        match step {
            Step::Deliver(from) => arrivals.extend(self.deliver(scenario, from)),
            Step::NoticeCut(end) => arrivals.extend(self.notice_cut(scenario, end)),
            Step::Repair(end) => {
                self.link_up(scenario, end);
                self.link_up(scenario, end.far());
            }
            Step::Timeout(switch) => {
                let (relay, mut ports) = self.switch(scenario, switch);
                relay.handle_timeout(Instant::ZERO, &mut ports);
            }
        }
        self.forward(scenario);
        arrivals
    }

    fn can_suffer(&self, fault: Fault) -> bool {
        !matches!(fault, Fault::Loss(_))
    }

    fn suffer(&mut self, scenario: &Scenario, fault: Fault) -> Vec<(usize, Arrival)> {
        match fault {
            Fault::LinkDown(end) => self.cut(end),
            Fault::Reboot(switch) => {
                self.relays[switch] = boot(scenario);
                for end in End::of_switch(switch) {
                    self.cut(end);
                    self.wires[end.index()].knows_of_cut = true;
                }
            }
            Fault::Loss(_) => unreachable!("these links lose nothing"),
        }
        Vec::new()
    }

    fn router(&self, switch: usize) -> &Router<Vec<Slot>> {
        self.relays[switch].router()
    }

    fn is_up(&self, host: usize) -> bool {
        !self.wires[End::Nic(host).index()].knows_of_cut
    }

    fn can_send_frame(&self, host: usize, lane: LaneId) -> bool {
        !self.wires[End::Nic(host).index()].is_buffer_taken[lane.index()]
    }

    fn send(&mut self, host: usize, item: Item) {
        self.wires[End::Nic(host).index()].push(item);
    }
}
