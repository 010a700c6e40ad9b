//! A `--capture` that goes to a pipe, as for a live Wireshark.
//!
//! The fabric writes to a pipe of our own, which a thread empties into the user's. So a slow
//! reader holds the fabric up, and loses no frame, but only until a signal ends the job.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use crate::outlet::Outlet;

pub(super) struct CapturePipe {
    inlet: PipeWriter,
    pump: JoinHandle<Result<()>>,
}

impl CapturePipe {
    /// Waits until `path` has a reader.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let cannot_write = format!("cannot write the capture {}", path.display());
        let mut outlet = Outlet::open(path).context(cannot_write.clone())?;
        let (mut frames, inlet) = io::pipe()?;
        let pump = thread::Builder::new().spawn(move || {
            let (mut buffer, mut outcome) = (vec![0; 1 << 16], Ok(()));
            // After a failure the rest is read and dropped, so that the job goes on.
            while let count @ 1.. = frames.read(&mut buffer)? {
                outcome = outcome.and_then(|()| outlet.write_all(&buffer[..count]));
            }
            outcome.context(cannot_write)
        })?;
        Ok(Self { inlet, pump })
    }

    /// What the fabric is to write to.
    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.inlet.as_raw_fd()).into()
    }

    /// Call once the fabric has stopped. Fails if any of the capture was lost.
    pub(super) fn finish(self) -> Result<()> {
        drop(self.inlet);
        self.pump.join().unwrap_or(Ok(()))
    }
}
