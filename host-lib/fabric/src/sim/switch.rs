//! A simulated switch: the firmware's router, on a board that stores and forwards frames.

use std::cell::Cell;
use std::time::Duration;

use pioneer_firmware::router::{Action, Config, PortLane, Router, Slot};
use pioneer_net::{LinkId, Node, Ports};
use pioneer_protocol::token::Role;
use pioneer_protocol::{Instant, LaneId, PortId};

use super::context::Context;
use super::lanes::LinkLane;
use super::packet::{Frame, Packet};
use crate::cache::fetch_start;

/// The first lane of a class of a port, and how many classes there are.
pub(super) type Class = (PortLane, u8);

pub(super) struct Switch<'a> {
    /// A timer has started or run out since the network last asked. Otherwise the deadline that it
    /// has is early enough, and looking for the present one would be a cache miss.
    has_new_deadline: Cell<bool>,
    pub(super) router: Router<&'a mut [Slot]>,
}

impl<'a> Switch<'a> {
    /// Takes its slots off the front of `slots`.
    pub(super) fn new(ports: u8, lanes: u8, hold: Duration, slots: &mut &'a mut [Slot]) -> Self {
        let mut config = Config::new(ports, lanes);
        // The time-out would break a deadlock, and so hide it.
        config.setup_timeout = None;
        config.hold = hold;
        let own = slots.split_off_mut(..config.slots());
        Self {
            has_new_deadline: Cell::new(false),
            router: Router::in_slots(config, own.expect("every switch's slots were counted")),
        }
    }

    /// Starts to bring a lane into the cache. A port keeps its own state with its first lane.
    #[inline]
    pub(super) fn fetch_lane(&self, at: PortLane) {
        for lane in [at.lane, LaneId(0)] {
            (self.router.slot(PortLane { lane, ..at })).inspect(|&slot| fetch_start(slot));
        }
    }

    /// The same for the lanes of a class.
    #[inline]
    pub(super) fn fetch_class(&self, class: Class) {
        self.fetch_lane(class.0);
        let others = self.lanes_of(class).skip(1);
        others
            .filter_map(|at| self.router.slot(at))
            .for_each(fetch_start);
    }

    #[inline]
    pub(super) fn lanes_of(
        &self,
        (first, classes): Class,
    ) -> impl Iterator<Item = PortLane> + Clone {
        let lanes = (first.lane.0..self.router.config().lanes).step_by(classes.max(1).into());
        lanes.map(move |lane| PortLane {
            lane: LaneId(lane),
            ..first
        })
    }

    /// Gives the router an input, and does what it asks.
    pub(super) fn drive(
        &mut self,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
        input: impl FnOnce(&mut Router<&'a mut [Slot]>, &mut dyn FnMut(Action)),
    ) {
        input(&mut self.router, &mut |action| match action {
            Action::Send(port, ref token) => ports.send(port, Packet::token(token)),
            Action::SetCrosspoint { from, to } => {
                let input = outgoing(ports, from.port).reverse();
                let output = outgoing(ports, to.port);
                context.lanes.lane(input, from.lane).downstream = LinkLane::new(output, to.lane);
                context.lanes.lane(output, to.lane).upstream = LinkLane::new(input, from.lane);
            }
            Action::ClearCrosspoint(PortLane { port, lane }) => {
                let input = outgoing(ports, port).reverse();
                let downstream = std::mem::take(&mut context.lanes.lane(input, lane).downstream);
                if let Some((output, lane)) = downstream.get() {
                    context.lanes.lane(output, lane).upstream = LinkLane::default();
                }
                while let Some(frame) = context.lanes.take_stored(input, lane) {
                    context.lose(frame);
                }
            }
            // On a board that stores frames the router itself guards the gates.
            Action::OpenGate(..) | Action::CloseGate(_) => {}
            // That starts the hold time, the only timer in use.
            Action::AwaitFirstFrame(_) => self.has_new_deadline.set(true),
        });
    }

    /// It is the turn of the outgoing lane `to`, whose crosspoint leads from `from`.
    pub(super) fn forward(
        &mut self,
        from: PortLane,
        to: PortLane,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let input = outgoing(ports, from.port).reverse();
        let Some(frame) = context.lanes.take_stored(input, from.lane) else {
            return;
        };
        ports.send(to.port, Packet::Frame(to.lane, frame));
        if context.lanes.lane(input, from.lane).stored > 0 {
            (context.lanes).request_turn(outgoing(ports, to.port), to.lane);
        }
        self.drive(ports, context, |router, out| {
            router.frame_forwarded(from, out);
        });
    }

    fn store(
        &mut self,
        port: PortId,
        (lane, frame): (LaneId, Frame),
        ports: &impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        if self.router.admit_frame(PortLane { port, lane }) {
            let input = outgoing(ports, port).reverse();
            context.lanes.store(input, lane, frame);
            if let Some((output, lane)) = context.lanes.lane(input, lane).downstream.get() {
                context.lanes.request_turn(output, lane);
            }
        } else if ports.peer(port) == Some(Role::Nic) {
            // The token that closed the gate tells the NIC how many of its frames had passed.
            context.counters.turned_back += 1;
            context.dropped.push((context.options.link_delay, frame));
        } else {
            context.lose(frame);
        }
    }
}

fn outgoing(ports: &impl Ports<Packet>, port: PortId) -> LinkId {
    (ports.link(port)).expect("a router acts only on ports that came up")
}

impl Node<Context<'_>> for Switch<'_> {
    type Signal = Packet;

    fn receive(
        &mut self,
        port: PortId,
        packet: Packet,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let now = ports.now();
        // A token is large, so each is made where it is passed on.
        match packet {
            Packet::Frame(lane, frame) => self.store(port, (lane, frame), ports, context),
            Packet::ShortToken(kind, channel) => self.drive(ports, context, |router, out| {
                router.handle_token(now, port, kind.token(channel), out);
            }),
            Packet::LongToken(token) => self.drive(ports, context, |router, out| {
                router.handle_token(now, port, *token, out);
            }),
        }
    }

    fn carrier_changed(
        &mut self,
        port: PortId,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let (peer, lanes) = (ports.peer(port), context.options.lanes);
        self.drive(ports, context, |router, out| match peer {
            Some(peer) => router.link_up(port, peer, lanes, out),
            None => router.link_down(port, out),
        });
    }

    fn poll(&mut self, ports: &mut impl Ports<Packet>, context: &mut Context<'_>) {
        let now = ports.now();
        self.has_new_deadline.set(true);
        self.drive(ports, context, |router, out| {
            router.handle_timeout(now, out)
        });
    }

    fn next_deadline(&self) -> Option<Instant> {
        (self.has_new_deadline.take()).then(|| self.router.next_timeout())?
    }

    fn reboot(&mut self, context: &mut Context<'_>) {
        context.counters.add_router(self.router.counters());
        self.router.reset();
    }
}
