//! Writes one machine's part of a trace.

use std::io::{self, Read, Write};

use super::chunk::{self, Head};
use super::header::{Ending, Header};
use crate::Event;

/// Writes chunks to `W`. Every method fails if that does.
pub struct Writer<W> {
    out: W,
    checksum: u32,
    written: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a part.
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        out.write_all(chunk::SIGNATURE)?;
        out.write_all(&chunk::VERSION.to_le_bytes())?;
        let mut writer = Self {
            out,
            checksum: 0,
            written: Head::LEN as u64,
        };
        writer.chunk(chunk::HEADER, 0, &serde_json::to_vec(header)?)?;
        writer.flush()?;
        Ok(writer)
    }

    /// Adds to what `rank` did.
    pub fn events(&mut self, rank: u16, events: &[Event]) -> io::Result<()> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; Event::MAX_LEN]);
        for event in events {
            let encoded = postcard::to_slice(event, &mut buffer).expect("no event is longer");
            bytes.extend_from_slice(encoded);
        }
        self.chunk(chunk::EVENTS, rank, &bytes)
    }

    /// Ends the part.
    pub fn finish(mut self, ending: &Ending) -> io::Result<W> {
        self.chunk(chunk::ENDING, 0, &serde_json::to_vec(ending)?)?;
        self.flush()?;
        Ok(self.out)
    }

    pub(super) fn chunk(&mut self, kind: u16, rank: u16, payload: &[u8]) -> io::Result<()> {
        self.checksum = chunk::extend_checksum(self.checksum, payload);
        let head = Head {
            kind,
            rank,
            length: payload.len().try_into().map_err(io::Error::other)?,
            checksum: self.checksum,
        };
        self.written += (Head::LEN + payload.len()) as u64;
        self.out.write_all(&head.encode())?;
        self.out.write_all(payload)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }
}

/// Copies a part, but for a chunk that it ends in the middle of, so that another part may follow.
///
/// # Errors
///
/// If `part` cannot be read, or `out` cannot be written.
pub fn copy_whole_chunks(mut part: impl Read, out: &mut impl Write) -> io::Result<()> {
    let mut bytes = Vec::new();
    loop {
        bytes.clear();
        (part.by_ref().take(Head::LEN as u64)).read_to_end(&mut bytes)?;
        // The signature has no payload. Damage is copied, for a reader to report.
        let head = bytes[..].try_into().ok().and_then(Head::decode);
        let length = head.map_or(0, |head| head.length);
        part.by_ref().take(length.into()).read_to_end(&mut bytes)?;
        if bytes.len() < Head::LEN + length as usize {
            return Ok(());
        }
        out.write_all(&bytes)?;
    }
}
