//! The whole switch, with a byte link on every port: bytes in, bytes out, and the time passed in.
//!
//! A board's loop gives each port's bytes to [`Switch::receive`], calls [`Switch::handle_timeout`],
//! moves each port's [`Switch::output`] to its wire, and sleeps until a byte comes or
//! [`Switch::next_timeout`].
//!
//! ```
//! use pioneer_firmware::router::Slot;
//! use pioneer_firmware::switch::{Config, Switch};
//! use pioneer_protocol::link::Link;
//! use pioneer_protocol::management::Name;
//! use pioneer_protocol::{Instant, PortId};
//!
//! // A chip takes `heapless::Vec`s for these, and slices of a static array for the memory.
//! type HostSwitch = Switch<Vec<Slot>, Vec<Link<Vec<u8>>>, Vec<u8>>;
//!
//! let config = Config::new(6, 4, 512);
//! let mut switch = HostSwitch::new(config, Name::new("s0"), 1, |len| vec![0; len]);
//! let greeting = switch.output(Instant::ZERO, PortId(0)).len();
//! switch.consume_output(PortId(0), greeting);
//! assert!(switch.output(Instant::ZERO, PortId(0)).is_empty());
//! ```

use core::ops::DerefMut;
use core::time::Duration;

use pioneer_protocol::link::{self, Event, Link, SendError};
use pioneer_protocol::management::{Name, PortReport, RelayCounters};
use pioneer_protocol::token::Role;
use pioneer_protocol::{Datagram, Epoch, Instant, PortId};

use crate::relay::{self, Ports, Relay, Service};
use crate::router::{self, Action, PortLane, Router, Slot};

/// A switch's size and time-outs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Config {
    /// Its ports, lanes and time-outs.
    pub router: router::Config,
    /// Each of its links. Their `buffers` and `payload` size the frame store too.
    pub link: link::Config,
}

impl Config {
    /// A switch whose time-outs allow for links of a few kilobytes a second.
    pub const fn new(ports: u8, lanes: u8, payload: u16) -> Self {
        let mut router = router::Config::new(ports, lanes);
        router.hold = Duration::from_secs(2);
        router.setup_timeout = Some(Duration::from_secs(60));
        let link = link::Config::new(Role::Switch, router.lanes, payload);
        Self { router, link }
    }

    /// How many bytes [`Switch::new`] asks for in all.
    pub const fn memory(&self) -> usize {
        self.relay().memory() + self.router.ports as usize * self.link.memory()
    }

    const fn relay(&self) -> relay::Config {
        relay::Config::new(self.router, self.link.payload, self.link.buffers)
    }
}

/// Sees each [`Action`] of the router just after the switch has carried it out: for logs, or to
/// mirror the crosspoints. `&mut |_| {}` ignores them.
pub type Observer<'a> = &'a mut dyn FnMut(&Action);

/// A switch that relays frames between byte links.
///
/// `S` holds the router's slots, `L` the links, and `M` is a piece of memory. Any input may give
/// output on any port. A method that takes a port panics if the switch has no such port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Switch<S, L, M: DerefMut<Target = [u8]>> {
    relay: Relay<S, M>,
    links: L,
}

impl<S, L, M> Switch<S, L, M>
where
    S: DerefMut<Target = [Slot]> + FromIterator<Slot>,
    L: DerefMut<Target = [Link<M>]> + FromIterator<Link<M>>,
    M: DerefMut<Target = [u8]>,
{
    /// A switch that has just booted. `seed` should differ between switches and between boots.
    /// `memory` is called for one piece after another, with the length that each must have.
    ///
    /// # Panics
    ///
    /// If `config` is out of range or disagrees with itself on the lanes, or the storage is too small.
    pub fn new(config: Config, name: Name, seed: u32, mut memory: impl FnMut(usize) -> M) -> Self {
        assert!(
            config.link.lanes == config.router.lanes,
            "links and router differ in lanes"
        );
        let links = (0..u32::from(config.router.ports)).map(|port| {
            // Spread out, so that switches seeded 1, 2, 3 share no nonce.
            let seed = seed.wrapping_add(port.wrapping_mul(0x9E37_79B9));
            Link::new(config.link, memory(config.link.memory()), seed)
        });
        Self {
            links: links.collect(),
            relay: Relay::new(config.relay(), name, memory(config.relay().memory())),
        }
    }

    fn split<'a>(&'a mut self, observer: Observer<'a>) -> (&'a mut Relay<S, M>, Links<'a, M>) {
        let links = &mut self.links;
        (&mut self.relay, Links { links, observer })
    }

    /// Takes all of `bytes`, which have arrived on `port`.
    pub fn receive(&mut self, now: Instant, port: PortId, bytes: &[u8], observer: Observer<'_>) {
        self.receive_on_board(now, port, bytes, &mut |_| None, observer);
    }

    /// As [`Switch::receive`], on a board that answers the queries for its log and its updates.
    #[doc(hidden)]
    pub fn receive_on_board(
        &mut self,
        now: Instant,
        port: PortId,
        mut bytes: &[u8],
        board: Service<'_>,
        observer: Observer<'_>,
    ) {
        let (relay, mut ports) = self.split(observer);
        while !bytes.is_empty() {
            let (before, rest) = ports.links.split_at_mut(port.index());
            let (link, after) = rest.split_at_mut(1);
            let mut sound = None;
            match link[0].receive_checked(now, &mut bytes, &mut sound) {
                None => {}
                Some(Event::Up(terms)) => relay.link_up(port, terms.peer, terms.lanes, &mut ports),
                Some(Event::Down) => relay.link_down(port, &mut ports),
                Some(Event::Token(token)) => relay.handle_token(now, port, token, &mut ports),
                Some(Event::Datagram(datagram)) => {
                    relay.handle_datagram(port, datagram, board, &mut ports)
                }
                Some(Event::Frame(lane, frame)) => {
                    let from = PortLane { port, lane };
                    let send = |to: PortLane| {
                        let onward = match to.port.index().checked_sub(port.index() + 1) {
                            Some(later) => after.get_mut(later)?,
                            None => before.get_mut(to.port.index())?,
                        };
                        match sound {
                            Some(frame) => onward.send_checked(to.lane, frame).ok(),
                            None => onward.send_frame(to.lane, frame).ok(),
                        }
                    };
                    if relay.pass_frame(from, send) || !relay.store_frame(from, frame) {
                        ports.free_buffer(from);
                    }
                }
            }
        }
        relay.port_ready(port);
        relay.forward(&mut ports);
    }

    /// As [`Link::output`]: one packet for `port`, or what is left of it, or nothing.
    pub fn output(&mut self, now: Instant, port: PortId) -> &[u8] {
        self.links[port.index()].output(now)
    }

    /// The wire of `port` has taken `count` bytes of [`Switch::output`].
    pub fn consume_output(&mut self, port: PortId, count: usize) {
        self.links[port.index()].consume_output(count);
    }

    /// When [`Switch::handle_timeout`] next has work. Ask after taking the output.
    pub fn next_timeout(&self) -> Option<Instant> {
        let links = self.links.iter().filter_map(Link::next_timeout);
        links.chain(self.relay.router().next_timeout()).min()
    }

    /// Acts on the timers that have run out. It is harmless to call it early.
    pub fn handle_timeout(&mut self, now: Instant, observer: Observer<'_>) {
        let (relay, mut ports) = self.split(observer);
        for port in (0..relay.router().config().ports).map(PortId) {
            if ports.links[port.index()].handle_timeout(now).is_some() {
                relay.link_down(port, &mut ports);
            }
        }
        relay.handle_timeout(now, &mut ports);
    }

    /// The board knows that the cable of `port` is gone, so the link goes down without a time-out.
    pub fn carrier_lost(&mut self, port: PortId, observer: Observer<'_>) {
        let (relay, mut ports) = self.split(observer);
        if ports.links[port.index()].restart().is_some() {
            relay.link_down(port, &mut ports);
        }
    }

    /// As [`Router::set_epoch`], for a manager on the same board.
    pub fn set_epoch(&mut self, epoch: Epoch, observer: Observer<'_>) {
        let (relay, mut ports) = self.split(observer);
        relay.set_epoch(epoch, &mut ports);
    }

    /// As [`Router::first_frame_passed`], for a gate whose frames go by a crosspoint.
    pub fn first_frame_passed(&mut self, gate: PortLane, observer: Observer<'_>) {
        let (relay, mut ports) = self.split(observer);
        relay.first_frame_passed(gate, &mut ports);
    }

    /// The link of `port`, for its state and counters.
    pub fn link(&self, port: PortId) -> &Link<M> {
        &self.links[port.index()]
    }

    /// Its token router, for the epoch, its counters, and the state of ports and crosspoints.
    pub fn router(&self) -> &Router<S> {
        self.relay.router()
    }

    /// What it has done with frames and datagrams.
    pub fn counters(&self) -> &RelayCounters {
        self.relay.counters()
    }
}

struct Links<'a, M> {
    links: &'a mut [Link<M>],
    observer: Observer<'a>,
}

impl<M: DerefMut<Target = [u8]>> Ports for Links<'_, M> {
    fn act(&mut self, action: Action) {
        if let Action::Send(port, token) = &action {
            self.links[port.index()].send_token(token);
        }
        (self.observer)(&action);
    }

    fn send_datagram(&mut self, port: PortId, datagram: &Datagram) -> Result<(), SendError> {
        self.links[port.index()].send_datagram(datagram)
    }

    fn can_send_frame(&self, to: PortLane) -> bool {
        self.links[to.port.index()].can_send_frame(to.lane)
    }

    fn send_frame(&mut self, to: PortLane, frame: &[u8]) -> Result<(), SendError> {
        self.links[to.port.index()].send_frame(to.lane, frame)
    }

    fn free_buffer(&mut self, from: PortLane) {
        self.links[from.port.index()].free_buffer(from.lane);
    }

    fn describe(&self, report: &mut PortReport) {
        let link = &self.links[report.port.index()];
        report.payload = link.terms().map_or(0, |terms| terms.payload);
        report.link = *link.counters();
    }
}
