//! Hosts: an application that keeps a few messages under way, on a NIC that opens their channels.
//!
//! Acknowledgements are not simulated: a source knows at once when a message is complete.

use std::time::Duration;

use pioneer_nic::heap::Channels;
use pioneer_nic::{self as port, Step};
use pioneer_protocol::token::{ChannelId, Request};
use pioneer_protocol::{Epoch, HostId, Instant, LaneId, Token};

use super::agenda::Event;
use super::links::{Frame, LinkId};
use super::traffic::Destinations;
use super::world::World;
use super::{Options, Routing};
use crate::{End, Topology};

/// How long a channel that has carried nothing is safe from the NIC's other peers.
const HOLD: Duration = Duration::from_millis(1);
/// How long a source takes to miss a frame that a fault destroyed.
const RESEND_TIME: Duration = Duration::from_micros(100);

struct Message {
    number: u32,
    destination: HostId,
    posted: Instant,
    unsent: u32,
    undelivered: u32,
}

pub(super) struct Host {
    channels: Channels,
    uplink: LinkId,
    /// The last grant on each lane.
    grants: Vec<Option<(HostId, ChannelId)>>,
    destinations: Option<Destinations>,
    /// The numbers of the messages still to post.
    unposted: std::ops::Range<u32>,
    /// Oldest first.
    under_way: Vec<Message>,
    timer: Option<Instant>,
}

impl Host {
    pub(super) fn all(topology: &Topology, options: &Options) -> Vec<Self> {
        let destinations = options
            .traffic
            .destinations(topology.hosts().len() as u32, options.seed);
        let host = |(id, destinations): (HostId, Option<Destinations>)| {
            let place = topology.host(id);
            let uplink = LinkId::leaving(topology, End::new(place.adapter, place.adapter_port));
            Self {
                channels: Channels::new(id, HOLD),
                uplink: uplink.expect("a host is a cabled port"),
                grants: vec![None; options.lanes.into()],
                unposted: 0..destinations.as_ref().map_or(0, |_| options.messages),
                destinations,
                under_way: Vec::new(),
                timer: None,
            }
        };
        topology.host_ids().zip(destinations).map(host).collect()
    }

    pub(super) fn unposted(&self) -> u64 {
        self.unposted.len() as u64
    }

    /// The peer of the open channel on `lane`.
    fn peer_on(&self, lane: LaneId) -> Option<HostId> {
        let (peer, channel) = self.grants[lane.index()]?;
        self.channels.is_open(channel).then_some(peer)
    }

    fn has_frames_for(&self, peer: HostId) -> bool {
        self.under_way
            .iter()
            .any(|message| message.destination == peer && message.unsent > 0)
    }
}

struct CurrentRoutes<'a>(&'a dyn Routing, Epoch);

impl port::Routing for CurrentRoutes<'_> {
    fn request(&self, source: HostId, destination: HostId) -> Option<Request> {
        let Self(routing, epoch) = *self;
        let route = routing.route(source, destination)?;
        Some(Request {
            source,
            destination,
            epoch,
            classes: routing.classes() as u8,
            route,
        })
    }
}

impl World<'_> {
    /// Posts what the window has room for, and lets the NIC act.
    pub(super) fn serve_host(&mut self, id: HostId) {
        let (now, count) = (self.agenda.now(), self.hosts.len() as u32);
        while let host = &mut self.hosts[id.index()]
            && host.under_way.len() < self.options.in_flight.into()
            && let Some((number, destinations)) =
                host.unposted.next().zip(host.destinations.as_mut())
        {
            let destination = destinations.pick(id, number, count);
            self.tally.sent += 1;
            if self.faults.is_settled() && self.routing.route(id, destination).is_none() {
                self.tally.unreachable += 1;
                continue;
            }
            let size = self.options.size;
            host.under_way.push(Message {
                number,
                destination,
                posted: now,
                unsent: size,
                undelivered: size,
            });
            self.ask_to_send(id, destination);
        }
        self.serve_nic(id);
    }

    fn ask_to_send(&mut self, host: HostId, peer: HostId) {
        let host = &mut self.hosts[host.index()];
        let mut lanes = (0..self.options.lanes).map(LaneId);
        match lanes.find(|&lane| host.peer_on(lane) == Some(peer)) {
            Some(lane) => self.links.offer(host.uplink, lane),
            None => host.channels.want(peer),
        }
    }

    fn serve_nic(&mut self, id: HostId) {
        let host = &mut self.hosts[id.index()];
        let (now, routes) = (self.agenda.now(), CurrentRoutes(self.routing, self.epoch));
        host.channels.serve(now, &routes);
        while let Some(step) = host.channels.next_step() {
            match step {
                Step::Send(token) => self.links.send_token(host.uplink, token, &mut self.agenda),
                Step::Granted(peer, channel) => {
                    host.grants[channel.lane.index()] = Some((peer, channel));
                    self.links.offer(host.uplink, channel.lane);
                }
                Step::Ended { peer, .. } if host.has_frames_for(peer) => {
                    host.channels.want(peer);
                    host.channels.serve(now, &routes);
                }
                Step::Ended { .. } | Step::AwaitFirstFrame(_) => {}
            }
        }
        if let Some(time) = host.channels.next_timeout()
            && host.timer.is_none_or(|set| time < set)
        {
            host.timer = Some(time);
            self.agenda.at(time, Event::NicTimer(id));
        }
    }

    pub(super) fn nic_timer(&mut self, host: HostId) {
        let now = self.agenda.now();
        self.hosts[host.index()].timer.take_if(|set| *set <= now);
        self.serve_nic(host);
    }

    pub(super) fn token_at_host(&mut self, host: HostId, token: Token) {
        self.hosts[host.index()]
            .channels
            .handle_token(self.agenda.now(), token);
        self.serve_nic(host);
    }

    /// The host's link has come up with `lanes` lanes, or gone down with none.
    pub(super) fn reset_nic(&mut self, host: HostId, lanes: u8) {
        self.hosts[host.index()].channels.reset(lanes);
        self.serve_nic(host);
    }

    /// Takes the new routes, and gives up the messages that they cannot carry.
    pub(super) fn adopt_epoch(&mut self, id: HostId) {
        let host = &mut self.hosts[id.index()];
        host.channels.set_epoch(self.epoch);
        if self.faults.is_settled() {
            let has_no_way =
                |message: &mut Message| self.routing.route(id, message.destination).is_none();
            self.tally.unreachable += host.under_way.extract_if(.., has_no_way).count() as u64;
        }
        self.serve_host(id);
    }

    /// It is the turn of a lane that leaves `source`.
    pub(super) fn send_frame(&mut self, source: HostId, lane: LaneId) {
        let host = &mut self.hosts[source.index()];
        let Some(peer) = host.peer_on(lane) else {
            return;
        };
        let is_next = |message: &&mut Message| message.destination == peer && message.unsent > 0;
        if let Some(message) = host.under_way.iter_mut().find(is_next) {
            let payload = message
                .unsent
                .min(pioneer_protocol::Frame::MAX_PAYLOAD as u32);
            message.unsent -= payload;
            let frame = Frame {
                source,
                message: message.number,
                payload: payload as u16,
            };
            self.faults.start_clock(&mut self.agenda);
            self.links
                .send_frame(host.uplink, lane, frame, &mut self.agenda);
            if host.has_frames_for(peer) {
                self.links.offer(host.uplink, lane);
            }
            host.channels.used(self.agenda.now(), lane);
            self.serve_nic(source);
        }
    }

    pub(super) fn deliver(&mut self, frame: Frame) {
        let now = self.agenda.now();
        self.tally.last_delivery = now;
        let under_way = &mut self.hosts[frame.source.index()].under_way;
        if let Some(at) = under_way
            .iter()
            .position(|message| message.number == frame.message)
        {
            under_way[at].undelivered -= u32::from(frame.payload);
            if under_way[at].undelivered == 0 {
                self.tally.add_delivery(now - under_way.remove(at).posted);
                self.serve_host(frame.source);
            }
        }
    }

    pub(super) fn lose(&mut self, frame: Frame) {
        self.agenda.after(RESEND_TIME, Event::Resend(frame));
    }

    pub(super) fn resend(&mut self, frame: Frame) {
        let under_way = &mut self.hosts[frame.source.index()].under_way;
        if let Some(message) = under_way
            .iter_mut()
            .find(|message| message.number == frame.message)
        {
            message.unsent += u32::from(frame.payload);
            let peer = message.destination;
            self.tally.resent += 1;
            self.ask_to_send(frame.source, peer);
            self.serve_nic(frame.source);
        }
    }
}
