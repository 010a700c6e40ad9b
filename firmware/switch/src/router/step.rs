//! Where each token and time-out enters the router, and the means that `open`, `revoke` and `close`
//! share.

use pioneer_protocol::token::{ChannelId, Reason, Role};
use pioneer_protocol::{Instant, PortId, Token};

use super::list::Neighbours;
use super::state::{Input, Link, Output, Shared, Slot, Stage, Timer};
use super::{Action, PortLane};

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

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        while let Some(gate) = self.expired(Timer::Hold, now) {
            self.shared.counters.holds_expired += 1;
            self.close_revoked(gate);
        }
        while let Some(gate) = self.expired(Timer::Setup, now) {
            self.shared.counters.setup_timeouts += 1;
            self.refuse(gate, Reason::TimedOut);
        }
    }

    pub(super) fn index(&self, at: PortLane) -> usize {
        self.shared.lanes_of(at.port).start + at.lane.index()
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
    fn expired(&mut self, timer: Timer, now: Instant) -> Option<PortLane> {
        let index = self.shared.timers(timer).first()?;
        (self.slots[index].input.deadline <= now).then(|| self.shared.lane_at(index))
    }
}

fn timer_thread(slot: &mut Slot) -> &mut Neighbours {
    &mut slot.input.in_timers
}
