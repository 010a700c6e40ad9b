//! One port of a board, as this machine sees it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

/// The bytes to and from one port of a board.
///
/// Reads and writes never block: they fail with [`io::ErrorKind::WouldBlock`]. The descriptor is
/// the one to poll for reading.
#[derive(Debug)]
pub struct BoardPort {
    pub(super) from_board: File,
    pub(super) to_board: File,
}

impl Drop for BoardPort {
    /// Unlocks explicitly, because a child between fork and exec holds a copy of the descriptor,
    /// and closing ours would leave the port locked until that copy closes too.
    fn drop(&mut self) {
        let _ = self.to_board.unlock();
    }
}

impl Read for BoardPort {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.from_board.read(buffer)
    }
}

impl Write for BoardPort {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.to_board.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for BoardPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.from_board.as_fd()
    }
}
