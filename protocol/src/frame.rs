//! Fibre Channel FC-2 frames, which carry the data of an open channel.
//!
//! ```
//! use pioneer_protocol::frame::{Frame, Header};
//! use pioneer_protocol::HostId;
//!
//! let header = Header { source: HostId(1), destination: HostId(2), offset: 4096, is_first: true };
//! let mut buffer = [0; Frame::MAX_LEN];
//! let bytes = Frame::write(&mut buffer, header, b"hello")?.as_bytes();
//!
//! let frame = Frame::parse(bytes)?;
//! assert_eq!((frame.header(), frame.payload()), (header, &b"hello"[..]));
//! # Ok::<(), pioneer_protocol::WireError>(())
//! ```

use crate::codec::crc32;
use crate::{HostId, WireError};

/// Class 1 is Fibre Channel's own circuit service: SOFc1 connects, and SOFn1 follows.
const SOF_C1: [u8; 4] = [0xBC, 0xB5, 0x17, 0x17];
const SOF_N1: [u8; 4] = [0xBC, 0xB5, 0x37, 0x37];
/// What stands for each of those in a capture: SOFi2 and SOFi3.
const CAPTURED_FIRST: [u8; 4] = [0xBC, 0xB5, 0x55, 0x55];
const CAPTURED_LATER: [u8; 4] = [0xBC, 0xB5, 0x56, 0x56];
const EOF_N: [u8; 4] = [0xBC, 0x95, 0xD5, 0xD5];
/// The same delimiter, as a transmitter at positive running disparity sends it.
const EOF_N_POSITIVE: [u8; 4] = [0xBC, 0xB5, 0xD5, 0xD5];

/// Unsolicited device data.
const R_CTL: u32 = 0x04 << 24;
/// A vendor-specific type, which analysers show as plain data.
const TYPE: u32 = 0xE0 << 24;
/// A whole exchange in one frame, whose parameter field holds an offset.
const F_CTL: u32 = 0x38_0008;
const FILL_BYTES: u32 = 0b11;
const ADDRESS: u32 = 0xFF_FFFF;

/// The frame is a row of big-endian words; these are their numbers.
mod word {
    pub(super) const R_CTL_D_ID: usize = 1;
    pub(super) const CS_CTL_S_ID: usize = 2;
    pub(super) const TYPE_F_CTL: usize = 3;
    pub(super) const OX_ID_RX_ID: usize = 5;
    pub(super) const PARAMETER: usize = 6;
}

/// The start-of-frame delimiter and the header.
const HEAD_LEN: usize = 28;
/// The CRC and the end-of-frame delimiter.
const TAIL_LEN: usize = 8;

/// What a frame says about its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Header {
    /// The sender: S_ID.
    pub source: HostId,
    /// The receiver: D_ID.
    pub destination: HostId,
    /// Where the payload starts in the pair's byte stream.
    pub offset: u64,
    /// Whether this is the first frame of its channel.
    pub is_first: bool,
}

/// A view of one whole frame whose length, delimiters and CRC are good. No accessor can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a>(&'a [u8]);

impl<'a> Frame<'a> {
    /// The most payload bytes that Fibre Channel allows in a frame.
    pub const MAX_PAYLOAD: usize = 2112;
    /// What a switch needs of a frame before it can pass it on: its start and its header.
    #[doc(hidden)]
    pub const HEAD_LEN: usize = HEAD_LEN;
    /// The length of a frame with no payload.
    pub const MIN_LEN: usize = Self::len_for(0);
    /// The length of the longest frame.
    pub const MAX_LEN: usize = Self::len_for(Self::MAX_PAYLOAD);

    /// The length of a frame that carries `payload` bytes.
    pub const fn len_for(payload: usize) -> usize {
        HEAD_LEN + payload.next_multiple_of(4) + TAIL_LEN
    }

    /// Checks that `bytes` are exactly one frame.
    ///
    /// # Errors
    ///
    /// [`WireError::Length`] if no frame has this length, [`WireError::Crc`] if it is damaged, and
    /// [`WireError::Malformed`] if it has other delimiters, another type or too much padding.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, WireError> {
        if !(Self::MIN_LEN..=Self::MAX_LEN).contains(&bytes.len()) || !bytes.len().is_multiple_of(4)
        {
            return Err(WireError::Length);
        }
        let [_, covered @ .., crc, _] = bytes.as_chunks::<4>().0 else {
            return Err(WireError::Length);
        };
        if crc32(&[covered.as_flattened()]) != u32::from_le_bytes(*crc) {
            return Err(WireError::Crc);
        }
        Self::with_good_crc(bytes, &[EOF_N, EOF_N_POSITIVE])
    }

    /// As [`Frame::parse`], for a frame whose link has found the CRC that a sound one gives.
    pub(crate) fn from_sound(bytes: &'a [u8]) -> Option<Self> {
        Self::with_good_crc(bytes, &[EOF_N]).ok()
    }

    /// Whether it ends as the frames that we make do.
    pub(crate) fn has_our_end(&self) -> bool {
        self.0.ends_with(&EOF_N)
    }

    fn with_good_crc(bytes: &'a [u8], ends: &[[u8; 4]]) -> Result<Self, WireError> {
        let frame = Self(bytes);
        let sof = frame.word(0).to_be_bytes();
        let is_ours = matches!(sof, SOF_C1 | SOF_N1 | CAPTURED_FIRST | CAPTURED_LATER)
            && ends.iter().any(|eof| bytes.ends_with(eof))
            && frame.word(word::TYPE_F_CTL) & !ADDRESS == TYPE
            && frame.fill() <= bytes.len() - Self::MIN_LEN;
        is_ours.then_some(frame).ok_or(WireError::Malformed)
    }

    /// Builds a frame at the start of `buffer`.
    ///
    /// # Errors
    ///
    /// [`WireError::Length`] if the payload is over [`Self::MAX_PAYLOAD`], [`WireError::Malformed`]
    /// if an address needs more than 24 bits, and [`WireError::NoRoom`] if `buffer` is too short.
    pub fn write(buffer: &'a mut [u8], header: Header, payload: &[u8]) -> Result<Self, WireError> {
        let len = Self::checked_len(header, payload)?;
        let bytes = buffer.get_mut(..len).ok_or(WireError::NoRoom)?;
        Self::fill_in(bytes, header, payload);
        Ok(Self(bytes))
    }

    /// The length of this frame, if there can be one.
    pub(crate) fn checked_len(header: Header, payload: &[u8]) -> Result<usize, WireError> {
        if payload.len() > Self::MAX_PAYLOAD {
            return Err(WireError::Length);
        }
        if header.source.0.max(header.destination.0) > ADDRESS {
            return Err(WireError::Malformed);
        }
        Ok(Self::len_for(payload.len()))
    }

    /// Makes a frame of `bytes`, which are as many as [`Frame::checked_len`] gave.
    pub(crate) fn fill_in(bytes: &mut [u8], header: Header, payload: &[u8]) {
        let len = bytes.len();
        let fill = len - Self::MIN_LEN - payload.len();

        let head = [
            u32::from_be_bytes(if header.is_first { SOF_C1 } else { SOF_N1 }),
            R_CTL | header.destination.0,
            header.source.0,
            TYPE | F_CTL | fill as u32,
            0,
            exchange_ids((header.offset >> 32) as u32),
            header.offset as u32,
        ];
        let (front, tail) = bytes.split_at_mut(len - TAIL_LEN);
        front[..HEAD_LEN].copy_from_slice(head.map(u32::to_be_bytes).as_flattened());
        front[HEAD_LEN..][..payload.len()].copy_from_slice(payload);
        front[HEAD_LEN + payload.len()..].fill(0);
        tail.copy_from_slice([crc32(&[&front[4..]]).to_le_bytes(), EOF_N].as_flattened());
    }

    /// Who it is from and for, and where its payload belongs.
    pub fn header(&self) -> Header {
        let high = high_offset(self.word(word::OX_ID_RX_ID));
        Header {
            source: HostId(self.word(word::CS_CTL_S_ID) & ADDRESS),
            destination: HostId(self.word(word::R_CTL_D_ID) & ADDRESS),
            offset: u64::from(high) << 32 | u64::from(self.word(word::PARAMETER)),
            is_first: matches!(self.word(0).to_be_bytes(), SOF_C1 | CAPTURED_FIRST),
        }
    }

    /// The payload, without its padding.
    pub fn payload(&self) -> &'a [u8] {
        &self.0[HEAD_LEN..self.0.len() - TAIL_LEN - self.fill()]
    }

    /// The whole frame, delimiters included.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Gives a frame the start delimiter that it has in a capture.
    ///
    /// Wireshark knows no Class 1 delimiter that starts a sequence, so it takes every frame of the
    /// wire for the stray end of one. The CRC does not cover the delimiter.
    #[doc(hidden)]
    pub fn relabel_for_capture(frame: &mut [u8]) {
        match frame.first_chunk_mut() {
            Some(sof @ &mut SOF_C1) => *sof = CAPTURED_FIRST,
            Some(sof @ &mut SOF_N1) => *sof = CAPTURED_LATER,
            _ => {}
        }
    }

    fn word(&self, number: usize) -> u32 {
        u32::from_be_bytes(self.0.as_chunks().0[number])
    }

    fn fill(&self) -> usize {
        (self.word(word::TYPE_F_CTL) & FILL_BYTES) as usize
    }
}

/// Each 4 GiB of a stream is one exchange: OX_ID counts them. RX_ID holds the complement of the top
/// 16 bits, so that it reads "unassigned" for the first 256 TiB.
const fn exchange_ids(high_offset: u32) -> u32 {
    high_offset.rotate_left(16) ^ 0xFFFF
}

const fn high_offset(exchange_ids: u32) -> u32 {
    (exchange_ids ^ 0xFFFF).rotate_right(16)
}
