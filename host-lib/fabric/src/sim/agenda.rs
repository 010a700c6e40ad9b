//! Virtual time, and the events that lie ahead in it.

use std::collections::BTreeMap;
use std::time::Duration;

use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, Instant, LaneId, Token};

use super::links::{Frame, LinkId};
use crate::{CableId, SwitchId};

/// A list may be reused for a single event, so only a few short ones are kept.
const SPARE_LISTS: usize = 64;
const SPARE_ROOM: usize = 256;

pub(super) enum Event {
    /// Arrivals carry their link's life, so that none outlives a link-down.
    Token {
        link: LinkId,
        life: u8,
        token: Parcel,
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

/// A token in flight. A [`Token`] has room for a whole route, which few of them need.
pub(super) enum Parcel {
    Bare(fn(ChannelId) -> Token, ChannelId),
    Boxed(Box<Token>),
}

impl Parcel {
    pub(super) fn pack(token: Token) -> Self {
        match token {
            Token::Grant(channel) => Self::Bare(Token::Grant, channel),
            Token::Revoke(channel) => Self::Bare(Token::Revoke, channel),
            Token::Cancel(channel) => Self::Bare(Token::Cancel, channel),
            Token::Released(channel) => Self::Bare(Token::Released, channel),
            _ => Self::Boxed(Box::new(token)),
        }
    }

    pub(super) fn channel(&self) -> ChannelId {
        match self {
            Self::Bare(_, channel) => *channel,
            Self::Boxed(token) => token.channel(),
        }
    }

    pub(super) fn unpack(self) -> Token {
        match self {
            Self::Bare(kind, channel) => kind(channel),
            Self::Boxed(token) => *token,
        }
    }
}

/// Events in order of time, and of scheduling within one nanosecond.
///
/// A large fabric has many events in one nanosecond, so a map of times to lists stays
/// small, where a heap of events would miss the cache at every level.
#[derive(Default)]
pub(super) struct Agenda {
    now: Instant,
    later: BTreeMap<Instant, Vec<Event>>,
    /// Emptied lists, kept for their room.
    spare: Vec<Vec<Event>>,
}

impl Agenda {
    pub(super) fn now(&self) -> Instant {
        self.now
    }

    pub(super) fn at(&mut self, time: Instant, event: Event) {
        self.later
            .entry(time.max(self.now))
            .or_insert_with(|| self.spare.pop().unwrap_or_default())
            .push(event);
    }

    pub(super) fn after(&mut self, delay: Duration, event: Event) {
        self.at(self.now + delay, event);
    }

    /// Takes back a list that [`Agenda::advance`] gave, now empty.
    pub(super) fn recycle(&mut self, list: Vec<Event>) {
        if self.spare.len() < SPARE_LISTS && list.capacity() <= SPARE_ROOM {
            self.spare.push(list);
        }
    }

    /// Moves the clock to the next moment that has events, and returns them.
    pub(super) fn advance(&mut self) -> Option<Vec<Event>> {
        let (time, events) = self.later.pop_first()?;
        self.now = time;
        Some(events)
    }
}
