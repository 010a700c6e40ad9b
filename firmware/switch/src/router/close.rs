//! Ending a channel: in good order behind its last frame, or at once when its way is gone.

use pioneer_protocol::token::Reason;
use pioneer_protocol::{LaneId, PortId};

use super::platform::{Platform, TokenOf};
use super::state::{Input, Link, Output, Stage};
use super::step::Step;
use super::{Action, PortLane};

impl<P: Platform> Step<'_, P> {
    /// See [`Router::admit_frame`](super::Router::admit_frame).
    #[inline]
    pub fn admit_frame(&mut self, from: PortLane) -> bool {
        if !self.has_lane(from) {
            return false;
        }
        let input = self.input(from);
        let admitted = matches!(input.stage, Stage::Open(_)) && input.stored < u16::MAX;
        if admitted {
            input.admitted = input.admitted.wrapping_add(1);
            input.stored += 1;
        }
        admitted
    }

    /// The oldest frame admitted on `from` has left.
    #[inline]
    pub fn frame_forwarded(&mut self, from: PortLane) {
        if !self.has_lane(from) || self.input(from).stored == 0 {
            return;
        }
        self.input(from).stored -= 1;
        match self.stage(from) {
            Stage::Draining(_) => self.finish_if_drained(from),
            _ => self.first_frame_passed(from),
        }
    }

    /// The cancel token has come from upstream.
    #[inline]
    pub(super) fn cancel(&mut self, from: PortLane) {
        self.input(from).cancelled = true;
        self.stop_admitting(from);
        self.finish_if_drained(from);
    }

    /// This switch will not open the channel.
    pub(super) fn refuse(&mut self, from: PortLane, reason: Reason) {
        self.shared.counters.refused += 1;
        self.abort(from, reason);
    }

    /// The channel cannot go on downstream. Its stored frames are lost.
    pub(super) fn abort(&mut self, from: PortLane, reason: Reason) {
        match self.stage(from) {
            Stage::Open(_) => {
                self.stop_admitting(from);
                self.tell_closed(from, reason);
            }
            // Upstream has either cancelled or been told.
            Stage::Draining(_) | Stage::Ended => {}
            Stage::Free | Stage::Waiting(_) | Stage::Pending(_) => {
                self.send_upstream(from, |channel| TokenOf::Refuse(channel, reason));
            }
        }
        self.finish(from);
    }

    /// Ends every channel on the link.
    pub fn link_down(&mut self, port: PortId) {
        if !self.has_port(port) {
            return;
        }
        // With no lanes nothing more is sent on the link; its peer stays known until its gates shut.
        let lanes = core::mem::take(&mut self.link(port).lanes);
        let lanes = (0..lanes).map(|lane| PortLane {
            port,
            lane: LaneId(lane),
        });
        for from in lanes.clone() {
            self.input(from).stored = 0;
            self.cancel(from);
        }
        self.refuse_waiters(port, Reason::DeadPort);
        for to in lanes {
            if let Output::Held(from) = self.outgoing(to).output {
                self.abort(from, Reason::DeadPort);
            }
            self.outgoing(to).output = Output::Free;
        }
        *self.link(port) = Link::default();
    }

    #[inline]
    pub(super) fn stop_admitting(&mut self, from: PortLane) {
        if let Stage::Open(to) = self.stage(from) {
            self.stop_timer(from);
            self.input(from).stage = Stage::Draining(to);
            if self.is_gate(from) {
                self.platform.act(Action::CloseGate(from));
            }
        }
    }

    pub(super) fn tell_closed(&mut self, from: PortLane, reason: Reason) {
        let frames = self.input(from).admitted;
        self.send_upstream(from, |channel| TokenOf::Closed(channel, reason, frames));
    }

    pub(super) fn finish_if_drained(&mut self, from: PortLane) {
        if self.input(from).stored == 0 {
            self.finish(from);
        }
    }

    /// Gives up all that the channel has downstream, and its own lane too if upstream has cancelled.
    fn finish(&mut self, from: PortLane) {
        self.stop_timer(from);
        match self.stage(from) {
            Stage::Free | Stage::Ended => {}
            Stage::Waiting(queue) => {
                let request = self.dequeue(from, queue);
                self.platform.discard(request);
            }
            Stage::Pending(to) => self.cancel_downstream(to),
            Stage::Open(to) | Stage::Draining(to) => {
                self.platform.act(Action::ClearCrosspoint(from));
                self.cancel_downstream(to);
            }
        }
        let mut after = Input::default();
        if self.input(from).cancelled {
            self.send_upstream(from, TokenOf::Released);
        } else {
            (after.stage, after.generation) = (Stage::Ended, self.input(from).generation);
        }
        *self.input(from) = after;
    }

    fn cancel_downstream(&mut self, to: PortLane) {
        self.outgoing(to).output = Output::Releasing;
        self.send_downstream(to, TokenOf::Cancel);
    }
}
