//! What crosses a simulated link. Millions are in flight, so each takes 16 bytes.

use pioneer_firmware::router::platform::TokenOf;
use pioneer_net::cable::Length;
use pioneer_protocol::{HostId, LaneId};

use super::requests::RequestKey;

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

#[derive(Clone, Copy)]
pub(super) enum Packet {
    /// The fields of a [`Frame`], which leave room for its lane only if they stand alone.
    Frame(LaneId, HostId, u32, u16),
    Token(Token),
}

impl Packet {
    #[inline(always)]
    pub(super) fn frame(lane: LaneId, frame: Frame) -> Self {
        Self::Frame(lane, frame.source, frame.message, frame.payload)
    }

    /// The token that it is, or else the frame.
    #[inline(always)]
    pub(super) fn unpack(self) -> Result<Token, (LaneId, Frame)> {
        match self {
            Self::Token(token) => Ok(token),
            Self::Frame(lane, source, message, payload) => Err((
                lane,
                Frame {
                    source,
                    message,
                    payload,
                },
            )),
        }
    }
}

impl Length for Packet {
    #[inline(always)]
    fn bytes(&self) -> u64 {
        match self {
            &Self::Frame(.., payload) => pioneer_protocol::Frame::len_for(payload.into()) as u64,
            Self::Token(Token::Pioneer(_, request)) => {
                TOKEN_BYTES + HOP_BYTES * u64::from(request.hops_left())
            }
            Self::Token(_) => TOKEN_BYTES,
        }
    }
}

pub(super) type Token = TokenOf<RequestKey>;

const _: () = assert!(size_of::<Packet>() == 16);
