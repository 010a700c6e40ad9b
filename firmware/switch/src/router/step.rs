//! Where each token and time-out enters the router, and the means that `open`, `revoke` and `close`
//! share.

use pioneer_protocol::token::{ChannelId, Reason};
use pioneer_protocol::{Instant, LaneId, PortId};

use super::PortLane;
use super::list::Neighbours;
use super::platform::{Platform, TokenOf};
use super::state::{Input, Link, Outgoing, Output, Shared, Stage, Timer};

/// A router at work on one input. Its methods are those of [`Router`](super::Router).
pub struct Step<'a, P> {
    /// What belongs to no lane.
    pub shared: &'a mut Shared,
    /// The rest of its memory, and its board.
    pub platform: P,
}

impl<P: Platform> Step<'_, P> {
    /// A token has arrived on `port`.
    #[inline(always)]
    pub fn handle_token(&mut self, now: Instant, port: PortId, token: TokenOf<P::Request>) {
        self.shared.counters.tokens += 1;
        if self.dispatch(now, port, token).is_none() {
            self.shared.counters.stale += 1;
        }
    }

    /// Gives `None` for a token that fits no channel in its present stage.
    #[inline(always)]
    fn dispatch(&mut self, now: Instant, port: PortId, token: TokenOf<P::Request>) -> Option<()> {
        let ChannelId { lane, generation } = token.channel();
        let at = PortLane { port, lane };
        if !self.has_port(port) || lane.0 >= self.link(port).lanes {
            return None;
        }
        let holder = |this: &mut Self| {
            let outgoing = this.outgoing(at);
            outgoing
                .holder()
                .filter(|_| outgoing.generation == generation)
        };
        match token {
            TokenOf::Pioneer(_, request) => matches!(self.stage(at), Stage::Free)
                .then(|| self.open(now, at, generation, request)),
            TokenOf::Cancel(_) => {
                let input = self.input(at);
                (!matches!(input.stage, Stage::Free) && input.generation == generation)
                    .then(|| self.cancel(at))
            }
            TokenOf::Released(_) => {
                let output = Output::Releasing;
                (*self.outgoing(at) == Outgoing { output, generation })
                    .then(|| self.released(now, at))
            }
            TokenOf::Grant(_) => {
                let from = holder(self)?;
                matches!(self.stage(from), Stage::Pending(to) if to == at)
                    .then(|| self.establish(now, from, at))
            }
            TokenOf::Revoke(_) => {
                let from = holder(self)?;
                matches!(self.stage(from), Stage::Open(to) if to == at)
                    .then(|| self.revoke(now, from))
            }
            TokenOf::Refuse(_, reason) | TokenOf::Closed(_, reason, _) => {
                holder(self).map(|from| self.abort(from, reason))
            }
        }
    }

    /// When [`Step::handle_timeout`] next has work.
    pub fn next_timeout(&mut self) -> Option<Instant> {
        let timers = self.shared.first_timers();
        timers
            .map(|index| self.platform.timing(index).deadline)
            .min()
    }

    /// Acts on the timers that have run out.
    pub fn handle_timeout(&mut self, now: Instant) {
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
        at.port.index() * usize::from(self.platform.size().1) + at.lane.index()
    }

    pub(super) fn lane_at(&self, index: usize) -> PortLane {
        let (index, lanes) = (index as u16, u16::from(self.platform.size().1));
        PortLane {
            port: PortId((index / lanes) as u8),
            lane: LaneId((index % lanes) as u8),
        }
    }

    /// What comes from outside may name a port or a lane that does not exist.
    pub(super) fn has_port(&self, port: PortId) -> bool {
        port.0 < self.platform.size().0
    }

    pub(super) fn has_lane(&self, at: PortLane) -> bool {
        self.has_port(at.port) && at.lane.0 < self.platform.size().1
    }

    pub(super) fn outgoing(&mut self, to: PortLane) -> &mut Outgoing {
        self.platform.outgoing(self.index(to))
    }

    pub(super) fn input(&mut self, from: PortLane) -> &mut Input {
        self.platform.input(self.index(from))
    }

    pub(super) fn stage(&mut self, from: PortLane) -> Stage {
        self.input(from).stage
    }

    pub(super) fn link(&mut self, port: PortId) -> &mut Link {
        self.platform.link(port)
    }

    pub(super) fn is_gate(&mut self, from: PortLane) -> bool {
        self.link(from.port).is_gate()
    }

    #[inline(always)]
    pub(super) fn send_upstream(
        &mut self,
        from: PortLane,
        token: impl FnOnce(ChannelId) -> TokenOf<P::Request>,
    ) {
        let (lane, generation) = (from.lane, self.input(from).generation);
        self.send(from.port, token(ChannelId { lane, generation }));
    }

    #[inline(always)]
    pub(super) fn send_downstream(
        &mut self,
        to: PortLane,
        token: impl FnOnce(ChannelId) -> TokenOf<P::Request>,
    ) {
        let (lane, generation) = (to.lane, self.outgoing(to).generation);
        self.send(to.port, token(ChannelId { lane, generation }));
    }

    #[inline(always)]
    fn send(&mut self, port: PortId, token: TokenOf<P::Request>) {
        if self.link(port).lanes > 0 {
            self.platform.send(port, token);
        }
    }

    pub(super) fn start_timer(&mut self, from: PortLane, timer: Timer, deadline: Instant) {
        let index = self.index(from);
        self.input(from).timer = Some(timer);
        self.platform.timing(index).deadline = deadline;
        (self.shared.timers(timer)).push(&mut self.platform, timer_thread, index);
    }

    #[inline]
    pub(super) fn stop_timer(&mut self, from: PortLane) {
        if let Some(timer) = self.input(from).timer.take() {
            self.remove_timer(self.index(from), timer);
        }
    }

    #[inline(never)]
    fn remove_timer(&mut self, index: usize, timer: Timer) {
        self.platform.timing(index).deadline = Instant::ZERO;
        (self.shared.timers(timer)).remove(&mut self.platform, timer_thread, index);
    }

    /// The lane whose timer of this kind has run out first, if any has.
    fn expired(&mut self, timer: Timer, now: Instant) -> Option<PortLane> {
        let index = self.shared.timers(timer).first()?;
        (self.platform.timing(index).deadline <= now).then(|| self.lane_at(index))
    }
}

fn timer_thread<P: Platform>(platform: &mut P, index: usize) -> &mut Neighbours {
    &mut platform.timing(index).in_timers
}
