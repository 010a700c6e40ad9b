//! Working a board in Renode, through the socket that `renode/Control.cs` serves.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

pub(crate) const SOCKET: &str = "control";
const TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to a board in Renode. Each call fails if Renode has died, or is silent for a minute.
#[derive(Debug)]
pub struct Control(BufReader<UnixStream>);

impl Control {
    /// The virtual time of one [`step`](Self::step).
    pub const STEP: Duration = Duration::from_micros(100);

    pub(crate) fn connect(folder: &Path) -> io::Result<Self> {
        let stream = super::connect(folder, SOCKET)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Its probe, as `pioneer flash --probe` takes it.
    pub fn probe(&mut self) -> io::Result<Option<String>> {
        let port = self.number("probe")?;
        // The ids of a Black Magic Probe, the one kind that probe-rs reaches over TCP.
        Ok((port != 0).then(|| format!("1d50:6018:127.0.0.1:{port}")))
    }

    /// Fills `bytes` from `address` on, and does not disturb the core.
    pub fn read(&mut self, address: u32, bytes: &mut [u8]) -> io::Result<()> {
        let digits = self.ask(&format!("read {address} {}", bytes.len()))?;
        hex::decode_to_slice(digits, bytes).map_err(io::Error::other)
    }

    /// Stores a word, as a probe would.
    pub fn write(&mut self, address: u32, word: u32) -> io::Result<()> {
        self.ask(&format!("write {address} {word}")).map(drop)
    }

    /// Whether the board has power.
    pub fn is_powered(&mut self) -> io::Result<bool> {
        Ok(self.number("powered")? != 0)
    }

    /// Has the power fail in the middle of an erase or write of the flash: the next is 1.
    pub fn cut_power_at(&mut self, flash_step: u32) -> io::Result<()> {
        self.ask(&format!("cut_power_at {flash_step}")).map(drop)
    }

    /// Keeps the crystal from ever starting again.
    pub fn break_crystal(&mut self) -> io::Result<()> {
        self.ask("break_crystal").map(drop)
    }

    /// How many instructions the core has run.
    pub fn instructions(&mut self) -> io::Result<u64> {
        self.number("instructions")
    }

    /// How many bytes its UARTs have lost, because the one before was still unread.
    pub fn overruns(&mut self) -> io::Result<u64> {
        self.number("overruns")
    }

    /// Lets a board that runs in steps take in what waits at its ports, and run for
    /// [`STEP`](Self::STEP). What it sent meanwhile can then be read.
    pub fn step(&mut self) -> io::Result<()> {
        self.ask("step").map(drop)
    }

    fn number(&mut self, request: &str) -> io::Result<u64> {
        self.ask(request)?.parse().map_err(io::Error::other)
    }

    pub(super) fn ask(&mut self, request: &str) -> io::Result<String> {
        (self.0.get_mut()).write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        match line.split_once(' ') {
            Some(("ok", value)) => Ok(value.trim_end().to_owned()),
            Some((_, cause)) => Err(io::Error::other(cause.trim_end())),
            None => Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}
