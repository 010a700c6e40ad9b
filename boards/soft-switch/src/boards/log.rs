//! A board's log: `defmt` frames in an RTT ring in its memory.
//!
//! The firmware overwrites the oldest frames and never waits for a reader. So reading needs no
//! write to the board, takes nothing away, and is the same through a probe and through QEMU.

use std::io;

use defmt_decoder::{DecodeError, Table};

use super::{BoardError, Image};

const RTT_SYMBOL: &str = "_SEGGER_RTT";
const RTT_MARK: &[u8] = b"SEGGER RTT\0";
/// The control block, as far as the first channel's address, size and write position.
const RTT_HEADER: usize = 40;
const LARGEST_RING: usize = 64 * 1024;
/// How many of the last bytes read must be unchanged for a read to go on from them.
const OVERLAP: usize = 16;

/// The memory of a running board.
pub trait Memory {
    /// Fills `bytes` from `address` on.
    fn read(&mut self, address: u32, bytes: &mut [u8]) -> io::Result<()>;
}

/// Follows a board's log, across restarts too.
pub struct LogReader {
    table: Table,
    control_block: u32,
    cursor: Cursor,
}

impl LogReader {
    /// A reader for a board that runs this image.
    pub fn new(image: &Image) -> Result<Self, BoardError> {
        let fail = |cause: &dyn std::fmt::Display| BoardError::new("the firmware image", cause);
        let table = Table::parse(image.elf()).map_err(|error| fail(&error))?;
        let (table, control_block) = (table.zip(image.address_of(RTT_SYMBOL)))
            .ok_or_else(|| fail(&"it has no log; was it stripped?"))?;
        Ok(Self {
            table,
            control_block,
            cursor: Cursor::default(),
        })
    }

    /// The lines since the last call, or all that the board still holds. There are none until
    /// the firmware has started.
    pub fn read(&mut self, memory: &mut impl Memory) -> Result<Vec<String>, BoardError> {
        let ring = self.ring(memory);
        let ring = ring.map_err(|error| BoardError::new("cannot read the board's log", error))?;
        let Some((ring, written)) = ring else {
            return Ok(Vec::new());
        };
        let mut decoder = self.table.new_stream_decoder();
        decoder.received(&self.cursor.advance(&ring, written));
        let mut lines = Vec::new();
        loop {
            match decoder.decode() {
                Ok(frame) => lines.push(frame.display(false).to_string()),
                Err(DecodeError::Malformed) => {
                    lines.push("(an unreadable line: does the board run this image?)".to_owned());
                }
                Err(DecodeError::UnexpectedEof) => return Ok(lines),
            }
        }
    }

    fn ring(&self, memory: &mut impl Memory) -> io::Result<Option<(Vec<u8>, usize)>> {
        let mut header = [0; RTT_HEADER];
        memory.read(self.control_block, &mut header)?;
        let (words, _) = header.as_chunks();
        let [address, size, written] = [7, 8, 9].map(|index| u32::from_le_bytes(words[index]));
        let (size, written) = (size as usize, written as usize);
        if !header.starts_with(RTT_MARK) || size > LARGEST_RING || written >= size {
            return Ok(None);
        }
        let mut ring = vec![0; size];
        memory.read(address, &mut ring)?;
        Ok(Some((ring, written)))
    }
}

/// A place in the ring, just after a frame, and the bytes that lay before it.
#[derive(Default)]
struct Cursor {
    position: usize,
    behind: Vec<u8>,
}

impl Cursor {
    /// The whole frames up to `written` that have not been given yet. A zero ends each frame.
    fn advance(&mut self, ring: &[u8], written: usize) -> Vec<u8> {
        let oldest_first = [&ring[written..], &ring[..written]].concat();
        let unread = (written + ring.len() - self.position % ring.len()) % ring.len();
        let resume = ring.len() - unread;
        let start = if !self.behind.is_empty() && oldest_first[..resume].ends_with(&self.behind) {
            resume
        } else {
            // The board has restarted or lapped the reader, and the oldest frame may be partial.
            let first_zero = oldest_first.iter().position(|&byte| byte == 0);
            first_zero.unwrap_or(ring.len())
        };
        let last_zero = oldest_first.iter().rposition(|&byte| byte == 0);
        let end = last_zero.map_or(start, |last| start.max(last + 1));
        self.position = (written + end) % ring.len();
        self.behind = oldest_first[end.saturating_sub(OVERLAP)..end].to_vec();
        oldest_first[start..end].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::Cursor;

    #[derive(Default)]
    struct Log {
        ring: [u8; 32],
        written: usize,
    }

    impl Log {
        /// A full stop stands for the zero after a frame.
        fn write(&mut self, text: &str) -> &Self {
            for byte in text.replace('.', "\0").bytes() {
                self.ring[self.written] = byte;
                self.written = (self.written + 1) % self.ring.len();
            }
            self
        }

        fn read(&self, cursor: &mut Cursor) -> String {
            let bytes = String::from_utf8(cursor.advance(&self.ring, self.written)).unwrap();
            bytes.trim_start_matches('\0').replace('\0', ".")
        }
    }

    #[test]
    fn each_frame_is_read_once_and_whole() {
        let (mut log, cursor) = (Log::default(), &mut Cursor::default());
        assert_eq!(log.write("one.tw").read(cursor), "one.");
        assert_eq!(log.read(cursor), "");
        assert_eq!(log.write("o.three.").read(cursor), "two.three.");
        assert_eq!(log.write("four.five.").read(cursor), "four.five.");
        assert_eq!(log.write("wraps around.").read(cursor), "wraps around.");
    }

    #[test]
    fn lapped_reader_skips_the_partial_frame() {
        let (mut log, cursor) = (Log::default(), &mut Cursor::default());
        log.write("one.").read(cursor);
        log.write("this frame is overwritten.second.third.");
        assert_eq!(log.read(cursor), "second.third.");
    }

    #[test]
    fn restarted_board_is_read_from_its_first_frame() {
        let cursor = &mut Cursor::default();
        Log::default().write("boot.link up.").read(cursor);
        assert_eq!(Log::default().write("boot.").read(cursor), "boot.");
    }
}
