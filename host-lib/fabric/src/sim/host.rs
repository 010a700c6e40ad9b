//! A simulated host: a queue of messages, on a NIC that opens their channels.

use std::time::Duration;

use pioneer_net::cache::fetch;
use pioneer_net::{Node, Ports};
use pioneer_nic::Step;
use pioneer_protocol::{HostId, Instant, LaneId, PortId};

use super::context::{Cause, Context};
use super::lanes::Port;
use super::packet::{Frame, Packet, Token};
use super::send_queue::SendQueue;
use super::storage::Inline;

type Channels = pioneer_nic::Channels<Inline>;

const NEVER_FULL: &str = "its storage grows";

#[repr(align(64))]
pub(super) struct Host<Q> {
    id: HostId,
    uplink: Port,
    channels: Channels,
    pub(super) queue: Q,
}

impl<Q: SendQueue> Host<Q> {
    /// A channel that has carried nothing is safe from the NIC's other peers for `hold`.
    pub(super) fn new(id: HostId, uplink: Port, queue: Q, hold: Duration) -> Self {
        Self {
            id,
            uplink,
            channels: Channels::new(id, hold),
            queue,
        }
    }

    /// Starts to bring its NIC into the cache.
    #[inline]
    pub(super) fn fetch_nic(&self) {
        fetch(&self.channels);
        fetch(&self.uplink);
    }

    /// Takes what is new in the queue, and lets the NIC act.
    pub(super) fn post(&mut self, ports: &mut impl Ports<Packet>, context: &mut Context<'_>) {
        while let Some(destination) = self.queue.admit(ports.now(), context) {
            self.ask_to_send(destination, context);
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
        let peer = self.channels.peer_on(lane);
        let Some((peer, frame)) = peer.and_then(|peer| Some((peer, self.queue.next_frame(peer)?)))
        else {
            return false;
        };
        ports.send(self.uplink.id, Packet::frame(lane, frame));
        if self.queue.has_frames_for(peer) {
            context.tables.lanes().request_turn(self.uplink, lane);
        }
        let now = ports.now();
        self.drive(ports, context, |channels| channels.used(now, lane));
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
        (frame, cause): (Frame, Cause),
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        if let Some(peer) = self.queue.resend(frame) {
            context.counters.resent += u64::from(cause == Cause::Fault);
            self.ask_to_send(peer, context);
            self.poll(ports, context);
        }
    }

    fn ask_to_send(&mut self, peer: HostId, context: &mut Context<'_>) {
        let mut lanes = (0..context.options.lanes).map(LaneId);
        match lanes.find(|&lane| self.channels.peer_on(lane) == Some(peer)) {
            Some(lane) => context.tables.lanes().request_turn(self.uplink, lane),
            None => self.channels.try_want(peer).expect(NEVER_FULL),
        }
    }

    /// Gives the NIC an input, and does what it asks.
    #[inline]
    fn drive(
        &mut self,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
        input: impl FnOnce(&mut Channels),
    ) {
        std::mem::swap(self.channels.steps_mut(), &mut context.steps);
        input(&mut self.channels);
        self.take_steps(ports, context);
        std::mem::swap(self.channels.steps_mut(), &mut context.steps);
    }

    fn take_steps(&mut self, ports: &mut impl Ports<Packet>, context: &mut Context<'_>) {
        self.channels.serve(ports.now(), context);
        // A step has room for the longest route, so it is read where it lies.
        while let Some(step) = self.channels.steps_mut().front() {
            match *step {
                Step::Send(ref token) => {
                    let token = Token::new(token, |it| context.tables.rest.requests.add(it));
                    ports.send(self.uplink.id, Packet::Token(token));
                }
                Step::Granted(_, channel) => context
                    .tables
                    .lanes()
                    .request_turn(self.uplink, channel.lane),
                Step::Ended { peer, .. } if self.queue.has_frames_for(peer) => {
                    self.channels.try_want(peer).expect(NEVER_FULL);
                    self.channels.serve(ports.now(), context);
                }
                Step::Ended { .. } | Step::AwaitFirstFrame(_) => {}
            }
            self.channels.next_step();
        }
    }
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
        let Packet::Token(token) = packet else {
            unreachable!("the simulation takes the frames that reach a host");
        };
        let token = token.into_token(|key| context.tables.rest.requests.take(key));
        let now = ports.now();
        self.drive(ports, context, |it| {
            it.try_handle_token(now, &token).expect(NEVER_FULL)
        });
    }

    fn carrier_changed(
        &mut self,
        _: PortId,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let lanes = (ports.peer(self.uplink.id)).map_or(0, |_| context.options.lanes);
        self.drive(ports, context, |channels| channels.reset(lanes));
    }

    fn poll(&mut self, ports: &mut impl Ports<Packet>, context: &mut Context<'_>) {
        self.drive(ports, context, |_| {});
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.channels.next_timeout()
    }
}
