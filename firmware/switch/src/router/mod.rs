//! The token router: lanes, classes, waiting, revocation and epochs.
//!
//! The board feeds a [`Router`] with tokens, link changes and the time, and carries out the
//! [`Action`]s that it hands back, in order. [`pioneer_protocol::token`] describes the tokens.
//!
//! ```
//! use pioneer_firmware::router::{Action, Config, Router, Slot};
//! use pioneer_protocol::token::{ChannelId, Request, Role};
//! use pioneer_protocol::{Hop, Instant, LaneClass, PortId, Route, Token};
//!
//! let mut router: Router<Vec<Slot>> = Router::new(Config::new(2, 4));
//! let mut actions = Vec::new();
//! for port in [PortId(0), PortId(1)] {
//!     router.link_up(port, Role::Nic, 4, &mut |action| actions.push(action));
//! }
//!
//! let route = Route::from_hops([Hop { port: PortId(1), class: LaneClass(0) }])?;
//! let channel = ChannelId::default();
//! let token = Token::Pioneer(channel, Request { route, classes: 1, ..Request::default() });
//! router.handle_token(Instant::ZERO, PortId(0), token, &mut |action| actions.push(action));
//!
//! assert_eq!(actions.last(), Some(&Action::Send(PortId(0), Token::Grant(channel))));
//! # Ok::<(), pioneer_protocol::RouteTooLong>(())
//! ```

mod close;
mod list;
mod open;
#[doc(hidden)]
pub mod platform;
mod revoke;
mod state;
mod step;

use core::ops::DerefMut;
use core::time::Duration;

pub use pioneer_protocol::management::RouterCounters as Counters;
use pioneer_protocol::token::Role;
use pioneer_protocol::{Epoch, Generation, Instant, LaneId, PortId, Token};

use platform::{InSlots, TokenOf};
pub use state::Slot;
use state::{Output, Shared, Stage};
use step::Step;

/// A router's size and time-outs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Config {
    /// How many ports it has, numbered from 0.
    pub ports: u8,
    /// The most lanes that a link may have in each direction; at least 1.
    pub lanes: u8,
    /// How long a revocation waits for a channel's first frame. It should cover the time that a NIC
    /// takes to act on a grant, or a busy fabric opens channels that carry nothing.
    pub hold: Duration,
    /// How long the ingress switch waits for a grant before it refuses; `None` waits for ever.
    pub setup_timeout: Option<Duration>,
}

impl Config {
    /// A router of this size, with a hold time of 1 ms and a set-up time-out of 10 s.
    pub const fn new(ports: u8, lanes: u8) -> Self {
        Self {
            ports,
            lanes: if lanes == 0 { 1 } else { lanes },
            hold: Duration::from_millis(1),
            setup_timeout: Some(Duration::from_secs(10)),
        }
    }

    /// How many [`Slot`]s the router keeps.
    pub const fn slots(&self) -> usize {
        self.ports as usize * self.lanes as usize
    }
}

/// One lane of one port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PortLane {
    /// The port.
    pub port: PortId,
    /// The lane.
    pub lane: LaneId,
}

/// What the router asks of its board.
///
/// A *gate* is an incoming lane of a link from a NIC. It opens after its crosspoint is set, and
/// closes before that is cleared. A board must carry out every kind, so the list does not grow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Action {
    /// Send a token on a port, behind every frame already forwarded there.
    Send(PortId, Token),
    /// Frames that arrive on one lane now leave on another.
    SetCrosspoint {
        /// The incoming lane.
        from: PortLane,
        /// The outgoing lane.
        to: PortLane,
    },
    /// This incoming lane leads nowhere now. Drop any frames that it still holds.
    ClearCrosspoint(PortLane),
    /// The NIC may send on its channel of this generation.
    OpenGate(PortLane, Generation),
    /// The NIC may send no more.
    CloseGate(PortLane),
    /// A revocation waits for this gate's first frame. A crosspoint board calls
    /// [`Router::first_frame_passed`] as soon as there has been one, which may be at once.
    AwaitFirstFrame(PortLane),
}

/// How one port stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStatus {
    /// What is at the far end, while the link is up.
    pub peer: Option<Role>,
    /// The lanes agreed for the link.
    pub lanes: u8,
    /// Incoming lanes that are not free.
    pub incoming: u8,
    /// Outgoing lanes that are not free.
    pub outgoing: u8,
    /// Tokens that wait for an outgoing lane.
    pub waiting: u16,
}

/// The token router of one switch.
///
/// `S` holds its [`Slot`]s: a `Vec<Slot>` on a host, a `heapless::Vec<Slot, N>` on a chip. A token
/// costs at most a look at each lane of one port. Comparisons and hashes leave the counters out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Router<S> {
    shared: Shared,
    slots: S,
}

impl<S: DerefMut<Target = [Slot]> + FromIterator<Slot>> Router<S> {
    /// A router at epoch 0 with every link down.
    ///
    /// # Panics
    ///
    /// If `config` has no lanes, or `S` cannot hold [`Config::slots`] items.
    pub fn new(config: Config) -> Self {
        assert!(config.lanes > 0, "a router needs at least one lane");
        Self {
            shared: Shared::new(config),
            slots: (0..config.slots()).map(|_| Slot::default()).collect(),
        }
    }
}

impl<S: DerefMut<Target = [Slot]>> Router<S> {
    fn step<'a>(&'a mut self, out: &'a mut dyn FnMut(Action)) -> Step<'a, InSlots<'a>> {
        let (slots, Config { ports, lanes, .. }) = (&mut self.slots, self.shared.config);
        let size = (ports, lanes);
        Step {
            shared: &mut self.shared,
            platform: InSlots { slots, size, out },
        }
    }

    /// A link has come up with `lanes` lanes each way, of which the router uses as many as it has.
    /// If it was up before, it goes down first.
    pub fn link_up(&mut self, port: PortId, peer: Role, lanes: u8, out: &mut dyn FnMut(Action)) {
        self.step(out).link_up(port, peer, lanes);
    }

    /// A link has gone down. Every channel on it ends, in both directions.
    pub fn link_down(&mut self, port: PortId, out: &mut dyn FnMut(Action)) {
        self.step(out).link_down(port);
    }

    /// A token has arrived on `port`.
    pub fn handle_token(
        &mut self,
        now: Instant,
        port: PortId,
        token: Token,
        out: &mut dyn FnMut(Action),
    ) {
        self.step(out)
            .handle_token(now, port, TokenOf::new(&token, Clone::clone));
    }

    /// The manager announces an epoch. If it is newer, every waiting token is refused.
    pub fn set_epoch(&mut self, epoch: Epoch, out: &mut dyn FnMut(Action)) {
        self.step(out).adopt_epoch(epoch);
    }

    /// For a crosspoint board: a frame has passed `gate` since it opened.
    pub fn first_frame_passed(&mut self, gate: PortLane, out: &mut dyn FnMut(Action)) {
        self.step(out).first_frame_passed(gate);
    }

    /// For a board that stores frames: one has arrived. If the answer is `true` the board keeps it,
    /// and the channel's cancel token waits for [`Router::frame_forwarded`]. Otherwise it drops it.
    #[must_use]
    pub fn admit_frame(&mut self, from: PortLane) -> bool {
        self.step(&mut |_| {}).admit_frame(from)
    }

    /// The oldest frame admitted on `from` has left.
    pub fn frame_forwarded(&mut self, from: PortLane, out: &mut dyn FnMut(Action)) {
        self.step(out).frame_forwarded(from);
    }

    /// When [`Router::handle_timeout`] next has work.
    pub fn next_timeout(&self) -> Option<Instant> {
        let timers = self.shared.first_timers();
        timers.map(|index| self.slots[index].timing.deadline).min()
    }

    /// Acts on the hold times and set-up time-outs that have run out.
    pub fn handle_timeout(&mut self, now: Instant, out: &mut dyn FnMut(Action)) {
        self.step(out).handle_timeout(now);
    }

    /// Where frames that arrive on `from` leave.
    pub fn crosspoint(&self, from: PortLane) -> Option<PortLane> {
        self.slots[self.shared.index(from)?].input.crosspoint()
    }

    /// Where a frame that arrives on `from` leaves, if no revocation can come to wait for it.
    pub(crate) fn way_through(&self, from: PortLane) -> Option<PortLane> {
        let input = &self.slots[self.shared.index(from)?].input;
        let link = &self.slots[self.shared.lanes_of(from.port).start].link;
        match input.stage {
            Stage::Open(to) if input.used || link.peer != Some(Role::Nic) => Some(to),
            _ => None,
        }
    }

    /// A frame has been admitted and has left, by [`Router::way_through`].
    pub(crate) fn frame_passed(&mut self, from: PortLane) {
        if let Some(index) = self.shared.index(from) {
            let input = &mut self.slots[index].input;
            input.admitted = input.admitted.wrapping_add(1);
        }
    }

    /// The incoming lane whose frames leave on `to`, while it holds an admitted frame.
    pub(crate) fn backlog_for(&self, to: PortLane) -> Option<PortLane> {
        let from = self.slots[self.shared.index(to)?].outgoing.holder()?;
        (self.slots[self.shared.index(from)?].input.stored > 0).then_some(from)
    }

    /// How `port` stands. One that does not exist is down.
    pub fn port_status(&self, port: PortId) -> PortStatus {
        let Some(lanes) = self.slots.get(self.shared.lanes_of(port)) else {
            return PortStatus::default();
        };
        let link = lanes[0].link;
        let mut status = PortStatus {
            peer: link.peer,
            lanes: link.lanes,
            waiting: link.waiting,
            ..PortStatus::default()
        };
        for slot in lanes {
            status.incoming += u8::from(slot.input.stage != Stage::Free);
            status.outgoing += u8::from(slot.outgoing.output != Output::Free);
        }
        status
    }

    /// The newest epoch that it has heard of.
    pub fn epoch(&self) -> Epoch {
        self.shared.epoch
    }

    /// What it was built with.
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// What it has done so far.
    pub fn counters(&self) -> &Counters {
        &self.shared.counters
    }
}
