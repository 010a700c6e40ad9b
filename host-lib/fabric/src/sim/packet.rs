//! What crosses a simulated link. Millions are in flight, so each takes 16 bytes.

use pioneer_net::cable::Length;
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, LaneId, Token};

/// A token with its framing, and each hop of a route that it carries.
const TOKEN_BYTES: u64 = 16;
const HOP_BYTES: u64 = 2;

/// A piece of a message. It has a length and no content.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub(crate) source: HostId,
    /// Which of the source's messages it belongs to.
    pub(crate) message: u32,
    pub(crate) payload: u16,
}

/// The tokens that name only their channel.
#[derive(Clone, Copy)]
pub(super) enum Short {
    Grant,
    Revoke,
    Cancel,
    Released,
}

impl Short {
    #[inline]
    pub(super) fn token(self, channel: ChannelId) -> Token {
        match self {
            Self::Grant => Token::Grant(channel),
            Self::Revoke => Token::Revoke(channel),
            Self::Cancel => Token::Cancel(channel),
            Self::Released => Token::Released(channel),
        }
    }
}

pub(super) enum Packet {
    Frame(LaneId, Frame),
    ShortToken(Short, ChannelId),
    /// A [`Token`] has room for a whole route, which few of them need.
    LongToken(Box<Token>),
}

impl Packet {
    #[inline]
    pub(super) fn token(token: &Token) -> Self {
        match *token {
            Token::Grant(channel) => Self::ShortToken(Short::Grant, channel),
            Token::Revoke(channel) => Self::ShortToken(Short::Revoke, channel),
            Token::Cancel(channel) => Self::ShortToken(Short::Cancel, channel),
            Token::Released(channel) => Self::ShortToken(Short::Released, channel),
            _ => Self::LongToken(Box::new(token.clone())),
        }
    }

    /// The token that it is, or else the frame.
    pub(super) fn unpack(self) -> Result<Token, (LaneId, Frame)> {
        match self {
            Self::Frame(lane, frame) => Err((lane, frame)),
            Self::ShortToken(kind, channel) => Ok(kind.token(channel)),
            Self::LongToken(token) => Ok(*token),
        }
    }

    #[inline]
    pub(super) fn lane(&self) -> LaneId {
        match self {
            Self::Frame(lane, _) => *lane,
            Self::ShortToken(_, channel) => channel.lane,
            Self::LongToken(token) => token.channel().lane,
        }
    }
}

impl Length for Packet {
    #[inline]
    fn bytes(&self) -> u64 {
        match self {
            Self::Frame(_, frame) => pioneer_protocol::Frame::len_for(frame.payload.into()) as u64,
            Self::LongToken(token) if let Token::Pioneer(_, request) = &**token => {
                TOKEN_BYTES + HOP_BYTES * request.route.len() as u64
            }
            Self::ShortToken(..) | Self::LongToken(_) => TOKEN_BYTES,
        }
    }
}
