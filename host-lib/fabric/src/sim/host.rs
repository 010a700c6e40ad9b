//! A simulated host: an application that keeps a few messages under way, on a NIC that opens
//! their channels.

use std::ops::Range;
use std::time::Duration;

use pioneer_net::{LinkId, Node, Ports};
use pioneer_nic::Step;
use pioneer_nic::heap::Channels;
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, Instant, LaneId, PortId};

use super::context::Context;
use super::options::Options;
use super::packet::{Frame, Packet};
use super::traffic::Destinations;

const UPLINK: PortId = PortId(0);
/// How long a channel that has carried nothing is safe from the NIC's other peers.
const HOLD: Duration = Duration::from_millis(1);

struct Message {
    number: u32,
    destination: HostId,
    posted: Instant,
    unsent: u32,
    undelivered: u32,
}

pub(super) struct Host {
    id: HostId,
    channels: Channels,
    /// The last grant on each lane.
    grants: Vec<Option<(HostId, ChannelId)>>,
    destinations: Option<Destinations>,
    /// The numbers of the messages still to post.
    pub(super) unposted: Range<u32>,
    /// Oldest first.
    under_way: Vec<Message>,
}

impl Host {
    pub(super) fn all(topology: &crate::Topology, options: &Options) -> Vec<Self> {
        let host = |(id, destinations): (HostId, Option<Destinations>)| Self {
            id,
            channels: Channels::new(id, HOLD),
            grants: vec![None; options.lanes.into()],
            unposted: 0..destinations.as_ref().map_or(0, |_| options.messages),
            destinations,
            under_way: Vec::new(),
        };
        let destinations = options.traffic.destinations(topology, options.seed);
        topology.host_ids().zip(destinations).map(host).collect()
    }

    /// Posts what the window has room for, and lets the NIC act.
    pub(super) fn post(&mut self, ports: &mut impl Ports<Packet>, context: &mut Context<'_>) {
        while self.under_way.len() < context.options.in_flight.into()
            && let Some((number, destinations)) =
                self.unposted.next().zip(self.destinations.as_mut())
        {
            let destination = destinations.pick(number);
            context.counters.sent += 1;
            if context.is_unreachable(self.id, destination) {
                context.counters.unreachable += 1;
                continue;
            }
            self.under_way.push(Message {
                number,
                destination,
                posted: ports.now(),
                unsent: context.options.size,
                undelivered: context.options.size,
            });
            self.ask_to_send(destination, ports, context);
        }
        self.poll(ports, context);
    }

    /// Takes the new routes, and gives up the messages that they cannot carry.
    pub(super) fn adopt_epoch(
        &mut self,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        self.channels.set_epoch(context.epoch);
        let is_lost = |message: &mut Message| context.is_unreachable(self.id, message.destination);
        context.counters.unreachable += self.under_way.extract_if(.., is_lost).count() as u64;
        self.post(ports, context);
    }

    /// It is the turn of `lane`. Says whether it had a frame to send.
    pub(super) fn send_frame(
        &mut self,
        lane: LaneId,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) -> bool {
        let peer = self.peer_on(lane);
        let is_next = |next: &&mut Message| Some(next.destination) == peer && next.unsent > 0;
        let Some(message) = self.under_way.iter_mut().find(is_next) else {
            return false;
        };
        let payload = (message.unsent).min(pioneer_protocol::Frame::MAX_PAYLOAD as u32);
        message.unsent -= payload;
        let frame = Frame {
            source: self.id,
            message: message.number,
            payload: payload as u16,
        };
        ports.send(UPLINK, Packet::Frame(lane, frame));
        if peer.is_some_and(|peer| self.has_frames_for(peer)) {
            context.lanes.request_turn(uplink(ports), lane);
        }
        self.channels.used(ports.now(), lane);
        self.poll(ports, context);
        true
    }

    /// One of its frames has reached its destination.
    pub(super) fn acknowledge(
        &mut self,
        frame: Frame,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let Some(at) = self.place_of(frame) else {
            return;
        };
        self.under_way[at].undelivered -= u32::from(frame.payload);
        if self.under_way[at].undelivered == 0 {
            let posted = self.under_way.remove(at).posted;
            context.counters.add_delivery(ports.now() - posted);
            self.post(ports, context);
        }
    }

    /// One of its frames was dropped.
    pub(super) fn resend(
        &mut self,
        frame: Frame,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        if let Some(at) = self.place_of(frame) {
            self.under_way[at].unsent += u32::from(frame.payload);
            context.counters.resent += 1;
            self.ask_to_send(self.under_way[at].destination, ports, context);
            self.poll(ports, context);
        }
    }

    /// Where the message of `frame` is in `under_way`, unless it has been given up.
    fn place_of(&self, frame: Frame) -> Option<usize> {
        (self.under_way.iter()).position(|message| message.number == frame.message)
    }

    fn ask_to_send(&mut self, peer: HostId, ports: &impl Ports<Packet>, context: &mut Context<'_>) {
        let mut lanes = (0..context.options.lanes).map(LaneId);
        match lanes.find(|&lane| self.peer_on(lane) == Some(peer)) {
            Some(lane) => context.lanes.request_turn(uplink(ports), lane),
            None => self.channels.want(peer),
        }
    }

    /// The peer of the open channel on `lane`.
    fn peer_on(&self, lane: LaneId) -> Option<HostId> {
        let (peer, channel) = self.grants[lane.index()]?;
        self.channels.is_open(channel).then_some(peer)
    }

    fn has_frames_for(&self, peer: HostId) -> bool {
        (self.under_way.iter()).any(|message| message.destination == peer && message.unsent > 0)
    }
}

fn uplink(ports: &impl Ports<Packet>) -> LinkId {
    ports.link(UPLINK).expect("a host is a cabled port")
}

impl Node<Context<'_>> for Host {
    type Signal = Packet;

    fn receive(
        &mut self,
        _: PortId,
        packet: Packet,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        match packet.unpack() {
            Ok(token) => {
                self.channels.handle_token(ports.now(), token);
                self.poll(ports, context);
            }
            Err((_, frame)) => context.delivered = Some(frame),
        }
    }

    fn carrier_changed(
        &mut self,
        _: PortId,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        (self.channels).reset(ports.peer(UPLINK).map_or(0, |_| context.options.lanes));
        self.poll(ports, context);
    }

    fn poll(&mut self, ports: &mut impl Ports<Packet>, context: &mut Context<'_>) {
        self.channels.serve(ports.now(), context);
        while let Some(step) = self.channels.next_step() {
            match step {
                Step::Send(ref token) => ports.send(UPLINK, Packet::token(token)),
                Step::Granted(peer, channel) => {
                    self.grants[channel.lane.index()] = Some((peer, channel));
                    context.lanes.request_turn(uplink(ports), channel.lane);
                }
                Step::Ended { peer, .. } if self.has_frames_for(peer) => {
                    self.channels.want(peer);
                    self.channels.serve(ports.now(), context);
                }
                Step::Ended { .. } | Step::AwaitFirstFrame(_) => {}
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.channels.next_timeout()
    }
}
