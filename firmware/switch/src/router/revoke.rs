//! Taking lanes back from established channels for the tokens that wait.

use pioneer_protocol::token::Reason;
use pioneer_protocol::{Instant, Token};

use super::state::{Output, Stage, Timer};
use super::step::Step;
use super::{Action, PortLane};

impl Step<'_> {
    /// Revokes one more channel, if the tokens in `queue` outnumber the lanes that are coming free.
    /// One is enough, as this runs for each new waiter and for each newly established channel.
    pub(super) fn make_room(&mut self, now: Instant, queue: PortLane) {
        let link = *self.link(queue.port);
        let mut coming_free = 0;
        let mut victim: Option<(u8, PortLane, PortLane)> = None;
        for to in self.class_lanes(queue, link.classes) {
            let Output::Held(from) = self.slot(to).output else {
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
            && self.slot(queue).waiters.len() > coming_free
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
            self.send_upstream(from, Token::Revoke);
        } else if self.input(from).used {
            self.close_revoked(from);
        } else {
            // Closing a channel before it has carried anything would livelock a busy fabric.
            self.start_timer(from, Timer::Hold, now + self.shared.config.hold);
            (self.out)(Action::AwaitFirstFrame(from));
        }
    }

    pub(super) fn first_frame_passed(&mut self, gate: PortLane) {
        if self.shared.index(gate).is_none() || !self.is_gate(gate) {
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
