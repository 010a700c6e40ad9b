//! Starts to fetch what a burst of events will need.
//!
//! A large fabric is far larger than the processor's cache. A handler would wait for one miss after
//! another, each as long as its own work. So the events of a burst pass through a few stages before
//! their turn, and each reads only what an earlier one has asked for. A stage is a short loop over
//! one kind of lead, in which the processor waits for many misses at once.

use pioneer_firmware::router::PortLane;
use pioneer_firmware::router::platform::Outgoing;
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

/// The most events that are fetched for together. What more of them need would not stay cached.
pub(super) const BURST: usize = 32;

type Lane = (Port, LaneId);

/// What the later stages look into. Between bursts the lists are empty, and keep their memory.
#[derive(Default)]
pub(super) struct Leads {
    /// Ports of switches whose link has finished sending.
    turns: Vec<Port>,
    /// Incoming lanes that get a frame or a cancel token.
    downstream: Vec<Lane>,
    /// Outgoing lanes that get a token of this kind.
    grants: Vec<Lane>,
    revokes: Vec<Lane>,
    releases: Vec<Lane>,
    /// Outgoing lanes whose channel a token follows back.
    upstream: Vec<Lane>,
    /// Lane classes that may be full, each as its first lane and the number of classes there.
    classes: Vec<(Lane, u8)>,
    /// Lane classes whose first waiting token will get a lane.
    queues: Vec<Lane>,
    /// Each such token's incoming lane and its switch's first lane, as places in the tables.
    waiters: Vec<(usize, usize)>,
    /// Incoming lanes that a revocation reaches.
    revoked: Vec<Lane>,
}

pub(super) struct Prefetcher<'s, Q> {
    pub(super) network: &'s Network<Switch, Host<Q>, SimCable, Alarm>,
    pub(super) tables: &'s Tables,
    pub(super) ahead: &'s RoutesAhead,
}

impl<Q: SendQueue> Prefetcher<'_, Q> {
    /// `events` are about to be handled.
    #[inline(never)]
    pub(super) fn fetch(&self, events: &[Event], leads: &mut Leads) {
        events.iter().for_each(|event| self.place(event, leads));
        self.ways_on(leads);
        self.rivals(leads);
    }

    /// The node, port and lane at which an event happens.
    #[inline(always)]
    fn place(&self, event: &Event, leads: &mut Leads) {
        let links = &self.network.links;
        match *event {
            Event::Arrival {
                node,
                port,
                ref signal,
                ..
            } => {
                let port = Port::new(links, node, port);
                match links.node(node) {
                    NodeRef::Switch(switch) => {
                        fetch_at(self.network.switches(), switch.index());
                        self.at_switch(port, signal, leads);
                    }
                    NodeRef::Host(host) => self.at_host(port, host, signal),
                }
            }
            Event::Alarm(Alarm::LinkFree(port)) => {
                self.sender(port);
                match links.node(port.node) {
                    NodeRef::Switch(switch) => {
                        fetch_at(self.network.switches(), switch.index());
                        leads.turns.push(port);
                    }
                    NodeRef::Host(host) => fetch(self.host(host)),
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn at_switch(&self, port: Port, signal: &Packet, leads: &mut Leads) {
        let tables = self.tables;
        fetch_at(&tables.ports, port.index());
        let (list, channel) = match *signal {
            Packet::Frame(lane, ..) => {
                self.incoming((port, lane));
                return leads.downstream.push((port, lane));
            }
            Packet::Token(Token::Cancel(channel)) => {
                self.incoming((port, channel.lane));
                self.cable(port);
                return leads.downstream.push((port, channel.lane));
            }
            Packet::Token(Token::Pioneer(channel, request)) => {
                self.incoming((port, channel.lane));
                tables.rest.requests.fetch(request);
                let Some(hop) = request.next_hop() else {
                    return;
                };
                let (output, is_last) = (port.sibling(hop.port), request.hops_left() == 1);
                let (class, classes) = if is_last {
                    self.cable(port);
                    (0, 1)
                } else {
                    (hop.class.0, request.classes())
                };
                // A route may name a port that does not exist. Another node's is harmless to fetch.
                if output.index() < tables.ports.len() {
                    self.sender(output);
                    leads.classes.push(((output, LaneId(class)), classes));
                }
                return;
            }
            Packet::Token(Token::Grant(channel)) => (&mut leads.grants, channel),
            Packet::Token(Token::Revoke(channel)) => (&mut leads.revokes, channel),
            Packet::Token(Token::Released(channel)) => (&mut leads.releases, channel),
            Packet::Token(Token::Refuse(channel, _) | Token::Closed(channel, ..)) => {
                (&mut leads.upstream, channel)
            }
        };
        fetch_at(&tables.outgoing, tables.index(port, channel.lane));
        list.push((port, channel.lane));
    }

    #[inline(always)]
    fn at_host(&self, port: Port, host: HostId, signal: &Packet) {
        match *signal {
            Packet::Frame(_, source, ..) => {
                let links = &self.network.links;
                self.ahead.fetch(source);
                fetch(self.host(source));
                let node = links.node_index(NodeRef::Host(source));
                self.cable(Port::new(links, node, PortId(0)));
            }
            Packet::Token(Token::Pioneer(_, request)) => {
                self.tables.rest.requests.fetch(request);
                self.host(host).fetch_nic();
            }
            Packet::Token(Token::Cancel(_) | Token::Released(_)) => {
                self.host(host).fetch_nic();
                self.cable(port);
            }
            Packet::Token(_) => {
                fetch(self.host(host));
                self.sender(port);
            }
        }
    }

    /// Follows each channel across its switch, to the port where its signal will leave.
    #[inline(always)]
    fn ways_on(&self, leads: &mut Leads) {
        let tables = self.tables;
        let contested = |(port, lane): Lane| {
            let (first, classes) = tables.ports[port.index()].router.contested_class(lane)?;
            Some(((port, first), classes))
        };
        for (port, lane) in leads.downstream.drain(..) {
            let input = &tables.incoming[tables.index(port, lane)].router;
            if let Some(to) = input.crosspoint() {
                self.sender(port.sibling(to.port));
            }
            if input.has_timer() {
                self.hold((port, lane));
                self.cable(port);
            }
        }
        for lane in leads.releases.drain(..) {
            if let Some(((port, first), _)) = contested(lane) {
                fetch_at(&tables.rest.queues, tables.index(port, first));
                self.cable(port);
                leads.queues.push((port, first));
            }
        }
        for lane in leads.revokes.drain(..) {
            leads.revoked.extend(self.upstream(lane));
        }
        for lane in leads.grants.drain(..) {
            self.upstream(lane);
            leads.classes.extend(contested(lane));
        }
        let turns = (leads.turns.drain(..)).filter_map(|at| Some((at, tables.first_request(at)?)));
        for lane in turns.chain(leads.upstream.drain(..)) {
            self.upstream(lane);
        }
    }

    /// Where lanes are scarce: the channels that may be revoked, and the tokens that wait.
    #[inline(always)]
    fn rivals(&self, leads: &mut Leads) {
        let tables = self.tables;
        for (port, lane) in leads.queues.drain(..) {
            if let Some(index) = tables.rest.queues[tables.index(port, lane)].first() {
                let first_lane = tables.index(port.sibling(PortId(0)), LaneId(0));
                fetch_at(&tables.incoming, first_lane + index);
                leads.waiters.push((first_lane + index, first_lane));
            }
        }
        for ((port, lane), classes) in leads.classes.drain(..) {
            let first = PortLane {
                port: port.id,
                lane,
            };
            let lanes = || (tables.ports[port.index()].router).class_lanes(first, classes);
            let is_free = |to: PortLane| self.outgoing((port, to.lane)).is_free();
            if !lanes().any(is_free) {
                fetch_at(&tables.rest.queues, tables.index(port, lane));
                lanes().for_each(|to| _ = self.upstream((port, to.lane)));
            }
        }
        for (port, lane) in leads.revoked.drain(..) {
            if tables.ports[port.index()].router.is_gate() {
                self.hold((port, lane));
            }
        }
        for (index, first_lane) in leads.waiters.drain(..) {
            if let Some(next) = tables.incoming[index].in_queue.after() {
                fetch_at(&tables.incoming, first_lane + next);
            }
        }
    }

    /// All that it takes to send a token back along the channel that holds an outgoing lane. Gives
    /// that channel's incoming lane.
    #[inline(always)]
    fn upstream(&self, (port, lane): Lane) -> Option<Lane> {
        let from = self.outgoing((port, lane)).holder()?;
        let port = port.sibling(from.port);
        self.incoming((port, from.lane));
        self.cable(port);
        fetch_at(&self.tables.ports, port.index());
        Some((port, from.lane))
    }

    /// All that it takes to start or stop the hold time of a gate.
    #[inline(always)]
    fn hold(&self, (port, lane): Lane) {
        fetch_at(&self.tables.rest.timings, self.tables.index(port, lane));
        if let NodeRef::Switch(switch) = self.network.links.node(port.node) {
            fetch(&self.network.switches()[switch.index()]);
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
    fn incoming(&self, (port, lane): Lane) {
        fetch_at(&self.tables.incoming, self.tables.index(port, lane));
    }

    #[inline(always)]
    fn cable(&self, port: Port) {
        fetch_at(self.network.links.memory(), port.index());
    }

    #[inline(always)]
    fn outgoing(&self, (port, lane): Lane) -> &Outgoing {
        &self.tables.outgoing[self.tables.index(port, lane)].router
    }

    #[inline(always)]
    fn host(&self, host: HostId) -> &Host<Q> {
        &self.network.hosts()[host.index()]
    }
}
