//! Writes Fibre Channel frames to a pcap file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use pioneer_protocol::Instant;

use super::Error;

const MICROSECOND_MAGIC: u32 = 0xA1B2_C3D4;
const VERSION: [u16; 2] = [2, 4];
const SNAP_LENGTH: u32 = 65_535;
/// FC-2 frames with their SOF and EOF delimiters.
const LINK_TYPE: u32 = 225;

pub(super) struct Capture {
    path: PathBuf,
    file: BufWriter<File>,
    /// The time of day at which the fabric's clock read zero.
    origin: Duration,
    /// A full disk ends the capture but not the job, so the error waits for `flush`.
    failure: Option<io::Error>,
}

impl Capture {
    pub(super) fn create(path: &Path) -> Result<Self, Error> {
        let file = File::create(path).map_err(|cause| cannot_write(path, &cause))?;
        let mut capture = Self {
            path: path.to_owned(),
            file: BufWriter::with_capacity(1 << 16, file),
            origin: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            failure: None,
        };
        capture.write(&MICROSECOND_MAGIC.to_le_bytes());
        capture.write(VERSION.map(u16::to_le_bytes).as_flattened());
        capture.write(
            [0, 0, SNAP_LENGTH, LINK_TYPE]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        capture.flush()?;
        Ok(capture)
    }

    pub(super) fn record(&mut self, now: Instant, frame: &[u8]) {
        let time = self.origin + (now - Instant::ZERO);
        let length = frame.len() as u32;
        let header = [time.as_secs() as u32, time.subsec_micros(), length, length];
        self.write(header.map(u32::to_le_bytes).as_flattened());
        self.write(frame);
    }

    pub(super) fn flush(&mut self) -> Result<(), Error> {
        if self.failure.is_none() {
            self.failure = self.file.flush().err();
        }
        match &self.failure {
            Some(cause) => Err(cannot_write(&self.path, cause)),
            None => Ok(()),
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.failure.is_none() {
            self.failure = self.file.write_all(bytes).err();
        }
    }
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::new(format!(
        "cannot write the capture {}: {cause}",
        path.display()
    ))
}
