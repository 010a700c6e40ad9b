//! A simulated switch: the firmware's router, on a board that stores and forwards frames.

use std::cell::Cell;
use std::time::Duration;

use pioneer_firmware::router::platform::{
    Input, Link, List, Neighbours, Outgoing, Platform, Shared, Step, Timing,
};
use pioneer_firmware::router::{Action, Config, PortLane};
use pioneer_net::{Node, Ports};
use pioneer_protocol::token::Role;
use pioneer_protocol::{Epoch, Hop, Instant, LaneId, PortId};

use super::context::{Context, Dropped};
use super::lanes::{Lanes, Port};
use super::packet::{Frame, Packet, Token};
use super::requests::RequestKey;

/// What every event reads comes first, and so takes one cache line.
#[repr(C, align(64))]
pub(super) struct Switch {
    first_port: Port,
    size: (u8, u8),
    /// A timer has started or run out since the network last asked. Otherwise the deadline that it
    /// has is early enough, and looking for the present one would be a cache miss.
    has_new_deadline: Cell<bool>,
    /// The rest of its memory is in the context's tables.
    pub(super) router: Shared,
    deadline: Option<Instant>,
}

/// What a switch lends to its router.
pub(super) struct Board<'a, P> {
    first_port: Port,
    size: (u8, u8),
    first_lane: usize,
    lanes: Lanes<'a>,
    ports: &'a mut P,
    dropped: &'a mut Dropped,
    has_new_deadline: bool,
}

impl Switch {
    pub(super) fn new(first_port: Port, ports: u8, lanes: u8, hold: Duration) -> Self {
        let mut config = Config::new(ports, lanes);
        // The time-out would break a deadlock, and so hide it.
        config.setup_timeout = None;
        config.hold = hold;
        Self {
            first_port,
            size: (ports, lanes),
            has_new_deadline: Cell::new(false),
            router: Shared::new(config),
            deadline: None,
        }
    }

    /// Gives the router an input, and does what it asks.
    #[inline(always)]
    pub(super) fn drive<P: Ports<Packet>, T>(
        &mut self,
        ports: &mut P,
        context: &mut Context<'_>,
        input: impl FnOnce(&mut Step<'_, Board<'_, P>>) -> T,
    ) -> T {
        let platform = Board {
            first_port: self.first_port,
            size: self.size,
            first_lane: context.tables.index(self.first_port, LaneId(0)),
            lanes: context.tables.lanes(),
            ports,
            dropped: &mut context.dropped,
            has_new_deadline: false,
        };
        let shared = &mut self.router;
        let mut router = Step { shared, platform };
        let result = input(&mut router);
        if router.platform.has_new_deadline {
            self.deadline = router.next_timeout();
            self.has_new_deadline.set(true);
        }
        result
    }

    /// It is the turn of an outgoing lane.
    #[inline]
    pub(super) fn forward(
        &mut self,
        (output, lane): (Port, LaneId),
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let mut lanes = context.tables.lanes();
        let Some(from) = lanes.outgoing[lanes.index(output, lane)].router.holder() else {
            return;
        };
        let input = output.sibling(from.port);
        let Some(frame) = lanes.take_stored(input, from.lane) else {
            return;
        };
        ports.send(output.id, Packet::frame(lane, frame));
        if lanes.has_stored(input, from.lane) {
            lanes.request_turn(output, lane);
        }
        self.drive(ports, context, |router| router.frame_forwarded(from));
    }

    #[inline(always)]
    fn receive_frame(
        &mut self,
        (from, frame): (PortLane, Frame),
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let is_admitted = self.drive(
            ports,
            context,
            #[inline(always)]
            |router| {
                let is_admitted = router.admit_frame(from);
                if is_admitted && router.platform.pass_on_or_store(from, frame) {
                    router.frame_forwarded(from);
                }
                is_admitted
            },
        );
        if is_admitted {
            return;
        }
        if ports.peer(from.port) == Some(Role::Nic) {
            context.counters.turned_back += 1;
            context.dropped.turn_back(frame);
        } else {
            context.dropped.lose(frame);
        }
    }
}

impl<P: Ports<Packet>> Board<'_, P> {
    /// Says whether the frame has left, as most do at once.
    #[inline(always)]
    fn pass_on_or_store(&mut self, from: PortLane, frame: Frame) -> bool {
        let (lanes, input) = (&mut self.lanes, self.first_port.sibling(from.port));
        let to = lanes.incoming[lanes.index(input, from.lane)]
            .router
            .crosspoint();
        let to = to.expect("only an open channel admits frames");
        let output = input.sibling(to.port);
        let leaves = !lanes.has_stored(input, from.lane)
            && lanes.is_next(output, to.lane)
            && self.ports.is_idle(to.port);
        if leaves {
            self.ports.send(to.port, Packet::frame(to.lane, frame));
        } else {
            lanes.store(input, from.lane, frame);
            lanes.request_turn(output, to.lane);
        }
        leaves
    }
}

impl<P: Ports<Packet>> Platform for Board<'_, P> {
    type Request = RequestKey;

    #[inline]
    fn route_set(&self, request: &RequestKey) -> (Epoch, u8) {
        (self.lanes.rest.requests.epoch(*request), request.classes())
    }

    #[inline]
    fn pop_hop(&self, request: &mut RequestKey) -> Option<Hop> {
        self.lanes.rest.requests.pop_hop(request)
    }

    #[inline]
    fn has_hops(request: &RequestKey) -> bool {
        request.hops_left() > 0
    }

    fn discard(&mut self, request: RequestKey) {
        self.lanes.rest.requests.take(request);
    }

    #[inline]
    fn size(&self) -> (u8, u8) {
        self.size
    }

    #[inline]
    fn link(&mut self, port: PortId) -> &mut Link {
        &mut self.lanes.ports[self.first_port.index() + port.index()].router
    }

    #[inline]
    fn input(&mut self, index: usize) -> &mut Input {
        &mut self.lanes.incoming[self.first_lane + index].router
    }

    #[inline]
    fn outgoing(&mut self, index: usize) -> &mut Outgoing {
        &mut self.lanes.outgoing[self.first_lane + index].router
    }

    fn timing(&mut self, index: usize) -> &mut Timing {
        &mut self.lanes.rest.timings[self.first_lane + index]
    }

    #[inline]
    fn waiters(&mut self, index: usize) -> &mut List {
        &mut self.lanes.rest.queues[self.first_lane + index]
    }

    #[inline]
    fn in_queue(&mut self, index: usize) -> &mut Neighbours {
        &mut self.lanes.incoming[self.first_lane + index].in_queue
    }

    fn park(&mut self, index: usize, request: RequestKey) {
        self.lanes.incoming[self.first_lane + index].request = request;
    }

    fn unpark(&mut self, index: usize) -> RequestKey {
        self.lanes.incoming[self.first_lane + index].request
    }

    #[inline(always)]
    fn send(&mut self, port: PortId, token: Token) {
        self.ports.send(port, Packet::Token(token));
    }

    #[inline(always)]
    fn act(&mut self, action: Action) {
        match action {
            Action::Send(..) => unreachable!("tokens go to `send`"),
            Action::ClearCrosspoint(from) => {
                let input = self.first_port.sibling(from.port);
                while let Some(frame) = self.lanes.take_stored(input, from.lane) {
                    self.dropped.lose(frame);
                }
            }
            // Frames ask the router for their way, and it guards the gates itself.
            Action::SetCrosspoint { .. } | Action::OpenGate(..) | Action::CloseGate(_) => {}
            // That starts the hold time, the only timer in use.
            Action::AwaitFirstFrame(_) => self.has_new_deadline = true,
        }
    }
}

impl Node<Context<'_>> for Switch {
    type Signal = Packet;

    #[inline(always)]
    fn receive(
        &mut self,
        port: PortId,
        packet: Packet,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let now = ports.now();
        match packet.unpack() {
            Ok(token) => self.drive(
                ports,
                context,
                #[inline(always)]
                |it| it.handle_token(now, port, token),
            ),
            Err((lane, frame)) => {
                self.receive_frame((PortLane { port, lane }, frame), ports, context)
            }
        }
    }

    fn carrier_changed(
        &mut self,
        port: PortId,
        ports: &mut impl Ports<Packet>,
        context: &mut Context<'_>,
    ) {
        let (peer, lanes) = (ports.peer(port), context.options.lanes);
        self.drive(ports, context, |router| match peer {
            Some(peer) => router.link_up(port, peer, lanes),
            None => router.link_down(port),
        });
    }

    fn poll(&mut self, ports: &mut impl Ports<Packet>, context: &mut Context<'_>) {
        let now = ports.now();
        self.drive(ports, context, |router| {
            router.platform.has_new_deadline = true;
            router.handle_timeout(now);
        });
    }

    #[inline]
    fn next_deadline(&self) -> Option<Instant> {
        if !self.has_new_deadline.get() {
            return None;
        }
        self.has_new_deadline.set(false);
        self.deadline
    }

    fn reboot(&mut self, context: &mut Context<'_>) {
        context.counters.add_router(self.router.counters());
        let config = *self.router.config();
        self.router = Shared::new(config);
        for port in (0..config.ports).map(PortId) {
            context
                .tables
                .lanes()
                .reset_router(self.first_port.sibling(port));
        }
    }
}
