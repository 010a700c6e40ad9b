//! Virtual time, and the events that lie ahead in it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use pioneer_protocol::{HostId, Instant, LaneId, Token};

use super::links::{Frame, LinkId};
use crate::{CableId, SwitchId};

pub(super) enum Event {
    /// Arrivals carry their link's life, so that none outlives a link-down.
    Token {
        link: LinkId,
        life: u8,
        token: Box<Token>,
    },
    Frame {
        link: LinkId,
        life: u8,
        lane: LaneId,
        frame: Frame,
    },
    /// The link has finished sending, and frames are waiting.
    LinkFree(LinkId),
    /// The source learns that a frame was dropped.
    Resend(Frame),
    SwitchTimer(SwitchId),
    NicTimer(HostId),
    Cut(CableId),
    PowerOff(SwitchId),
    PowerOn(SwitchId),
    Reroute,
}

/// Events in order of time, and of scheduling within one nanosecond.
///
/// A large fabric has hundreds of events in each nanosecond, so a map of times to lists stays
/// small, where a heap of events would miss the cache at every level.
#[derive(Default)]
pub(super) struct Agenda {
    now: Instant,
    due: VecDeque<Event>,
    later: BTreeMap<Instant, Vec<Event>>,
}

impl Agenda {
    pub(super) fn now(&self) -> Instant {
        self.now
    }

    pub(super) fn at(&mut self, time: Instant, event: Event) {
        self.later
            .entry(time.max(self.now))
            .or_default()
            .push(event);
    }

    pub(super) fn after(&mut self, delay: Duration, event: Event) {
        self.at(self.now + delay, event);
    }

    /// Moves the clock to the next event.
    pub(super) fn next(&mut self) -> Option<Event> {
        if self.due.is_empty() {
            let (time, events) = self.later.pop_first()?;
            (self.now, self.due) = (time, events.into());
        }
        self.due.pop_front()
    }
}
