//! A switch without its links: the router, frame buffers and management.
//!
//! A [`Relay`] takes whole tokens, frames and datagrams, and hands them to whatever implements
//! [`Ports`]. [`Switch`](crate::Switch) puts a byte link on every port; the state-space tests put
//! plain queues there.

mod manage;
mod store;

use core::ops::{DerefMut, Range};

use manage::Agent;
pub use manage::Service;
use pioneer_protocol::link::SendError;
use pioneer_protocol::management::{Name, PortReport, PortSet, RelayCounters};
use pioneer_protocol::token::Role;
use pioneer_protocol::{Datagram, Epoch, Frame, Instant, LaneId, PortId, Token, Uncompared};
use store::{Shape, Store};

use crate::router::{self, Action, PortLane, Router, Slot};

/// A relay's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    router: router::Config,
    /// The largest frame payload that it stores.
    payload: u16,
    /// How many frames it stores for each incoming lane.
    buffers: u8,
}

impl Config {
    /// A relay of this size.
    pub const fn new(router: router::Config, payload: u16, buffers: u8) -> Self {
        Self {
            router,
            payload,
            buffers,
        }
    }

    /// How many bytes of memory its frames need.
    pub const fn memory(&self) -> usize {
        self.shape().memory()
    }

    const fn shape(&self) -> Shape {
        Shape {
            ports: self.router.ports as usize,
            lanes: self.router.lanes as usize,
            buffers: self.buffers as usize,
            frame_len: Frame::len_for(self.payload as usize),
        }
    }
}

/// The ports of a switch, as its relay sees them. Each keeps tokens and frames in one order.
pub trait Ports {
    /// Carries out one of the router's actions. The relay sees to its own frames, so ports that
    /// have no crosspoint need only act on [`Action::Send`].
    fn act(&mut self, action: Action);

    /// Sends a datagram, if there is room.
    fn send_datagram(&mut self, port: PortId, datagram: &Datagram) -> Result<(), SendError>;

    /// Whether an outgoing lane can take a frame now.
    fn can_send_frame(&self, to: PortLane) -> bool;

    /// Sends a frame on a lane that can take one.
    fn send_frame(&mut self, to: PortLane, frame: &[u8]) -> Result<(), SendError>;

    /// A frame that arrived on `from` has left or been dropped, so its sender may send another.
    fn free_buffer(&mut self, from: PortLane);

    /// Fills in what only the port knows of itself: its payload size and link counters.
    fn describe(&self, report: &mut PortReport);
}

/// The logic of a switch that stores and forwards frames.
///
/// `S` holds the router's slots and `M` the frames. Stored frames move only in [`Relay::forward`], so
/// that a channel's first burst passes its gate whole before a revocation closes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Relay<S, M: DerefMut<Target = [u8]>> {
    router: Router<S>,
    store: Store<M>,
    agent: Agent,
    /// The outgoing ports where a frame may be able to leave.
    ready: PortSet,
    /// No frame is stored for an outgoing lane outside this range, so most need not be looked at.
    backlog_lanes: Uncompared<Range<u8>>,
    counters: Uncompared<RelayCounters>,
}

impl<S: DerefMut<Target = [Slot]> + FromIterator<Slot>, M: DerefMut<Target = [u8]>> Relay<S, M> {
    /// A relay with every link down.
    ///
    /// # Panics
    ///
    /// If `S` cannot hold the router's slots, or `memory` is shorter than [`Config::memory`].
    pub fn new(config: Config, name: Name, memory: M) -> Self {
        Self {
            router: Router::new(config.router),
            store: Store::new(config.shape(), memory),
            agent: Agent::new(name),
            ready: PortSet::default(),
            backlog_lanes: Uncompared::default(),
            counters: Uncompared::default(),
        }
    }
}

impl<S: DerefMut<Target = [Slot]>, M: DerefMut<Target = [u8]>> Relay<S, M> {
    /// Gives the router an input, and carries out what it decides.
    fn route(
        &mut self,
        ports: &mut dyn Ports,
        input: impl FnOnce(&mut Router<S>, &mut dyn FnMut(Action)),
    ) {
        input(&mut self.router, &mut |action| {
            if let Action::ClearCrosspoint(from) = action {
                while self.store.pop(from).is_some() {
                    self.counters.frames_dropped += 1;
                    ports.free_buffer(from);
                }
            }
            ports.act(action);
        });
    }

    /// As [`Router::link_up`].
    pub fn link_up(&mut self, port: PortId, peer: Role, lanes: u8, ports: &mut dyn Ports) {
        self.route(ports, |router, out| router.link_up(port, peer, lanes, out));
        self.note_link(port, ports);
    }

    /// As [`Router::link_down`].
    pub fn link_down(&mut self, port: PortId, ports: &mut dyn Ports) {
        self.route(ports, |router, out| router.link_down(port, out));
        self.note_link(port, ports);
    }

    /// As [`Router::handle_token`].
    pub fn handle_token(
        &mut self,
        now: Instant,
        port: PortId,
        token: Token,
        ports: &mut dyn Ports,
    ) {
        self.route(ports, |router, out| {
            router.handle_token(now, port, token, out)
        });
    }

    /// As [`Router::set_epoch`].
    pub(crate) fn set_epoch(&mut self, epoch: Epoch, ports: &mut dyn Ports) {
        self.route(ports, |router, out| router.set_epoch(epoch, out));
    }

    /// As [`Router::first_frame_passed`], for a gate whose frames go by a crosspoint.
    pub(crate) fn first_frame_passed(&mut self, gate: PortLane, ports: &mut dyn Ports) {
        self.route(ports, |router, out| router.first_frame_passed(gate, out));
    }

    /// As [`Router::handle_timeout`]. [`Router::next_timeout`] says when.
    pub fn handle_timeout(&mut self, now: Instant, ports: &mut dyn Ports) {
        self.route(ports, |router, out| router.handle_timeout(now, out));
    }

    /// A frame has arrived. Either it is stored and the answer is `true`, or it is dropped and the
    /// caller frees its buffer.
    #[must_use]
    pub fn store_frame(&mut self, from: PortLane, frame: &[u8]) -> bool {
        if let Some(to) = self.router.crosspoint(from)
            && self.store.has_room(from, frame)
            && self.router.admit_frame(from)
        {
            let (lane, lanes) = (to.lane.0, &mut *self.backlog_lanes);
            *lanes = match self.store.is_empty() {
                true => lane..lane + 1,
                false => lanes.start.min(lane)..lanes.end.max(lane + 1),
            };
            self.store.push(from, frame);
            self.ready.insert(to.port);
            true
        } else {
            self.counters.frames_dropped += 1;
            false
        }
    }

    /// A frame has arrived. If it would overtake nothing, `send` is offered its outgoing lane, which
    /// saves storing it. Says whether it has left; the caller then frees its buffer.
    pub(crate) fn pass_frame(
        &mut self,
        from: PortLane,
        send: impl FnOnce(PortLane) -> Option<()>,
    ) -> bool {
        let to = self.router.way_through(from);
        let has_left = self.store.is_empty() && to.and_then(send).is_some();
        if has_left {
            self.router.frame_passed(from);
            self.counters.frames += 1;
        }
        has_left
    }

    /// `port` may have gained credit or room, so the next [`Relay::forward`] looks at it.
    pub fn port_ready(&mut self, port: PortId) {
        if port.0 < self.router.config().ports {
            self.ready.insert(port);
        }
    }

    /// Sends every stored frame that can leave. The lanes of a port take turns, a frame each.
    pub fn forward(&mut self, ports: &mut dyn Ports) {
        let (all, lanes) = (self.router.config().lanes, (*self.backlog_lanes).clone());
        for port in core::mem::take(&mut self.ready).iter() {
            let mut lane = self.store.turn(port);
            let mut untried = lanes.len();
            while untried > 0 && !self.store.is_empty() {
                if !lanes.contains(&lane.0) {
                    lane = LaneId(lanes.start);
                }
                let has_moved = self.forward_one(PortLane { port, lane }, ports);
                lane = LaneId(if lane.0 + 1 == all { 0 } else { lane.0 + 1 });
                untried -= 1;
                if has_moved {
                    self.store.set_turn(port, lane);
                    untried = lanes.len();
                }
            }
        }
    }

    fn forward_one(&mut self, to: PortLane, ports: &mut dyn Ports) -> bool {
        let ready = self
            .router
            .backlog_for(to)
            .filter(|_| ports.can_send_frame(to));
        let Some((from, frame)) = ready.and_then(|from| Some((from, self.store.pop(from)?))) else {
            return false;
        };
        match ports.send_frame(to, frame) {
            Ok(()) => self.counters.frames += 1,
            Err(SendError::Length) => self.counters.frames_too_long += 1,
            Err(_) => self.counters.frames_dropped += 1,
        }
        ports.free_buffer(from);
        self.route(ports, |router, out| router.frame_forwarded(from, out));
        true
    }

    /// Its token router, for the epoch, the next time-out, and the state of ports and crosspoints.
    pub fn router(&self) -> &Router<S> {
        &self.router
    }

    /// What it has done with frames and datagrams.
    pub fn counters(&self) -> &RelayCounters {
        &self.counters
    }
}
