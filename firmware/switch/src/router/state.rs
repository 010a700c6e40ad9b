//! What the router remembers.

use core::ops::Range;

use pioneer_protocol::token::{Request, Role};
use pioneer_protocol::{Epoch, Generation, Instant, LaneId, PortId, Uncompared};

use super::list::{List, Neighbours};
use super::{Config, Counters, PortLane};

/// The router's memory for one lane of one port, in both directions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
// On a host, all that is often read then takes one cache line.
#[cfg_attr(not(target_os = "none"), repr(align(64)))]
pub struct Slot {
    pub(super) input: Input,
    pub(super) output: Output,
    /// Of the latest channel on the outgoing lane.
    pub(super) generation: Generation,
    /// The tokens that wait at this port for the class with this lane's number.
    pub(super) waiters: List,
    /// Used in a port's first slot only, so that one table holds everything.
    pub(super) link: Link,
    /// The incoming token, while it waits. It is long and seldom read, so it lies behind the rest.
    pub(super) request: Request,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub(super) peer: Option<Role>,
    pub(super) lanes: u8,
    /// How many tokens wait at this port, and into how many classes they split its lanes.
    pub(super) waiting: u16,
    pub(super) classes: u8,
    /// Where the search for a channel to revoke starts, so that the lanes take turns.
    pub(super) next_victim: u8,
}

/// An incoming lane, and with it the channel's passage through this switch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Input {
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
    pub(super) in_queue: Neighbours,
    pub(super) timer: Option<Timer>,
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
pub(super) struct Shared {
    pub(super) config: Config,
    pub(super) epoch: Epoch,
    /// All timers of a kind run equally long, so each list is in order of deadline.
    pub(super) setups: List,
    pub(super) holds: List,
    pub(super) counters: Uncompared<Counters>,
}

impl Shared {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            epoch: Epoch(0),
            setups: List::default(),
            holds: List::default(),
            counters: Uncompared::default(),
        }
    }

    pub(super) fn lanes_of(&self, port: PortId) -> Range<usize> {
        let lanes = usize::from(self.config.lanes);
        port.index() * lanes..(port.index() + 1) * lanes
    }

    /// The slot of a lane that came from outside, and so may not exist.
    pub(super) fn index(&self, at: PortLane) -> Option<usize> {
        (at.port.0 < self.config.ports && at.lane.0 < self.config.lanes)
            .then(|| self.lanes_of(at.port).start + at.lane.index())
    }

    #[inline]
    pub(super) fn lane_at(&self, index: usize) -> PortLane {
        let lanes = usize::from(self.config.lanes);
        PortLane {
            port: PortId((index / lanes) as u8),
            lane: LaneId((index % lanes) as u8),
        }
    }

    pub(super) fn timers(&mut self, timer: Timer) -> &mut List {
        match timer {
            Timer::Setup => &mut self.setups,
            Timer::Hold => &mut self.holds,
        }
    }
}
