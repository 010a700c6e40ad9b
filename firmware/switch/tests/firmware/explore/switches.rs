//! The ring as three whole [`Switch`]es and three NIC [`Link`]s, which exchange real bytes.
//!
//! A step carries one token, frame or greeting. Acknowledgements and credits follow at once; the
//! search of a single link covers the other orders that they can take.

use std::time::Duration;

use pioneer_firmware::router::Slot;
use pioneer_firmware::switch::Config;
use pioneer_firmware::{Router, Switch};
use pioneer_protocol::link::{self, Event, Link, MIN_PAYLOAD};
use pioneer_protocol::management::Name;
use pioneer_protocol::token::Role;
use pioneer_protocol::{Instant, LaneId};

use super::ring::{Arrival, End, Fault, Item, Ring, router_config};
use super::scenario::Scenario;

type WholeSwitch = Switch<Vec<Slot>, Vec<Link<Vec<u8>>>, Vec<u8>>;

const NOW: Instant = Instant::ZERO;
const RTO: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Switches {
    switches: [WholeSwitch; 3],
    nics: [Link<Vec<u8>>; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Deliver(End),
    /// All is quiet, so the links that await an answer ask again.
    AskAgain,
}

fn link_config(role: Role, scenario: &Scenario) -> link::Config {
    let mut config = link::Config::new(role, scenario.lanes, MIN_PAYLOAD);
    (config.buffers, config.window, config.datagram_room) = (1, 1, 0);
    (config.min_timeout, config.keep_alive) = (RTO, Duration::MAX);
    config
}

fn boot(scenario: &Scenario, seed: u32) -> WholeSwitch {
    let mut config = Config::new(3, scenario.lanes, MIN_PAYLOAD);
    (config.router, config.link) = (router_config(scenario), link_config(Role::Switch, scenario));
    Switch::new(config, Name::default(), seed, |len| vec![0; len])
}

impl Switches {
    fn link(&self, end: End) -> &Link<Vec<u8>> {
        match end {
            End::Nic(host) => &self.nics[host],
            End::Port(switch, port) => self.switches[switch].link(port),
        }
    }

    /// Whether the next packet from `end`, if there is one, is a status or credit packet.
    fn is_next_bookkeeping(&self, end: End) -> Option<bool> {
        match *self.link(end).clone().output(NOW) {
            [first, flags, ..] => Some(first != 0 && matches!(flags & 0x0F, 1 | 5)),
            _ => None,
        }
    }

    fn take_packet(&mut self, from: End) -> Vec<u8> {
        match from {
            End::Nic(host) => {
                let packet = self.nics[host].output(NOW).to_vec();
                self.nics[host].consume_output(packet.len());
                packet
            }
            End::Port(switch, port) => {
                let packet = self.switches[switch].output(NOW, port).to_vec();
                self.switches[switch].consume_output(port, packet.len());
                packet
            }
        }
    }

    fn deliver(&mut self, from: End, arrivals: &mut Vec<(usize, Arrival)>) {
        let packet = self.take_packet(from);
        let mut bytes = &packet[..];
        let host = match from.far() {
            End::Port(switch, port) => {
                return self.switches[switch].receive(NOW, port, bytes, &mut |_| {});
            }
            End::Nic(host) => host,
        };
        while !bytes.is_empty() {
            let arrival = match self.nics[host].receive(NOW, &mut bytes) {
                Some(Event::Down) => Arrival::LinkDown,
                Some(Event::Token(token)) => Arrival::Item(Item::Token(token)),
                Some(Event::Frame(lane, frame)) => Arrival::Item(Item::Frame(lane, frame.to_vec())),
                _ => continue,
            };
            if let Arrival::Item(Item::Frame(lane, _)) = arrival {
                self.nics[host].free_buffer(lane);
            }
            arrivals.push((host, arrival));
        }
    }

    fn settle(&mut self, arrivals: &mut Vec<(usize, Arrival)>) {
        while let Some(end) = End::all().find(|&end| self.is_next_bookkeeping(end) == Some(true)) {
            self.deliver(end, arrivals);
        }
    }
}

impl Ring for Switches {
    type Step = Step;

    fn new(scenario: &Scenario) -> Self {
        let config = link_config(Role::Nic, scenario);
        let mut ring = Self {
            switches: [1, 2, 3].map(|seed| boot(scenario, seed)),
            nics: [4, 5, 6].map(|seed| Link::new(config, vec![0; config.memory()], seed)),
        };
        while let Some(&step) = ring.steps().first() {
            ring.take(scenario, step);
        }
        ring
    }

    fn steps(&self) -> Vec<Step> {
        let senders = End::all().filter(|&end| self.is_next_bookkeeping(end).is_some());
        let mut steps: Vec<_> = senders.map(Step::Deliver).collect();
        if steps.is_empty() && End::all().any(|end| self.link(end).next_timeout().is_some()) {
            steps.push(Step::AskAgain);
        }
        steps
    }

    fn take(&mut self, _: &Scenario, step: Step) -> Vec<(usize, Arrival)> {
        let mut arrivals = Vec::new();
        match step {
            Step::Deliver(from) => self.deliver(from, &mut arrivals),
            Step::AskAgain => {
                for host in 0..3 {
                    self.switches[host].handle_timeout(NOW + RTO, &mut |_| {});
                    let down = self.nics[host].handle_timeout(NOW + RTO);
                    arrivals.extend(down.map(|_| (host, Arrival::LinkDown)));
                }
            }
        }
        self.settle(&mut arrivals);
        arrivals
    }

    fn can_suffer(&self, fault: Fault) -> bool {
        !matches!(fault, Fault::Loss(end) if self.is_next_bookkeeping(end).is_none())
    }

    fn suffer(&mut self, scenario: &Scenario, fault: Fault) -> Vec<(usize, Arrival)> {
        let mut arrivals = Vec::new();
        match fault {
            Fault::LinkDown(End::Port(switch, port)) => {
                self.switches[switch].carrier_lost(port, &mut |_| {})
            }
            Fault::LinkDown(End::Nic(host)) => {
                arrivals.extend(self.nics[host].restart().map(|_| (host, Arrival::LinkDown)));
            }
            Fault::Reboot(switch) => self.switches[switch] = boot(scenario, 7),
            Fault::Loss(from) => drop(self.take_packet(from)),
        }
        self.settle(&mut arrivals);
        arrivals
    }

    fn router(&self, switch: usize) -> &Router<Vec<Slot>> {
        self.switches[switch].router()
    }

    fn is_up(&self, host: usize) -> bool {
        self.nics[host].is_up()
    }

    fn can_send_frame(&self, host: usize, lane: LaneId) -> bool {
        self.nics[host].can_send_frame(lane)
    }

    fn send(&mut self, host: usize, item: Item) {
        match item {
            Item::Token(token) => self.nics[host].send_token(&token),
            Item::Frame(lane, frame) => self.nics[host].send_frame(lane, &frame).unwrap(),
        }
    }
}
