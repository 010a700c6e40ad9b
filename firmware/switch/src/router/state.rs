//! What the router remembers.

use core::ops::Range;

use pioneer_protocol::token::{Request, Role};
use pioneer_protocol::{Epoch, Generation, Instant, LaneId, PortId, Uncompared};

use super::list::{List, Neighbours};
use super::{Config, Counters, PortLane};

/// The router's memory for one lane of one port, in both directions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot {
    pub(super) input: Input,
    pub(super) outgoing: Outgoing,
    pub(super) timing: Timing,
    pub(super) waiters: List,
    pub(super) in_queue: Neighbours,
    /// Used in a port's first slot only, so that one table holds everything.
    pub(super) link: Link,
    /// The incoming token, while it waits.
    pub(super) request: Request,
}

/// A port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Link {
    pub(super) peer: Option<Role>,
    pub(super) lanes: u8,
    /// How many tokens wait at this port, and into how many classes they split its lanes.
    pub(super) waiting: u16,
    pub(super) classes: u8,
    /// Where the search for a channel to revoke starts, so that the lanes take turns.
    pub(super) next_victim: u8,
}

impl Link {
    /// How many tokens wait at this port.
    #[inline]
    pub fn waiting(&self) -> u16 {
        self.waiting
    }

    /// Whether channels enter the fabric here.
    #[inline]
    pub fn is_gate(&self) -> bool {
        self.peer == Some(Role::Nic)
    }

    /// The outgoing lanes of the class whose first lane is `first`.
    #[inline]
    pub fn class_lanes(
        &self,
        first: PortLane,
        classes: u8,
    ) -> impl Iterator<Item = PortLane> + use<> {
        let (mut next, end) = (usize::from(first.lane.0), usize::from(self.lanes));
        core::iter::from_fn(move || {
            let lane = (next < end).then_some(LaneId(next as u8))?;
            next += usize::from(classes.max(1));
            Some(PortLane { lane, ..first })
        })
    }

    /// The first lane of the class of `lane`, and the number of classes, if tokens wait here.
    #[inline]
    pub fn contested_class(&self, lane: LaneId) -> Option<(LaneId, u8)> {
        Some((LaneId(lane.0.checked_rem(self.classes)?), self.classes))
    }
}

/// An incoming lane, and with it the channel's passage through this switch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Input {
    pub(super) stage: Stage,
    pub(super) generation: Generation,
    /// The cancel token has come from upstream.
    pub(super) cancelled: bool,
    /// A revocation is on its way upstream, or waits at this gate.
    pub(super) revoking: bool,
    /// A frame has passed.
    pub(super) used: bool,
    /// Frames admitted in all, and those of them that have yet to leave.
    pub(super) admitted: u32,
    pub(super) stored: u16,
    pub(super) timer: Option<Timer>,
}

impl Input {
    /// Whether its [`Timing`] is in use.
    #[inline]
    pub fn has_timer(&self) -> bool {
        self.timer.is_some()
    }

    /// Where its frames leave.
    #[inline]
    pub fn crosspoint(&self) -> Option<PortLane> {
        match self.stage {
            Stage::Open(to) | Stage::Draining(to) => Some(to),
            _ => None,
        }
    }
}

/// The timer of an incoming lane, while it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Timing {
    pub(super) in_timers: Neighbours,
    pub(super) deadline: Instant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    #[default]
    Free,
    /// In the queue that this outgoing lane's slot keeps.
    Waiting(PortLane),
    /// The token has gone on by this lane, and the grant is awaited.
    Pending(PortLane),
    Open(PortLane),
    /// Closed to new frames. The cancel token waits behind the stored ones.
    Draining(PortLane),
    /// Nothing is left downstream. Upstream has been told, and owes a cancel token.
    Ended,
}

/// An outgoing lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Outgoing {
    pub(super) output: Output,
    /// Of its latest channel.
    pub(super) generation: Generation,
}

impl Outgoing {
    /// Whether a token may take it.
    #[inline]
    pub fn is_free(&self) -> bool {
        matches!(self.output, Output::Free)
    }

    /// The incoming lane whose channel holds it.
    #[inline]
    pub fn holder(&self) -> Option<PortLane> {
        match self.output {
            Output::Held(from) => Some(from),
            Output::Free | Output::Releasing => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Output {
    #[default]
    Free,
    /// Held by the channel from this incoming lane.
    Held(PortLane),
    /// Cancelled; the next hop has yet to confirm.
    Releasing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Timer {
    Setup,
    Hold,
}

/// The state that belongs to no lane.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
// What every token touches comes first, and so takes one cache line.
#[repr(C)]
pub struct Shared {
    pub(super) epoch: Epoch,
    pub(super) counters: Uncompared<Counters>,
    pub(super) config: Config,
    /// All timers of a kind run equally long, so each list is in order of deadline.
    pub(super) setups: List,
    pub(super) holds: List,
}

impl Shared {
    /// At epoch 0.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            epoch: Epoch(0),
            setups: List::default(),
            holds: List::default(),
            counters: Uncompared::default(),
        }
    }

    /// What the router was built with.
    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What it has done so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The lanes whose timers run out next, one of each kind.
    pub(super) fn first_timers(&self) -> impl Iterator<Item = usize> + use<> {
        [self.holds, self.setups]
            .into_iter()
            .filter_map(List::first)
    }

    #[inline]
    pub(super) fn lanes_of(&self, port: PortId) -> Range<usize> {
        let lanes = usize::from(self.config.lanes);
        port.index() * lanes..(port.index() + 1) * lanes
    }

    /// The slot of a lane that came from outside, and so may not exist.
    #[inline]
    pub(super) fn index(&self, at: PortLane) -> Option<usize> {
        (at.port.0 < self.config.ports && at.lane.0 < self.config.lanes)
            .then(|| self.lanes_of(at.port).start + at.lane.index())
    }

    #[inline]
    pub(super) fn timers(&mut self, timer: Timer) -> &mut List {
        match timer {
            Timer::Setup => &mut self.setups,
            Timer::Hold => &mut self.holds,
        }
    }
}
