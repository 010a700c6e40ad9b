//! Following the RTT ring of a board that keeps writing to it.

use std::io;

use super::Memory;

const RTT_MARK: &[u8] = b"SEGGER RTT\0";
/// The control block, as far as the first channel's address, size and write position.
const RTT_HEADER: usize = 40;
const LARGEST_RING: usize = 64 * 1024;
/// How many of the last bytes read must be unchanged for a read to go on from them.
const OVERLAP: usize = 16;
const ATTEMPTS: usize = 20;

/// A copy of the ring. The board runs on while it is made.
struct Snapshot {
    ring: Vec<u8>,
    written: usize,
}

impl Snapshot {
    /// A snapshot and its [history](Self::history), which a second snapshot has confirmed.
    fn trusted(
        memory: &mut impl Memory,
        control_block: u32,
    ) -> io::Result<Option<(Self, Vec<u8>)>> {
        let mut earlier = Self::take(memory, control_block)?;
        for _ in 0..ATTEMPTS {
            let later = Self::take(memory, control_block)?;
            let Some((snapshot, next)) = earlier.zip(later.as_ref()) else {
                break;
            };
            if let Some(history) = snapshot.history(next) {
                return Ok(Some((snapshot, history)));
            }
            earlier = later;
        }
        Ok(None)
    }

    /// Copies the ring. Returns `None` until the firmware has set it up.
    fn take(memory: &mut impl Memory, control_block: u32) -> io::Result<Option<Self>> {
        let mut header = [0; RTT_HEADER];
        memory.read(control_block, &mut header)?;
        let (words, _) = header.as_chunks();
        let [address, size, written] = [7, 8, 9].map(|index| u32::from_le_bytes(words[index]));
        let (size, written) = (size as usize, written as usize);
        if !header.starts_with(RTT_MARK) || size > LARGEST_RING || written >= size {
            return Ok(None);
        }
        let mut ring = vec![0; size];
        memory.read(address, &mut ring)?;
        Ok(Some(Self { ring, written }))
    }

    /// How many bytes were written after `position`, unless they went all the way round.
    fn since(&self, position: usize) -> usize {
        let size = self.ring.len();
        (self.written + size - position % size) % size
    }

    /// The bytes before the write position, oldest first, as far back as they can be trusted.
    ///
    /// While the ring was copied, the board may have overwritten its oldest bytes. A `later`
    /// snapshot shows how many, and those are left out. Returns `None` if the rest differs between
    /// the two, as after a restart, or is too short.
    fn history(&self, later: &Self) -> Option<Vec<u8>> {
        // The firmware stores each byte before it counts it.
        let overwritten = later.since(self.written) + 1;
        let untouched = |ring: &[u8]| {
            let (newest, oldest) = ring.split_at_checked(self.written)?;
            Some([oldest, newest].concat().get(overwritten..)?.to_vec())
        };
        let history = untouched(&self.ring)?;
        (history.len() >= OVERLAP && history == untouched(&later.ring)?).then_some(history)
    }
}

/// A place in the ring, just after a frame, and the bytes that lay before it.
pub(super) struct Cursor {
    control_block: u32,
    position: usize,
    behind: Vec<u8>,
}

impl Cursor {
    pub(super) fn new(control_block: u32) -> Self {
        Self {
            control_block,
            position: 0,
            behind: Vec::new(),
        }
    }

    /// The whole frames that have not been given yet. A zero ends each frame.
    pub(super) fn advance(&mut self, memory: &mut impl Memory) -> io::Result<Vec<u8>> {
        let Some((snapshot, history)) = Snapshot::trusted(memory, self.control_block)? else {
            return Ok(Vec::new());
        };
        let resume = history.len().saturating_sub(snapshot.since(self.position));
        let start = if !self.behind.is_empty() && history[..resume].ends_with(&self.behind) {
            resume
        } else {
            // The board has restarted or lapped the reader, and the oldest frame may be partial.
            let first_zero = history.iter().position(|&byte| byte == 0);
            first_zero.unwrap_or(history.len())
        };
        let last_zero = history.iter().rposition(|&byte| byte == 0);
        let end = last_zero.map_or(start, |last| start.max(last + 1));
        self.position = snapshot.since(history.len() - end);
        self.behind = history[end.saturating_sub(OVERLAP)..end].to_vec();
        Ok(history[start..end].to_vec())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::io;

    use super::{Cursor, Memory, RTT_MARK};

    const CONTROL_BLOCK: u32 = 0x100;
    const RING: u32 = 0x200;
    const SIZE: usize = 64;

    /// In its texts, a full stop stands for the zero after a frame, and `!` for a restart.
    struct Board {
        ring: [u8; SIZE],
        written: usize,
        /// What it writes before each of the next reads of its memory.
        meanwhile: VecDeque<String>,
        /// Whether its last byte is stored but not counted yet.
        in_mid_write: bool,
    }

    impl Board {
        fn new() -> Self {
            Self {
                ring: [0; SIZE],
                written: 0,
                meanwhile: VecDeque::new(),
                in_mid_write: false,
            }
        }

        fn write(&mut self, text: &str) -> &mut Self {
            for byte in text.replace('.', "\0").bytes() {
                if byte == b'!' {
                    (self.ring, self.written) = ([0; SIZE], 0);
                } else {
                    self.ring[self.written] = byte;
                    self.written = (self.written + 1) % SIZE;
                }
            }
            self
        }

        fn frames(&mut self, cursor: &mut Cursor) -> String {
            let bytes = String::from_utf8(cursor.advance(self).unwrap()).unwrap();
            let frames = bytes.split('\0').filter(|frame| !frame.is_empty());
            frames.map(|frame| format!("{frame}.")).collect()
        }
    }

    impl Memory for Board {
        fn read(&mut self, address: u32, bytes: &mut [u8]) -> io::Result<()> {
            let text = self.meanwhile.pop_front().unwrap_or_default();
            self.write(&text);
            if address == RING {
                bytes.copy_from_slice(&self.ring);
            } else {
                let counted = (self.written + SIZE - usize::from(self.in_mid_write)) % SIZE;
                let words = [RING, SIZE as u32, counted as u32].map(u32::to_le_bytes);
                bytes[..RTT_MARK.len()].copy_from_slice(RTT_MARK);
                bytes[28..].copy_from_slice(words.as_flattened());
            }
            Ok(())
        }
    }

    fn cursor() -> Cursor {
        Cursor::new(CONTROL_BLOCK)
    }

    #[test]
    fn each_frame_is_read_once_and_whole() {
        let (mut board, cursor) = (Board::new(), &mut cursor());
        assert_eq!(board.write("one.tw").frames(cursor), "one.");
        assert_eq!(board.frames(cursor), "");
        assert_eq!(board.write("o.three.").frames(cursor), "two.three.");
        for frame in [
            "four.five.",
            "this one is a longer frame.",
            "wraps around.",
            "six.",
        ] {
            assert_eq!(board.write(frame).frames(cursor), frame);
        }
    }

    #[test]
    fn lapped_reader_skips_the_partial_frame() {
        let (mut board, cursor) = (Board::new(), &mut cursor());
        board.write("one.").frames(cursor);
        board.write(&"overwritten ".repeat(6));
        assert_eq!(
            board.write(".second.third.").frames(cursor),
            "second.third."
        );
    }

    #[test]
    fn restarted_board_is_read_from_its_first_frame() {
        let (mut board, cursor) = (Board::new(), &mut cursor());
        board.write("boot.link up.").frames(cursor);
        assert_eq!(board.write("!boot.").frames(cursor), "boot.");
    }

    /// Checks a new reader's first two reads, for each way to spread `text` over the first.
    fn read_while_writing(before: &str, text: &str, check: impl Fn(String, String)) {
        for a in 0..=text.len() {
            for b in a..=text.len() {
                for c in b..=text.len() {
                    let (mut board, cursor) = (Board::new(), &mut cursor());
                    let pieces = [&text[..a], &text[a..b], &text[b..c], &text[c..]];
                    board.write(before).meanwhile = pieces.map(str::to_owned).into();
                    check(board.frames(cursor), board.frames(cursor));
                }
            }
        }
    }

    #[test]
    fn frames_written_during_a_read_come_whole_and_in_order() {
        read_while_writing("", ".boot.up.", |first, second| {
            assert_eq!(first + &second, "boot.up.");
        });
        read_while_writing(&"old.".repeat(SIZE / 4), "newer.up.", |first, second| {
            assert!(first.starts_with(&"old.".repeat(8)), "{first}");
            assert_eq!((first + &second).trim_start_matches("old."), "newer.up.");
        });
    }

    #[test]
    fn restart_during_a_read_gives_no_partial_frame() {
        for before in [".hello.", ".hello.up.down.up."] {
            read_while_writing(before, "!.again.up.", |first, second| {
                assert_eq!(
                    (first + &second).trim_start_matches(&before[1..]),
                    "again.up."
                );
            });
        }
    }

    #[test]
    fn zero_that_is_not_counted_yet_starts_no_frame() {
        let mut board = Board::new();
        board.write(&"old.".repeat(SIZE / 4)).write("a.");
        board.in_mid_write = true;
        assert_eq!(board.frames(&mut cursor()), "old.".repeat(SIZE / 4 - 1));
    }
}
