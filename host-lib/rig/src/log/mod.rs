//! A board's log: `defmt` frames in an RTT ring in its memory.
//!
//! The firmware overwrites the oldest frames and never waits for a reader. So reading needs no
//! write to the board, takes nothing away, and is the same through a probe and through an emulator.

mod ring;
mod source;

use std::io;

use defmt_decoder::{DecodeError, Table};

use super::{BoardError, Image};
use ring::Cursor;
pub use source::describe_crash;

const RTT_SYMBOL: &str = "_SEGGER_RTT";

/// The memory of a running board.
pub trait Memory {
    /// Fills `bytes` from `address` on.
    ///
    /// # Errors
    ///
    /// If the board cannot be reached, or has no memory there.
    fn read(&mut self, address: u32, bytes: &mut [u8]) -> io::Result<()>;
}

/// Follows a board's log, across restarts too.
pub struct LogReader {
    table: Table,
    cursor: Cursor,
}

impl LogReader {
    /// A reader for a board that runs this image.
    ///
    /// # Errors
    ///
    /// If the image has no `defmt` table or no RTT ring, as when it was stripped.
    pub fn new(image: &Image) -> Result<Self, BoardError> {
        let fail = |cause: &dyn std::fmt::Display| BoardError::new("the firmware image", cause);
        let table = Table::parse(image.elf()).map_err(|error| fail(&error))?;
        let (table, control_block) = (table.zip(image.address_of(RTT_SYMBOL)))
            .ok_or_else(|| fail(&"it has no log; was it stripped?"))?;
        Ok(Self {
            table,
            cursor: Cursor::new(control_block),
        })
    }

    /// The lines since the last call, or all that the board still holds. There are none until
    /// the firmware has started.
    ///
    /// # Errors
    ///
    /// If `memory` cannot be read.
    pub fn read(&mut self, memory: &mut impl Memory) -> Result<Vec<String>, BoardError> {
        let frames = self.cursor.advance(memory);
        let frames =
            frames.map_err(|error| BoardError::new("cannot read the board's log", error))?;
        Ok(self.decode(&frames))
    }

    /// The lines in whole frames that were read some other way.
    pub fn decode(&self, frames: &[u8]) -> Vec<String> {
        let mut decoder = self.table.new_stream_decoder();
        decoder.received(frames);
        let mut lines = Vec::new();
        loop {
            match decoder.decode() {
                Ok(frame) => lines.push(frame.display(false).to_string()),
                Err(DecodeError::Malformed) => {
                    lines.push("(an unreadable line: does the board run this image?)".to_owned());
                }
                Err(DecodeError::UnexpectedEof) => return lines,
            }
        }
    }
}
