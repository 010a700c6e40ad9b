//! A simulated host: a queue of messages, on a NIC that opens their channels.

use std::time::Duration;

use pioneer_net::{LinkId, Node, Ports};
use pioneer_nic::Step;
use pioneer_nic::heap::Channels;
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, Instant, LaneId, PortId};

use super::context::Context;
use super::packet::{Frame, Packet};
use super::send_queue::SendQueue;
use crate::cache::{fetch, fetch_start};

const UPLINK: PortId = PortId(0);

pub(super) struct Host<Q> {
    id: HostId,
    channels: Channels,
    /// The last grant on each lane.
    grants: Vec<Option<(HostId, ChannelId)>>,
    pub(super) queue: Q,
}

impl<Q: SendQueue> Host<Q> {
    /// A channel that has carried nothing is safe from the NIC's other peers for `hold`.
    pub(super) fn new(id: HostId, queue: Q, lanes: u8, hold: Duration) -> Self {
        Self {
            id,
            channels: Channels::new(id, hold),
            grants: vec![None; lanes.into()],
            queue,
        }
    }

    /// Starts to bring its tables into the cache.
    pub(super) fn fetch(&self) {
        let (lanes, incoming, peers, free, steps, queue) = self.channels.tables();
        fetch(lanes);
        fetch(incoming);
        fetch(peers);
        fetch_start(free);
        fetch_start(steps);
        fetch_start(queue);
        fetch(&self.grants[..]);
        self.queue.fetch();
    }

    /// Takes what is new in the queue, and lets the NIC act.
    pub(super) fn post(&mut self, ports: &mut impl Ports<Packet>, context: &mut Context<'_>) {
        while let Some(destination) = self.queue.admit(ports.now(), context) {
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
        let lost = (self.queue).give_up(|peer| context.is_unreachable(self.id, peer));
        context.counters.unreachable += lost;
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
        let Some((peer, frame)) = peer.and_then(|peer| Some((peer, self.queue.next_frame(peer)?)))
        else {
            return false;
        };
        ports.send(UPLINK, Packet::Frame(lane, frame));
        if self.queue.has_frames_for(peer) {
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
        if self.queue.acknowledge(frame, ports.now(), context) {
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
        if let Some(peer) = self.queue.resend(frame) {
            context.counters.resent += 1;
            self.ask_to_send(peer, ports, context);
            self.poll(ports, context);
        }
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
}

fn uplink(ports: &impl Ports<Packet>) -> LinkId {
    ports.link(UPLINK).expect("a host is a cabled port")
}

impl<Q: SendQueue> Node<Context<'_>> for Host<Q> {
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
                Step::Ended { peer, .. } if self.queue.has_frames_for(peer) => {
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
