//! What host and guest say to each other, over two virtio serial ports.
//!
//! Standard input has a port of its own, so that a job which does not read it holds up no signal.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

pub(super) const CONTROL_PORT: &str = "control";
pub(super) const INPUT_PORT: &str = "input";
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Stream {
    Output,
    Error,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromGuest {
    /// The job has been started, and can be sent signals.
    Started,
    Wrote(Stream, Vec<u8>),
    /// The job's status. All of its output has been sent, and its files are written.
    Exited(u8),
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToGuest {
    Signal(i32),
    /// Nobody reads this stream any more.
    Closed(Stream),
}

pub(super) fn send(mut port: impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_extend(message, Vec::new()).map_err(io::Error::other)?;
    port.write_all(&[&(bytes.len() as u16).to_le_bytes(), &bytes[..]].concat())
}

/// The messages that come until the port closes.
pub(super) fn receive<T: for<'a> Deserialize<'a>>(port: impl Read) -> impl Iterator<Item = T> {
    let mut port = io::BufReader::new(port);
    std::iter::from_fn(move || {
        let mut length = [0; 2];
        port.read_exact(&mut length).ok()?;
        let mut bytes = vec![0; u16::from_le_bytes(length).into()];
        port.read_exact(&mut bytes).ok()?;
        postcard::from_bytes(&bytes).ok()
    })
}

/// What `source` gives until it ends or fails, in pieces that fit a message.
pub(super) fn chunks(mut source: impl Read) -> impl Iterator<Item = Vec<u8>> {
    let mut buffer = vec![0; CHUNK_BYTES];
    std::iter::from_fn(move || {
        let length = source.read(&mut buffer).ok().filter(|&length| length > 0)?;
        Some(buffer[..length].to_vec())
    })
}
