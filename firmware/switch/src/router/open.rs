//! Opening a channel: checking the route, waiting for a lane, and granting.

use pioneer_protocol::token::{Reason, Role};
use pioneer_protocol::{Epoch, Generation, Instant, LaneId, PortId};

use super::list::List;
use super::platform::{Platform, TokenOf};
use super::state::{Output, Stage, Timer};
use super::step::Step;
use super::{Action, PortLane};

impl<P: Platform> Step<'_, P> {
    /// If the link was up before, it goes down first.
    pub fn link_up(&mut self, port: PortId, peer: Role, lanes: u8) {
        self.link_down(port);
        let lanes = lanes.min(self.shared.config.lanes);
        if self.has_port(port) && lanes > 0 {
            let link = self.link(port);
            (link.peer, link.lanes) = (Some(peer), lanes);
        }
    }

    /// A pioneer token has taken the free lane `from`.
    pub(super) fn open(
        &mut self,
        now: Instant,
        from: PortLane,
        generation: Generation,
        mut request: P::Request,
    ) {
        self.input(from).generation = generation;
        let (epoch, _) = self.platform.route_set(&request);
        self.adopt_epoch(epoch);
        let (queue, classes) = match self.next_hop(&mut request) {
            Ok(hop) => hop,
            Err(reason) => {
                self.platform.discard(request);
                return self.refuse(from, reason);
            }
        };
        if self.is_gate(from)
            && let Some(timeout) = self.shared.config.setup_timeout
        {
            self.start_timer(from, Timer::Setup, now + timeout);
        }

        // A lane is never left free while its class has waiters, so this overtakes nobody.
        let free = self
            .class_lanes(queue, classes)
            .find(|&to| self.outgoing(to).is_free());
        if let Some(to) = free {
            self.forward(now, from, to, request);
        } else {
            self.shared.counters.waited += 1;
            self.link(queue.port).classes = classes;
            self.enqueue(from, queue, request);
            self.make_room(now, queue);
        }
    }

    /// Takes this switch's hop off the route. Gives the first lane of the class that it names, whose
    /// slot keeps the queue of that class, and the number of classes on that link.
    fn next_hop(&mut self, request: &mut P::Request) -> Result<(PortLane, u8), Reason> {
        let (epoch, classes) = self.platform.route_set(request);
        if epoch < self.shared.epoch {
            return Err(Reason::StaleEpoch);
        }
        let hop = self.platform.pop_hop(request).ok_or(Reason::BadRoute)?;
        if !self.has_port(hop.port) {
            return Err(Reason::BadRoute);
        }
        let link = *self.link(hop.port);
        let (class, classes) = match (link.peer, P::has_hops(request)) {
            (None, _) => return Err(Reason::DeadPort),
            (Some(Role::Nic), false) => (0, 1),
            (Some(Role::Switch), true) => (hop.class.0, classes),
            _ => return Err(Reason::BadRoute),
        };
        // All waiters are of one epoch, and one route set splits the lanes in one way.
        let splits_differently = link.waiting > 0 && link.classes != classes;
        if class >= classes.min(link.lanes) || splits_differently {
            return Err(Reason::BadRoute);
        }
        let (port, lane) = (hop.port, LaneId(class));
        Ok((PortLane { port, lane }, classes))
    }

    /// The outgoing lanes of the class whose first lane is `queue`.
    pub(super) fn class_lanes(
        &mut self,
        queue: PortLane,
        classes: u8,
    ) -> impl Iterator<Item = PortLane> + use<P> {
        self.link(queue.port).class_lanes(queue, classes)
    }

    /// The queue whose tokens could use `to`, if it has any.
    fn queue_for(&mut self, to: PortLane) -> Option<PortLane> {
        let (lane, _) = self.link(to.port).contested_class(to.lane)?;
        let queue = PortLane { lane, ..to };
        self.waiters(queue).first().map(|_| queue)
    }

    pub(super) fn waiters(&mut self, queue: PortLane) -> &mut List {
        self.platform.waiters(self.index(queue))
    }

    pub(super) fn first_waiter(&mut self, queue: PortLane) -> Option<PortLane> {
        let index = self.waiters(queue).first()?;
        Some(self.lane_at(index))
    }

    fn enqueue(&mut self, from: PortLane, queue: PortLane, request: P::Request) {
        let (mut waiters, index) = (*self.waiters(queue), self.index(from));
        self.input(from).stage = Stage::Waiting(queue);
        self.platform.park(index, request);
        waiters.push(&mut self.platform, P::in_queue, index);
        *self.waiters(queue) = waiters;
        self.link(queue.port).waiting += 1;
    }

    pub(super) fn dequeue(&mut self, from: PortLane, queue: PortLane) -> P::Request {
        let (mut waiters, index) = (*self.waiters(queue), self.index(from));
        waiters.remove(&mut self.platform, P::in_queue, index);
        *self.waiters(queue) = waiters;
        let link = self.link(queue.port);
        link.waiting -= 1;
        if link.waiting == 0 {
            link.classes = 0;
        }
        self.platform.unpark(index)
    }

    /// The next hop has confirmed that `to` is free. It goes to the longest waiter.
    pub(super) fn released(&mut self, now: Instant, to: PortLane) {
        self.outgoing(to).output = Output::Free;
        if let Some(queue) = self.queue_for(to)
            && let Some(from) = self.first_waiter(queue)
        {
            let request = self.dequeue(from, queue);
            self.forward(now, from, to, request);
        }
    }

    fn forward(&mut self, now: Instant, from: PortLane, to: PortLane, request: P::Request) {
        let outgoing = self.outgoing(to);
        outgoing.output = Output::Held(from);
        outgoing.generation = Generation(outgoing.generation.0.wrapping_add(1));
        self.input(from).stage = Stage::Pending(to);

        let is_last_switch = !P::has_hops(&request);
        self.send_downstream(to, |channel| TokenOf::Pioneer(channel, request));
        if is_last_switch {
            self.shared.counters.granted += 1;
            self.establish(now, from, to);
        }
    }

    /// Everything downstream is open, so this hop opens too.
    pub(super) fn establish(&mut self, now: Instant, from: PortLane, to: PortLane) {
        self.stop_timer(from);
        self.input(from).stage = Stage::Open(to);
        self.platform.act(Action::SetCrosspoint { from, to });
        if self.is_gate(from) {
            let generation = self.input(from).generation;
            self.platform.act(Action::OpenGate(from, generation));
        }
        self.send_upstream(from, TokenOf::Grant);

        // Tokens that came while this channel was pending had nothing to revoke.
        if let Some(queue) = self.queue_for(to) {
            self.make_room(now, queue);
        }
    }

    /// Two route sets, each free of cycles, can deadlock together, so only the newest may wait.
    pub fn adopt_epoch(&mut self, epoch: Epoch) {
        if epoch <= self.shared.epoch {
            return;
        }
        self.shared.epoch = epoch;
        for port in (0..self.shared.config.ports).map(PortId) {
            self.shared.counters.flushed += u64::from(self.link(port).waiting);
            self.refuse_waiters(port, Reason::StaleEpoch);
        }
    }

    pub(super) fn refuse_waiters(&mut self, port: PortId, reason: Reason) {
        let link = *self.link(port);
        for lane in (0..link.classes.min(self.shared.config.lanes)).map(LaneId) {
            while let Some(from) = self.first_waiter(PortLane { port, lane }) {
                self.refuse(from, reason);
            }
        }
    }
}
