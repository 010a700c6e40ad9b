//! Writes Fibre Channel frames to a pcap file.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriteError, PcapWriter};
use pcap_file::{DataLink, Endianness};
use pioneer_fabric::managed::Error;
use pioneer_protocol::{Frame, Instant};

pub(super) struct Capture {
    path: PathBuf,
    /// A full disk ends the capture but not the job, so the error waits here for `flush`.
    writer: io::Result<PcapWriter<BufWriter<File>>>,
    /// The time of day at which the fabric's clock read zero.
    origin: Duration,
}

impl Capture {
    pub(super) fn create(path: &Path) -> Result<Self, Error> {
        let header = PcapHeader {
            datalink: DataLink::FC_2_WITH_FRAME_DELIMS,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        let file = File::create(path).map(|file| BufWriter::with_capacity(1 << 16, file));
        let mut capture = Self {
            path: path.to_owned(),
            writer: file.and_then(|file| PcapWriter::with_header(file, header).map_err(cause)),
            origin: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        capture.flush()?;
        Ok(capture)
    }

    pub(super) fn record(&mut self, now: Instant, frame: &[u8]) {
        let time = self.origin + (now - Instant::ZERO);
        let mut frame = frame.to_vec();
        Frame::relabel_for_capture(&mut frame);
        let packet = PcapPacket::new(time, frame.len() as u32, &frame[..]);
        if let Ok(writer) = &mut self.writer
            && let Ok(packet) = packet
            && let Err(error) = writer.write_packet(&packet)
        {
            self.writer = Err(cause(error));
        }
    }

    pub(super) fn flush(&mut self) -> Result<(), Error> {
        if let Ok(writer) = &mut self.writer
            && let Err(error) = writer.flush()
        {
            self.writer = Err(cause(error));
        }
        let path = self.path.display();
        (self.writer.as_ref().map(drop))
            .map_err(|cause| Error::new(format!("cannot write the capture {path}: {cause}")))
    }
}

fn cause(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(cause) | PcapWriteError::FieldWriteFailed(_, cause) => cause,
        other => io::Error::other(other),
    }
}
