//! Starts to fetch what the next events will need.
//!
//! A large fabric is far larger than the processor's cache. A handler would wait for one miss after
//! another, each as long as its own work. So every event passes through a few stages before its
//! turn, and each stage reads only what the one before has asked for.

use pioneer_firmware::router::PortLane;
use pioneer_net::{Attachment, LinkId, Network, NodeRef};
use pioneer_protocol::{LaneId, PortId, Token};

use super::cable::SimCable;
use super::event::{Alarm, Event};
use super::host::Host;
use super::lanes::Lanes;
use super::packet::{Packet, Short};
use super::send_queue::SendQueue;
use super::switch::{Class, Switch};
use crate::cache::fetch;

/// How many events lie between two stages: about as many as are handled during one miss.
const STRIDE: usize = 3;
const STAGES: usize = 4;

pub(super) struct Prefetcher<'s, 'a, Q> {
    pub(super) network: &'s Network<Switch<'a>, Host<Q>, SimCable, Alarm>,
    pub(super) lanes: &'s Lanes,
}

impl<Q: SendQueue> Prefetcher<'_, '_, Q> {
    /// Brings the first of `events` as far as [`Prefetcher::advance`] expects them.
    pub(super) fn start(&self, events: &[Event]) {
        let due = |stage: usize| events.iter().take((STAGES - stage) * STRIDE);
        due(0).for_each(|event| self.links(event));
        due(1).for_each(|event| self.arrival(event));
        due(2).for_each(|event| self.way_on(event));
        due(3).for_each(|event| self.rivals(event));
    }

    /// The first of `events` is about to be handled.
    #[inline]
    pub(super) fn advance(&self, events: &[Event]) {
        let due = |stage: usize| events.get((STAGES - stage) * STRIDE);
        due(0).inspect(|event| self.links(event));
        due(1).inspect(|event| self.arrival(event));
        due(2).inspect(|event| self.way_on(event));
        due(3).inspect(|event| self.rivals(event));
    }

    /// What the event itself names.
    #[inline]
    fn links(&self, event: &Event) {
        match *event {
            Event::Arrival {
                link, ref signal, ..
            } => {
                self.cable(link);
                match signal {
                    Packet::Frame(lane, _) => fetch(self.lanes.get(link, *lane)),
                    Packet::ShortToken(Short::Cancel, id) => fetch(self.lanes.get(link, id.lane)),
                    Packet::ShortToken(Short::Released, _) => {}
                    Packet::ShortToken(_, id) => fetch(self.lanes.get(link.reverse(), id.lane)),
                    Packet::LongToken(token) => fetch(&**token),
                }
            }
            Event::Alarm(Alarm::LinkFree(link)) => {
                self.cable(link);
                self.lanes.fetch_link(link);
            }
            _ => {}
        }
    }

    /// The node and the port at which it happens.
    #[inline]
    fn arrival(&self, event: &Event) {
        let (end, lane) = match *event {
            Event::Arrival {
                link, ref signal, ..
            } => (self.network.links.get(link).to, signal.lane()),
            Event::Alarm(Alarm::LinkFree(link)) => match self.lanes.first_request(link) {
                Some(lane) => (self.network.links.get(link).from, lane),
                None => return,
            },
            _ => return,
        };
        match (end, event) {
            (Attachment::Switch(switch, port), _) => {
                let node = &self.network.switches()[switch.index()];
                fetch(node);
                fetch(self.network.links.ports_of_node(NodeRef::Switch(switch)));
                node.fetch_lane(PortLane { port, lane });
            }
            (
                _,
                Event::Arrival {
                    signal: Packet::Frame(_, frame),
                    ..
                },
            ) => {
                fetch(&self.network.hosts()[frame.source.index()]);
            }
            (Attachment::Host(host), _) => fetch(&self.network.hosts()[host.index()]),
            (Attachment::Unused, _) => {}
        }
    }

    /// The port at the channel's other side of the switch.
    #[inline]
    fn way_on(&self, event: &Event) {
        let (link, signal) = match *event {
            Event::Arrival {
                link, ref signal, ..
            } => (link, signal),
            Event::Alarm(Alarm::LinkFree(link)) => return self.next_turn(link),
            _ => return,
        };
        let (switch, port) = match (self.network.links.get(link).to, signal) {
            (Attachment::Switch(switch, port), _) => (switch, port),
            (_, Packet::Frame(_, frame)) => {
                return self.network.hosts()[frame.source.index()].fetch();
            }
            (Attachment::Host(host), _) => return self.network.hosts()[host.index()].fetch(),
            (Attachment::Unused, _) => return,
        };
        let node = &self.network.switches()[switch.index()];
        let at = PortLane {
            port,
            lane: signal.lane(),
        };
        let leaving = |port: PortId| self.network.links.link(NodeRef::Switch(switch), port);
        let other = match signal {
            Packet::Frame(..) | Packet::ShortToken(Short::Cancel, _) => node.router.crosspoint(at),
            Packet::ShortToken(Short::Revoke, _) => node.router.holder(at),
            Packet::ShortToken(Short::Grant, _) => {
                node.router
                    .contested_class(at)
                    .inspect(|&class| node.fetch_class(class));
                node.router.holder(at)
            }
            Packet::ShortToken(Short::Released, _) => {
                node.router
                    .contested_class(at)
                    .inspect(|&(first, _)| node.fetch_lane(first));
                return;
            }
            Packet::LongToken(token) => {
                if let Some(class @ (first, _)) = wanted_class(token) {
                    node.fetch_class(class);
                    leaving(first.port).inspect(|&link| self.cable(link));
                }
                return;
            }
        };
        let Some((other, onward)) = other.and_then(|it| Some((it, leaving(it.port)?))) else {
            return;
        };
        self.cable(onward);
        match signal {
            Packet::Frame(..) => {
                fetch(self.lanes.get(onward, other.lane));
                fetch(self.lanes.get_arbiter(onward));
                if node.router.is_draining(at) {
                    node.fetch_lane(other);
                }
            }
            Packet::ShortToken(Short::Cancel, _) => {
                fetch(self.lanes.get(onward, other.lane));
                node.fetch_lane(other);
            }
            _ => {
                fetch(self.lanes.get(onward.reverse(), other.lane));
                node.fetch_lane(other);
            }
        }
    }

    /// The channels that a token competes with.
    #[inline]
    fn rivals(&self, event: &Event) {
        let Event::Arrival {
            link, ref signal, ..
        } = *event
        else {
            return;
        };
        let Attachment::Switch(switch, port) = self.network.links.get(link).to else {
            return;
        };
        let node = &self.network.switches()[switch.index()];
        let at = PortLane {
            port,
            lane: signal.lane(),
        };
        let leaving = |port: PortId| self.network.links.link(NodeRef::Switch(switch), port);
        let class = match signal {
            Packet::ShortToken(Short::Released, _) => {
                node.router.first_waiter(at).inspect(|&from| {
                    node.router.slot(from).inspect(|&slot| fetch(slot));
                    node.fetch_lane(from);
                    leaving(from.port).inspect(|&link| self.cable(link));
                });
                None
            }
            Packet::ShortToken(Short::Grant, _) => node.router.contested_class(at),
            Packet::LongToken(token) => wanted_class(token),
            _ => None,
        };
        let Some(class) = class else { return };
        let holders = node.lanes_of(class).map(|to| node.router.holder(to));
        if holders.clone().all(|holder| holder.is_some()) {
            node.router.slot(at).inspect(|&slot| fetch(slot));
            for from in holders.flatten() {
                node.fetch_lane(from);
                leaving(from.port).inspect(|&link| fetch(self.network.links.get(link)));
            }
        }
    }

    fn next_turn(&self, link: LinkId) {
        let Some(lane) = self.lanes.first_request(link) else {
            return;
        };
        match (
            self.network.links.get(link).from,
            self.lanes.get(link, lane).upstream.get(),
        ) {
            (Attachment::Switch(switch, port), Some((input, input_lane))) => {
                let node = &self.network.switches()[switch.index()];
                self.cable(input);
                fetch(self.lanes.get(input, input_lane));
                node.router
                    .holder(PortLane { port, lane })
                    .inspect(|&from| node.fetch_lane(from));
            }
            (Attachment::Host(host), _) => self.network.hosts()[host.index()].fetch(),
            _ => {}
        }
    }

    #[inline]
    fn cable(&self, link: LinkId) {
        fetch(self.network.links.both(link.cable()));
    }
}

/// The lanes that a pioneer token asks its next switch for.
#[inline]
fn wanted_class(token: &Token) -> Option<Class> {
    let Token::Pioneer(_, request) = token else {
        return None;
    };
    let (port, lane, classes) = match request.route[..] {
        [] => return None,
        [last] => (last.port, LaneId(0), 1),
        [hop, ..] => (hop.port, LaneId(hop.class.0), request.classes),
    };
    Some((PortLane { port, lane }, classes))
}
