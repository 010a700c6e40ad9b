//! Holds frames back until they would have crossed [slowed links](crate::shared::pacing).
//!
//! A burst waits at its sender, who is in the library anyway. A message's sender may go on to
//! compute, so the message goes at once, behind a *gap* that its receiver does not pass until then.

use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Header, Kind};

use super::Engine;
use super::direct::nanoseconds;
use crate::shared::pacing::{Flow, Links, framed};
use crate::shared::wire::Wire;

/// The kind of a gap, which no other frame on a wire has. It has no sequence number.
pub(super) const GAP: Kind = Kind::Rewind;
/// Messages book their links no further ahead than this, or they would keep other flows waiting.
const LEAD_BYTES: u64 = 64 << 10;
/// A paced burst to another machine is no longer, since it waits for its whole time before it goes.
pub(super) const PACED_BURST_BYTES: usize = 256 << 10;
/// The most that another machine writes at once, and so what may be read ahead of its time.
const WRITE_BYTES: u64 = 640 << 10;
/// A sleep may last this much longer than was asked, so a rank with a core of its own spins instead.
const OVERSLEEP: u64 = 120_000;
/// A frame that is this much later than the last was has waited for a rank that was away.
const AWAY: u64 = 200_000;

impl Engine<'_> {
    #[inline]
    pub(crate) fn is_paced(&self) -> bool {
        self.links().are_paced.0.read() != 0
    }

    fn links(&self) -> &Links {
        &self.shared.common.links
    }

    /// Whether a frame with this header, for which `wire` has credit, may go now.
    #[cold]
    pub(super) fn pace(&self, peer: HostId, wire: &Wire, header: Header) -> bool {
        let (flow, bytes) = (&self.outgoing(peer).sending, framed(header.length()));
        let (lead, latency) = match header.kind() {
            Kind::Burst => (0, 0),
            _ => (flow.nanos_for(LEAD_BYTES), flow.latency()),
        };
        let Some(now) = self.pay(peer, flow, bytes, lead) else {
            return false;
        };
        let due = flow.due.get() + latency;
        if due > now && flow.announced.get() != due {
            flow.announced.set(due);
            wire.ring.push(Header::new(GAP, peer, 0).0, |_| due);
        }
        let has_room = wire.ring.has_room();
        if has_room {
            self.spend(peer, header.length());
        }
        has_room
    }

    /// Says whether the gap in `frame` is over, and has left the ring.
    #[cold]
    pub(super) fn pass_gap(&self, wire: &Wire, frame: &Descriptor) -> bool {
        let is_over = self.has_come(frame.immediate[0]);
        if is_over {
            wire.ring.pop(1);
        }
        is_over
    }

    /// Whether so many `bytes` may be written to a peer on another machine.
    pub(super) fn may_write(&self, peer: HostId, bytes: u64) -> bool {
        let flow = &self.outgoing(peer).sending;
        !self.is_paced() || self.pay(peer, flow, framed(bytes as usize), 0).is_some()
    }

    /// So many `bytes` have gone to `peer`.
    pub(super) fn spend(&self, peer: HostId, bytes: usize) {
        if !self.is_paced() {
            return;
        }
        let (flow, pacing) = (&self.outgoing(peer).sending, &self.host.engine.pacing);
        (flow.credit).set(flow.credit.get().saturating_sub(framed(bytes)));
        let now = nanoseconds();
        let booked = flow.due.get().saturating_sub(flow.went_due.get());
        let taken = now.saturating_sub(flow.went_at.get());
        if flow.went_at.is_set() && taken < booked + AWAY {
            pacing.booked.add(booked);
            pacing.taken.add(taken);
        }
        flow.went_at.set(now);
        flow.went_due.set(flow.due.get());
    }

    /// Whether more may be read from a peer on another machine. Its own machine has paced it, but
    /// only this one sees what else comes over the same links.
    pub(super) fn may_read(&self, peer: HostId) -> bool {
        !self.is_paced() || self.has_come(self.outgoing(peer).receiving.due.get())
    }

    /// So many `bytes` have been read from `peer`.
    pub(super) fn book_read(&self, peer: HostId, bytes: usize) {
        if self.is_paced() {
            let flow = &self.outgoing(peer).receiving;
            let ready = nanoseconds().saturating_sub(flow.nanos_for(WRITE_BYTES));
            flow.book(self.links(), framed(bytes), ready);
        }
    }

    /// How long the rank may sleep, out of `timeout`, before a frame is due. `None` is not at all.
    pub(crate) fn paced_sleep(&self, timeout: Duration) -> Option<Duration> {
        let wake_at = &self.host.engine.pacing.wake_at;
        if !self.is_paced() || !wake_at.is_set() {
            return Some(timeout);
        }
        let early = u64::from(!self.shared.is_oversubscribed()) * OVERSLEEP;
        let left = wake_at.get().checked_sub(nanoseconds() + early);
        wake_at.set(0);
        Some(timeout.min(Duration::from_nanos(left?)))
    }

    /// Gives the time, if the flow has credit for `bytes` that it may use now.
    fn pay(&self, peer: HostId, flow: &Flow, bytes: u64, lead: u64) -> Option<u64> {
        let ((queues, _), now) = (self.peer(peer), nanoseconds());
        let tails =
            u64::from(queues.messages.tail.read()) << 32 | u64::from(queues.sends.tail.read());
        if flow.tails.get() != tails {
            // What has only just been queued cannot have left earlier.
            flow.tails.set(tails);
            flow.due.set(flow.due.get().max(now));
            flow.went_at.set(0);
        }
        if flow.pay(self.links(), bytes, now, lead) {
            return Some(now);
        }
        let send_at = flow.due.get() - lead;
        if lead > 0 || self.is_remote(peer) {
            self.host.engine.pacing.send_at.set(send_at);
        }
        self.wake_by(send_at);
        None
    }

    /// If `time` has not come, the rank will not sleep past it.
    fn has_come(&self, time: u64) -> bool {
        let has_come = time <= nanoseconds();
        if !has_come {
            self.wake_by(time);
        }
        has_come
    }

    fn wake_by(&self, time: u64) {
        let wake_at = &self.host.engine.pacing.wake_at;
        if !wake_at.is_set() || time < wake_at.get() {
            wake_at.set(time);
        }
    }
}
