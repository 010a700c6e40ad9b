//! The seam between the router's logic and its memory.
//!
//! A [`Router`](super::Router) keeps everything about a lane in one [`Slot`]. The simulator has
//! thousands of routers, and packs what they often read so that it stays in the cache.

use core::convert::identity;

use pioneer_protocol::token::{ChannelId, Reason, Request};
use pioneer_protocol::{Epoch, Hop, PortId, Token};

pub use super::list::{List, Neighbours};
pub use super::state::{Input, Link, Outgoing, Shared, Timing};
pub use super::step::Step;
use super::{Action, Slot};

/// Where a router's memory lies, and who acts for it. `index` counts the lanes of port after port.
pub trait Platform {
    /// Stands for the [`Request`] of a pioneer token.
    type Request;

    /// The epoch of a request, and the number of lane classes in it.
    fn route_set(&self, request: &Self::Request) -> (Epoch, u8);
    /// Takes this switch's hop off the route.
    fn pop_hop(&self, request: &mut Self::Request) -> Option<Hop>;
    /// Whether the route leads to another switch.
    fn has_hops(request: &Self::Request) -> bool;
    /// The token is refused or cancelled here. A stale one is dropped without this call.
    fn discard(&mut self, request: Self::Request);

    /// The router's ports and lanes, as its [`Config`](super::Config) has them.
    fn size(&self) -> (u8, u8);
    fn link(&mut self, port: PortId) -> &mut Link;
    fn input(&mut self, index: usize) -> &mut Input;
    fn outgoing(&mut self, index: usize) -> &mut Outgoing;
    fn timing(&mut self, index: usize) -> &mut Timing;
    /// The tokens that wait at this port for the class with this lane's number.
    fn waiters(&mut self, index: usize) -> &mut List;
    /// The place of an incoming lane among such waiters.
    fn in_queue(&mut self, index: usize) -> &mut Neighbours;
    /// Keeps the request of an incoming lane while it waits.
    fn park(&mut self, index: usize, request: Self::Request);
    /// Gives that request back.
    fn unpark(&mut self, index: usize) -> Self::Request;

    fn send(&mut self, port: PortId, token: TokenOf<Self::Request>);
    /// Carries out an action other than [`Action::Send`].
    fn act(&mut self, action: Action);
}

/// A [`Token`] whose request is an `R`, which need not have room for the longest route.
#[derive(Clone, Copy)]
pub enum TokenOf<R> {
    Pioneer(ChannelId, R),
    Grant(ChannelId),
    Refuse(ChannelId, Reason),
    Revoke(ChannelId),
    Closed(ChannelId, Reason, u32),
    Cancel(ChannelId),
    Released(ChannelId),
}

impl<R> TokenOf<R> {
    #[inline]
    pub fn channel(&self) -> ChannelId {
        match *self {
            Self::Pioneer(channel, _)
            | Self::Grant(channel)
            | Self::Refuse(channel, _)
            | Self::Revoke(channel)
            | Self::Closed(channel, ..)
            | Self::Cancel(channel)
            | Self::Released(channel) => channel,
        }
    }

    #[inline(always)]
    pub fn new(token: &Token, shorten: impl FnOnce(&Request) -> R) -> Self {
        match *token {
            Token::Pioneer(channel, ref request) => Self::Pioneer(channel, shorten(request)),
            Token::Grant(channel) => Self::Grant(channel),
            Token::Refuse(channel, reason) => Self::Refuse(channel, reason),
            Token::Revoke(channel) => Self::Revoke(channel),
            Token::Closed {
                channel,
                reason,
                frames,
            } => Self::Closed(channel, reason, frames),
            Token::Cancel(channel) => Self::Cancel(channel),
            Token::Released(channel) => Self::Released(channel),
        }
    }

    #[inline(always)]
    pub fn into_token(self, restore: impl FnOnce(R) -> Request) -> Token {
        match self {
            Self::Pioneer(channel, request) => Token::Pioneer(channel, restore(request)),
            Self::Grant(channel) => Token::Grant(channel),
            Self::Refuse(channel, reason) => Token::Refuse(channel, reason),
            Self::Revoke(channel) => Token::Revoke(channel),
            Self::Closed(channel, reason, frames) => Token::Closed {
                channel,
                reason,
                frames,
            },
            Self::Cancel(channel) => Token::Cancel(channel),
            Self::Released(channel) => Token::Released(channel),
        }
    }
}

/// The platform of every [`Router`](super::Router). It is not generic, so their code exists once.
pub(super) struct InSlots<'a> {
    pub(super) slots: &'a mut [Slot],
    pub(super) size: (u8, u8),
    pub(super) out: &'a mut dyn FnMut(Action),
}

impl Platform for InSlots<'_> {
    type Request = Request;

    fn route_set(&self, request: &Request) -> (Epoch, u8) {
        (request.epoch, request.classes)
    }

    fn pop_hop(&self, request: &mut Request) -> Option<Hop> {
        request.route.pop_front()
    }

    fn has_hops(request: &Request) -> bool {
        !request.route.is_empty()
    }

    fn discard(&mut self, _: Request) {}

    fn size(&self) -> (u8, u8) {
        self.size
    }

    fn link(&mut self, port: PortId) -> &mut Link {
        &mut self.slots[port.index() * usize::from(self.size.1)].link
    }

    fn input(&mut self, index: usize) -> &mut Input {
        &mut self.slots[index].input
    }

    fn outgoing(&mut self, index: usize) -> &mut Outgoing {
        &mut self.slots[index].outgoing
    }

    fn timing(&mut self, index: usize) -> &mut Timing {
        &mut self.slots[index].timing
    }

    fn waiters(&mut self, index: usize) -> &mut List {
        &mut self.slots[index].waiters
    }

    fn in_queue(&mut self, index: usize) -> &mut Neighbours {
        &mut self.slots[index].in_queue
    }

    fn park(&mut self, index: usize, request: Request) {
        self.slots[index].request = request;
    }

    fn unpark(&mut self, index: usize) -> Request {
        core::mem::take(&mut self.slots[index].request)
    }

    fn send(&mut self, port: PortId, token: TokenOf<Request>) {
        (self.out)(Action::Send(port, token.into_token(identity)));
    }

    fn act(&mut self, action: Action) {
        (self.out)(action);
    }
}
