//! Writing to a pipe or a terminal, whose reader may be absent or stalled.
//!
//! A write waits for its reader, so that nothing is lost, but not once a signal has asked this
//! process to end.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::run::signals;

/// How long a stalled reader still gets once this process is to end.
const LAST_WAIT: Duration = Duration::from_secs(1);
/// How long a wait lasts before the user hears of it.
const SILENT_WAIT: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_millis(50);
const NO_READER: &str = "nothing reads it";

/// Whether `path` is a pipe or a device, where writing may wait.
pub(crate) fn is_stream(path: &Path) -> bool {
    (path.metadata()).is_ok_and(|file| !file.is_file() && !file.is_dir())
}

pub(crate) fn is_pipe(path: &Path) -> bool {
    (path.metadata()).is_ok_and(|file| file.file_type().is_fifo())
}

/// A pipe or a device that the user has named.
pub(crate) struct Outlet {
    file: File,
    wait: Wait,
}

impl Outlet {
    /// Waits until `path` has a reader.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let (mut wait, start) = (Wait(Some(path.to_owned())), Instant::now());
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = loop {
            match rustix::fs::open(path, flags, Mode::empty()) {
                Err(Errno::NXIO) if is_pipe(path) && signals::ending().is_some() => {
                    return Err(io::Error::other(NO_READER));
                }
                Err(Errno::NXIO) if is_pipe(path) => wait.go_on(start, NO_READER)?,
                opened => break opened?.into(),
            }
            thread::sleep(POLL_PERIOD);
        };
        Ok(Self { file, wait })
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let start = Instant::now();
        loop {
            match self.file.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.wait.go_on(start, "its reader has stalled")?;
                    has_room(&self.file, POLL_PERIOD);
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Holds the file's name until the user has been told of a wait for it.
struct Wait(Option<PathBuf>);

impl Wait {
    /// Fails with `cause` if the wait that began at `start` must end.
    fn go_on(&mut self, start: Instant, cause: &'static str) -> io::Result<()> {
        if signals::ending().is_some() && start.elapsed() > LAST_WAIT {
            return Err(io::Error::other(cause));
        }
        if let Some(path) = self.0.take_if(|_| start.elapsed() > SILENT_WAIT) {
            note!("waiting to write {}: {cause}", path.display());
        }
        Ok(())
    }
}

/// An error counts as room, since the write then reports it.
fn has_room(file: impl AsFd, within: Duration) -> bool {
    let timeout = Timespec::try_from(within).ok();
    let polled = poll(&mut [PollFd::new(&file, PollFlags::OUT)], timeout.as_ref());
    !matches!(polled, Ok(0) | Err(Errno::INTR))
}

/// Standard error. Other processes share it, so it cannot be made non-blocking.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        static HAS_STALLED: AtomicBool = AtomicBool::new(false);
        let (start, mut timeout) = (Instant::now(), Duration::ZERO);
        while !has_room(io::stderr(), timeout) {
            timeout = POLL_PERIOD;
            // Only the first line waits, however many follow.
            if HAS_STALLED.load(Ordering::Relaxed) || Wait(None).go_on(start, "").is_err() {
                HAS_STALLED.store(true, Ordering::Relaxed);
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        // The supervisor is outside the terminal's process group, so under `stty tostop` a write
        // would stop it for good.
        let mask = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let written = io::stderr().write(bytes);
        mask.thread_set_mask()?;
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
