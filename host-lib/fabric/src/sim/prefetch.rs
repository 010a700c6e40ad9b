//! Starts to fetch what the next events will need.
//!
//! A large fabric is far larger than the processor's cache. A handler would wait for one miss after
//! another, each as long as its own work. So every event passes through a few stages before its turn,
//! and each reads only what the one before has asked for.

use pioneer_firmware::router::PortLane;
use pioneer_net::cache::{fetch, fetch_at};
use pioneer_net::{Network, NodeRef};
use pioneer_protocol::{HostId, LaneId, PortId};

use super::cable::SimCable;
use super::event::{Alarm, Event};
use super::host::Host;
use super::lanes::{Port, Tables};
use super::packet::{Packet, Token};
use super::routes_ahead::RoutesAhead;
use super::send_queue::SendQueue;
use super::switch::Switch;

/// How many events lie between two stages: about as many as are handled during one miss.
const STRIDE: usize = 4;

/// What a later stage looks into, for the few tokens that compete for lanes.
#[derive(Clone, Copy, Default)]
enum Lead {
    #[default]
    None,
    /// The class of this first lane, among so many, which a token asks for or has a lane of.
    Class(Port, LaneId, u8),
    /// The queue at this lane, whose first token gets a lane.
    Queue(Port, LaneId),
    /// That token's place in the tables, and that of its switch's first lane.
    Waiter(u32, u32),
}

/// The leads of the third stage and of the fourth, by the number of events that are left.
#[derive(Default)]
pub(super) struct Leads([[Lead; 2]; STRIDE]);

pub(super) struct Prefetcher<'s, Q> {
    pub(super) network: &'s Network<Switch, Host<Q>, SimCable, Alarm>,
    pub(super) tables: &'s Tables,
    pub(super) ahead: &'s RoutesAhead,
}

impl<Q: SendQueue> Prefetcher<'_, Q> {
    /// Brings the first of `events` as far as [`Prefetcher::advance`] expects them.
    #[inline(never)]
    pub(super) fn start(&self, events: &[Event], leads: &mut Leads) {
        (events.iter().take(4 * STRIDE)).for_each(|event| self.place(event));
        for (left, event) in (0..=events.len()).rev().zip(events).take(3 * STRIDE) {
            let lead = self.way_on(event);
            self.pass_on(lead, &mut leads.0[left % STRIDE]);
        }
    }

    /// The first of `events` is about to be handled.
    #[inline(always)]
    pub(super) fn advance(&self, events: &[Event], leads: &mut Leads) {
        if let Some(event) = events.get(4 * STRIDE) {
            self.place(event);
        }
        let lead = match events.get(3 * STRIDE) {
            Some(event) => self.way_on(event),
            None => Lead::None,
        };
        self.pass_on(lead, &mut leads.0[events.len() % STRIDE]);
    }

    /// Follows the leads of a stride ago, and leaves new ones in their place.
    #[inline(always)]
    fn pass_on(&self, new: Lead, [third, fourth]: &mut [Lead; 2]) {
        if !matches!(fourth, Lead::None) {
            self.follow(fourth, &mut Lead::None);
            *fourth = Lead::None;
        }
        if !matches!(third, Lead::None) {
            self.follow(third, fourth);
        }
        *third = new;
    }

    /// The node, port and lane at which an event happens.
    #[inline(always)]
    fn place(&self, event: &Event) {
        let links = &self.network.links;
        let (port, signal) = match *event {
            Event::Arrival {
                node,
                port,
                ref signal,
                ..
            } => (Port::new(links, node, port), signal),
            Event::Alarm(Alarm::LinkFree(port)) => {
                self.sender(port);
                return match links.node(port.node) {
                    NodeRef::Switch(switch) => fetch_at(self.network.switches(), switch.index()),
                    NodeRef::Host(host) => self.host(host).fetch_nic(),
                };
            }
            _ => return,
        };
        let switch = match (links.node(port.node), signal) {
            (NodeRef::Switch(switch), _) => switch,
            (_, &Packet::Frame(_, source, ..)) => return self.host(source).fetch_nic(),
            (NodeRef::Host(host), signal) => {
                if let Packet::Token(Token::Pioneer(_, request)) = signal {
                    self.tables.rest.requests.fetch(*request);
                }
                return self.host(host).fetch_nic();
            }
        };
        fetch_at(self.network.switches(), switch.index());
        fetch_at(&self.tables.ports, port.index());
        match signal {
            &Packet::Frame(lane, ..) => self.incoming(port, lane),
            Packet::Token(Token::Pioneer(channel, request)) => {
                self.incoming(port, channel.lane);
                self.tables.rest.requests.fetch(*request);
            }
            Packet::Token(Token::Cancel(channel)) => {
                self.incoming(port, channel.lane);
                self.cable(port);
            }
            Packet::Token(token) => {
                fetch_at(
                    &self.tables.outgoing,
                    self.tables.index(port, token.channel().lane),
                );
            }
        }
    }

    /// The port at the channel's other side of the switch, or a host's tables.
    #[inline(always)]
    fn way_on(&self, event: &Event) -> Lead {
        let (links, tables) = (&self.network.links, self.tables);
        let (port, signal) = match *event {
            Event::Arrival {
                node,
                port,
                ref signal,
                ..
            } => (Port::new(links, node, port), signal),
            Event::Alarm(Alarm::LinkFree(port)) => {
                match (links.node(port.node), tables.first_request(port)) {
                    (NodeRef::Switch(_), Some(lane)) => self.upstream(port, lane),
                    (NodeRef::Host(host), _) => fetch(&self.host(host).queue),
                    _ => {}
                }
                return Lead::None;
            }
            _ => return Lead::None,
        };
        if let NodeRef::Host(host) = links.node(port.node) {
            self.at_host(port, host, signal);
            return Lead::None;
        }
        let contested = |lane| tables.ports[port.index()].router.contested_class(lane);
        match signal {
            &Packet::Frame(lane, ..) => self.downstream(port, lane),
            Packet::Token(Token::Cancel(channel)) => self.downstream(port, channel.lane),
            Packet::Token(Token::Pioneer(_, request)) => {
                let Some(hop) = request.next_hop() else {
                    return Lead::None;
                };
                let (class, classes) = match request.hops_left() {
                    1 => (0, 1),
                    _ => (hop.class.0, request.classes()),
                };
                // A route may name a port that does not exist.
                let output = port.sibling(hop.port);
                if output.index() < tables.ports.len() {
                    self.sender(output);
                    return Lead::Class(output, LaneId(class), classes);
                }
            }
            Packet::Token(Token::Released(channel)) => {
                if let Some((first, _)) = contested(channel.lane) {
                    fetch_at(&tables.rest.queues, tables.index(port, first));
                    self.cable(port);
                    return Lead::Queue(port, first);
                }
            }
            Packet::Token(Token::Grant(channel)) => {
                self.upstream(port, channel.lane);
                if let Some((first, classes)) = contested(channel.lane) {
                    return Lead::Class(port, first, classes);
                }
            }
            Packet::Token(token) => self.upstream(port, token.channel().lane),
        }
        Lead::None
    }

    /// The channels and the tokens that a token competes with.
    #[inline(never)]
    fn follow(&self, lead: &Lead, next: &mut Lead) {
        let tables = self.tables;
        match *lead {
            Lead::None => {}
            Lead::Class(port, lane, classes) => {
                let (link, first) = (
                    &tables.ports[port.index()].router,
                    PortLane {
                        port: port.id,
                        lane,
                    },
                );
                let is_free = |to: PortLane| {
                    tables.outgoing[tables.index(port, to.lane)]
                        .router
                        .is_free()
                };
                if !link.class_lanes(first, classes).any(is_free) {
                    fetch_at(&tables.rest.queues, tables.index(port, lane));
                    (link.class_lanes(first, classes)).for_each(|to| self.upstream(port, to.lane));
                }
            }
            Lead::Queue(port, lane) => {
                if let Some(index) = tables.rest.queues[tables.index(port, lane)].first() {
                    let first_lane = tables.index(port.sibling(PortId(0)), LaneId(0));
                    fetch_at(&tables.incoming, first_lane + index);
                    *next = Lead::Waiter((first_lane + index) as u32, first_lane as u32);
                }
            }
            Lead::Waiter(index, first_lane) => {
                let lane = &tables.incoming[index as usize];
                let next = lane.in_queue.after();
                next.inspect(|index| fetch_at(&tables.incoming, first_lane as usize + index));
            }
        }
    }

    #[inline(always)]
    fn at_host(&self, port: Port, host: HostId, signal: &Packet) {
        match *signal {
            Packet::Frame(_, source, ..) => {
                self.ahead.fetch(source);
                fetch(&self.host(source).queue);
                self.cable(self.host(source).uplink);
            }
            Packet::Token(Token::Pioneer(..)) => {}
            Packet::Token(Token::Cancel(_) | Token::Released(_)) => self.cable(port),
            Packet::Token(_) => {
                fetch(&self.host(host).queue);
                self.sender(port);
            }
        }
    }

    #[inline(always)]
    fn downstream(&self, port: Port, lane: LaneId) {
        if let Some(to) = self.tables.incoming[self.tables.index(port, lane)]
            .router
            .crosspoint()
        {
            self.sender(port.sibling(to.port));
        }
    }

    #[inline(always)]
    fn upstream(&self, port: Port, lane: LaneId) {
        if let Some(from) = self.tables.outgoing[self.tables.index(port, lane)]
            .router
            .holder()
        {
            let port = port.sibling(from.port);
            self.incoming(port, from.lane);
            self.cable(port);
            fetch_at(&self.tables.ports, port.index());
        }
    }

    /// All that it takes to send from `port`.
    #[inline(always)]
    fn sender(&self, port: Port) {
        fetch_at(&self.tables.ports, port.index());
        fetch_at(&self.tables.outgoing, self.tables.index(port, LaneId(0)));
        self.cable(port);
    }

    #[inline(always)]
    fn incoming(&self, port: Port, lane: LaneId) {
        fetch_at(&self.tables.incoming, self.tables.index(port, lane));
    }

    #[inline(always)]
    fn cable(&self, port: Port) {
        fetch_at(self.network.links.memory(), port.index());
    }

    #[inline(always)]
    fn host(&self, host: HostId) -> &Host<Q> {
        &self.network.hosts()[host.index()]
    }
}
