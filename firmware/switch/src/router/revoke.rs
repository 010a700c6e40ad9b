//! Taking lanes back from established channels for the tokens that wait.

use pioneer_protocol::Instant;
use pioneer_protocol::token::Reason;

use super::platform::{Platform, TokenOf};
use super::state::{Output, Stage, Timer};
use super::step::Step;
use super::{Action, PortLane};

impl<P: Platform> Step<'_, P> {
    /// Revokes one more channel, if the tokens in `queue` outnumber the lanes that are coming free.
    /// One is enough, as this runs for each new waiter and for each newly established channel.
    pub(super) fn make_room(&mut self, now: Instant, queue: PortLane) {
        let link = *self.link(queue.port);
        let mut coming_free = 0;
        let mut victim: Option<(u8, PortLane, PortLane)> = None;
        for to in self.class_lanes(queue, link.classes) {
            let Output::Held(from) = self.outgoing(to).output else {
                coming_free += 1;
                continue;
            };
            match (self.stage(from), self.input(from).revoking) {
                (Stage::Pending(_), _) => {}
                (Stage::Open(_), false) => {
                    let turn = to.lane.0.wrapping_sub(link.next_victim);
                    if victim.is_none_or(|(best, ..)| turn < best) {
                        victim = Some((turn, from, to));
                    }
                }
                _ => coming_free += 1,
            }
        }
        if let Some((_, from, to)) = victim
            && self.waiters(queue).len() > coming_free
        {
            self.link(queue.port).next_victim = (to.lane.0 + 1) % link.lanes;
            self.revoke(now, from);
        }
    }

    /// Asks the ingress, which may be this switch, to close the open channel on `from`.
    pub(super) fn revoke(&mut self, now: Instant, from: PortLane) {
        if core::mem::replace(&mut self.input(from).revoking, true) {
            return;
        }
        if !self.is_gate(from) {
            self.send_upstream(from, TokenOf::Revoke);
        } else if self.input(from).used {
            self.close_revoked(from);
        } else {
            // Closing a channel before it has carried anything would livelock a busy fabric.
            self.start_timer(from, Timer::Hold, now + self.shared.config.hold);
            self.platform.act(Action::AwaitFirstFrame(from));
        }
    }

    #[inline]
    pub(super) fn first_frame_passed(&mut self, gate: PortLane) {
        if !self.has_lane(gate) || !self.is_gate(gate) {
            return;
        }
        let input = self.input(gate);
        if let Stage::Open(_) = input.stage {
            input.used = true;
            if input.revoking {
                self.close_revoked(gate);
            }
        }
    }

    pub(super) fn close_revoked(&mut self, gate: PortLane) {
        self.shared.counters.revoked += 1;
        self.stop_admitting(gate);
        self.tell_closed(gate, Reason::Revoked);
        self.finish_if_drained(gate);
    }
}
