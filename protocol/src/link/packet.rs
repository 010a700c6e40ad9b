//! Packets: what a byte link carries between two zero bytes.

use serde::{Deserialize, Serialize};

use super::sound::{self, FRONT_LEN};
use super::stuffing::{max_stuffed_len, stuff};
use crate::codec::{self, crc32};
use crate::token::Role;
use crate::{Frame, VERSION, WireError};

pub(super) const DELIMITER: u8 = 0;
const HEADER_LEN: usize = 7;
const CRC_LEN: usize = 4;

const HELLO: u8 = 0;
const STATUS: u8 = 1;
const KIND: u8 = 0x0F;
const POLL: u8 = 0x10;
const ROUND: u8 = 0x20;
const GAP: u8 = 0x40;
const GAP_ROUND: u8 = 0x80;

/// The kinds of packet that have a place in the sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Token = 2,
    Frame = 3,
    Datagram = 4,
    Credit = 5,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Token, Self::Frame, Self::Datagram, Self::Credit];

    pub(super) fn index(self) -> usize {
        self as usize - Self::Token as usize
    }

    fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&kind| kind as u8 == code)
    }
}

/// The greeting with which two ends start a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Hello {
    /// Names the sender's present attempt at a session; never 0.
    #[serde(with = "postcard::fixint::le")]
    pub(super) nonce: u32,
    /// The last nonce that the sender heard, or 0.
    #[serde(with = "postcard::fixint::le")]
    pub(super) echo: u32,
    /// The sender is up, and needs no answer.
    pub(super) is_up: bool,
    pub(super) role: Role,
    pub(super) lanes: u8,
    pub(super) payload: u16,
    pub(super) buffers: u8,
}

/// What every packet of a session starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    /// `None` for a status packet, which is a header alone and takes no sequence number.
    pub(super) kind: Option<Kind>,
    /// The low half of the receiver's nonce, so that a cable moved elsewhere carries nothing over.
    pub(super) session: u16,
    /// This packet's number; in a status packet, that of the next one to be sent.
    pub(super) sequence: u16,
    /// The number of the next packet that the sender expects.
    pub(super) ack: u16,
    /// Asks for a packet in answer.
    pub(super) poll: bool,
    /// Flips each time that the sender goes back.
    pub(super) round: bool,
    /// The sender has missed packet `ack`, and saw a later one of this round.
    pub(super) gap: Option<bool>,
}

pub(super) enum Packet<'a> {
    Hello(Hello),
    WrongVersion,
    Session(Header, &'a [u8]),
}

/// The room that the longest packet takes on the wire: a lane number and a frame.
pub(super) const fn max_encoded_len(frame_len: usize) -> usize {
    max_stuffed_len(HEADER_LEN + 1 + frame_len + CRC_LEN) + 1
}

/// Puts a greeting on the wire. It starts with a delimiter too, as noise may have gone before.
pub(super) fn encode_hello(hello: &Hello, wire: &mut [u8]) -> Result<usize, WireError> {
    let mut body = [0; 16];
    let len = codec::encode(hello, &mut body)?;
    let (first, rest) = wire.split_first_mut().ok_or(WireError::NoRoom)?;
    *first = DELIMITER;
    let parts = [&[HELLO, VERSION], &body[..len]];
    Ok(1 + seal(parts, crc32(&parts), rest)?)
}

/// `is_sound` says that `body` is a lane number and a frame that [`sound`] works for.
pub(super) fn encode(
    header: Header,
    body: &[u8],
    is_sound: bool,
    wire: &mut [u8],
) -> Result<usize, WireError> {
    let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
    let mut head = [0; HEADER_LEN];
    head[0] = header.kind.map_or(STATUS, |kind| kind as u8)
        | flag(header.poll, POLL)
        | flag(header.round, ROUND)
        | flag(header.gap.is_some(), GAP)
        | flag(header.gap == Some(true), GAP_ROUND);
    let numbers = [header.session, header.sequence, header.ack].map(u16::to_le_bytes);
    head[1..].copy_from_slice(numbers.as_flattened());
    if !is_sound {
        return seal([&head, body], crc32(&[&head, body]), wire);
    }
    let (near, rest) = body.split_at(FRONT_LEN - HEADER_LEN);
    let mut front = [0; FRONT_LEN];
    front[..HEADER_LEN].copy_from_slice(&head);
    front[HEADER_LEN..].copy_from_slice(near);
    seal([&front, rest], sound::crc(&front), wire)
}

/// Adds the CRC, stuffs the zeros away and ends the packet.
fn seal([head, body]: [&[u8]; 2], crc: u32, wire: &mut [u8]) -> Result<usize, WireError> {
    let len = stuff(&[head, body, &crc.to_le_bytes()], wire).ok_or(WireError::NoRoom)?;
    *wire.get_mut(len).ok_or(WireError::NoRoom)? = DELIMITER;
    Ok(len + 1)
}

/// Reads what lay between two delimiters, once it is unstuffed.
pub(super) fn decode(plain: &[u8]) -> Result<Packet<'_>, WireError> {
    let (packet, crc) = plain.split_last_chunk().ok_or(WireError::Length)?;
    if crc32(&[packet]) != u32::from_le_bytes(*crc) {
        return Err(WireError::Crc);
    }
    match *packet {
        [HELLO, VERSION, ref hello @ ..] => codec::decode(hello).map(Packet::Hello),
        [HELLO, _, ..] => Ok(Packet::WrongVersion),
        [flags, s0, s1, n0, n1, a0, a1, ref body @ ..] => {
            let header = Header {
                kind: match flags & KIND {
                    STATUS => None,
                    code => Some(Kind::from_code(code).ok_or(WireError::Malformed)?),
                },
                session: u16::from_le_bytes([s0, s1]),
                sequence: u16::from_le_bytes([n0, n1]),
                ack: u16::from_le_bytes([a0, a1]),
                poll: flags & POLL != 0,
                round: flags & ROUND != 0,
                gap: (flags & GAP != 0).then_some(flags & GAP_ROUND != 0),
            };
            Ok(Packet::Session(header, body))
        }
        _ => Err(WireError::Length),
    }
}

/// The frame of a packet that [`decode`] has passed, if that has shown it to be sound.
pub(super) fn sound_frame(plain: &[u8]) -> Option<Frame<'_>> {
    let (packet, crc) = plain.split_last_chunk()?;
    let frame = packet.get(HEADER_LEN + 1..)?;
    (frame.len() == sound::FRAME_LEN
        && sound::crc(packet.first_chunk()?) == u32::from_le_bytes(*crc))
    .then(|| Frame::from_sound(frame))?
}
