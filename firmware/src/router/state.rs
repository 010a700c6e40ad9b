//! What the router remembers, and the dispatch of its inputs.

use core::ops::Range;

use pioneer_protocol::token::{ChannelId, Request, Role};
use pioneer_protocol::{Epoch, Generation, Instant, LaneId, PortId, Tally, Token};

use super::list::{List, Neighbours};
use super::{Action, Config, Counters, PortLane};

/// The router's memory for one lane of one port, in both directions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot {
    pub(super) input: Input,
    pub(super) output: Output,
    /// Of the latest channel on the outgoing lane.
    pub(super) generation: Generation,
    /// The tokens that wait at this port for the class with this lane's number.
    pub(super) waiters: List,
    /// Used in a port's first slot only, so that one table holds everything.
    pub(super) link: Link,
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
    /// The token, while it waits.
    pub(super) request: Request,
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
    pub(super) counters: Tally<Counters>,
}

impl Shared {
    pub(super) fn new(config: Config) -> Self {
        Self {
            config,
            epoch: Epoch(0),
            setups: List::default(),
            holds: List::default(),
            counters: Tally::default(),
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

    fn timers(&mut self, timer: Timer) -> &mut List {
        match timer {
            Timer::Setup => &mut self.setups,
            Timer::Hold => &mut self.holds,
        }
    }
}

/// A router at work on one input. It is not generic, so its code exists once.
pub(super) struct Step<'a> {
    pub(super) shared: &'a mut Shared,
    pub(super) slots: &'a mut [Slot],
    pub(super) out: &'a mut dyn FnMut(Action),
}

impl Step<'_> {
    pub(super) fn handle_token(&mut self, now: Instant, port: PortId, token: Token) {
        self.shared.counters.tokens += 1;
        if self.dispatch(now, port, token).is_none() {
            self.shared.counters.stale += 1;
        }
    }

    /// Gives `None` for a token that fits no channel in its present stage.
    fn dispatch(&mut self, now: Instant, port: PortId, token: Token) -> Option<()> {
        let ChannelId { lane, generation } = token.channel();
        let at = PortLane { port, lane };
        let slot = &self.slots[self.shared.index(at)?];
        if lane.0 >= self.slots[self.shared.lanes_of(port).start].link.lanes {
            return None;
        }
        let free = slot.input.stage == Stage::Free;
        let incoming = !free && slot.input.generation == generation;
        let outgoing = (slot.generation == generation).then_some(slot.output);

        match (token, outgoing) {
            (Token::Pioneer(_, request), _) if free => self.open(now, at, generation, request),
            (Token::Cancel(_), _) if incoming => self.cancel(at),
            (Token::Released(_), Some(Output::Releasing)) => self.released(now, at),
            (Token::Grant(_), Some(Output::Held(from)))
                if self.stage(from) == Stage::Pending(at) =>
            {
                self.establish(now, from, at);
            }
            (Token::Revoke(_), Some(Output::Held(from))) if self.stage(from) == Stage::Open(at) => {
                self.revoke(now, from);
            }
            (Token::Refuse(_, reason) | Token::Closed { reason, .. }, Some(Output::Held(from))) => {
                self.abort(from, reason);
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn index(&self, at: PortLane) -> usize {
        self.shared.lanes_of(at.port).start + at.lane.index()
    }

    pub(super) fn lane_at(&self, index: usize) -> PortLane {
        let lanes = usize::from(self.shared.config.lanes);
        PortLane {
            port: PortId((index / lanes) as u8),
            lane: LaneId((index % lanes) as u8),
        }
    }

    pub(super) fn slot(&mut self, at: PortLane) -> &mut Slot {
        &mut self.slots[self.index(at)]
    }

    pub(super) fn input(&mut self, from: PortLane) -> &mut Input {
        &mut self.slot(from).input
    }

    pub(super) fn stage(&self, from: PortLane) -> Stage {
        self.slots[self.index(from)].input.stage
    }

    pub(super) fn link(&mut self, port: PortId) -> &mut Link {
        &mut self.slots[self.shared.lanes_of(port).start].link
    }

    pub(super) fn is_gate(&mut self, from: PortLane) -> bool {
        self.link(from.port).peer == Some(Role::Nic)
    }

    pub(super) fn send_upstream(&mut self, from: PortLane, token: impl FnOnce(ChannelId) -> Token) {
        let (lane, generation) = (from.lane, self.input(from).generation);
        self.send(from.port, token(ChannelId { lane, generation }));
    }

    pub(super) fn send_downstream(&mut self, to: PortLane, token: impl FnOnce(ChannelId) -> Token) {
        let (lane, generation) = (to.lane, self.slot(to).generation);
        self.send(to.port, token(ChannelId { lane, generation }));
    }

    fn send(&mut self, port: PortId, token: Token) {
        if self.link(port).lanes > 0 {
            (self.out)(Action::Send(port, token));
        }
    }

    pub(super) fn start_timer(&mut self, from: PortLane, timer: Timer, deadline: Instant) {
        let index = self.index(from);
        let input = &mut self.slots[index].input;
        (input.timer, input.deadline) = (Some(timer), deadline);
        self.shared
            .timers(timer)
            .push(self.slots, timer_thread, index);
    }

    pub(super) fn stop_timer(&mut self, from: PortLane) {
        let index = self.index(from);
        let input = &mut self.slots[index].input;
        if let Some(timer) = input.timer.take() {
            input.deadline = Instant::ZERO;
            self.shared
                .timers(timer)
                .remove(self.slots, timer_thread, index);
        }
    }

    /// The lane whose timer of this kind has run out first, if any has.
    pub(super) fn expired(&mut self, timer: Timer, now: Instant) -> Option<PortLane> {
        let index = self.shared.timers(timer).first()?;
        (self.slots[index].input.deadline <= now).then(|| self.lane_at(index))
    }
}

fn timer_thread(slot: &mut Slot) -> &mut Neighbours {
    &mut slot.input.in_timers
}
