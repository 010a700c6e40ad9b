//! Switches that run outside this process: the STM32F405 image in QEMU, and real boards on serial
//! ports. Either way a port of the switch is a stream of bytes.

#![forbid(unsafe_code)]

mod emulator;
mod error;
mod image;
mod live;
#[cfg(feature = "logs")]
mod log;
#[cfg(feature = "logs")]
mod monitor;
mod port;
mod rig_file;
mod serial;

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io};

pub use pioneer_fabric::managed::{BOARD_LANES as LANES, BOARD_PORTS as PORTS};
use pioneer_protocol::PortId;

use emulator::Emulator;
pub use error::BoardError;
pub use image::{Image, Segment};
pub use live::{LiveNetwork, RigMapper, write_some};
#[cfg(feature = "logs")]
pub use log::{LogReader, Memory};
#[cfg(feature = "logs")]
pub use monitor::Monitor;
pub use port::BoardPort;
use rig_file::RigFile;
use serial::SerialBoard;

/// Where boards come from.
#[derive(Debug)]
pub struct BoardSource(Source);

#[derive(Debug)]
enum Source {
    Qemu { image: Image, lanes: u8 },
    Rig(RigFile),
}

impl BoardSource {
    /// Emulated boards, which run the image that [`Image::find`] gives.
    ///
    /// # Errors
    ///
    /// If the image is missing or unusable, as for [`Image::find`] and [`Image::open`].
    pub fn qemu() -> Result<Self, BoardError> {
        let image = Image::open(&Image::find()?)?;
        Ok(Self(Source::Qemu {
            image,
            lanes: LANES,
        }))
    }

    /// Has emulated boards offer fewer lanes. Real ones offer what they were flashed with.
    #[must_use]
    pub fn with_lanes(mut self, most: u8) -> Self {
        if let Source::Qemu { lanes, .. } = &mut self.0 {
            *lanes = most;
        }
        self
    }

    /// The real boards that a rig file names.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or has a mistake, whose line is named. No port is opened yet.
    pub fn rig(path: &Path) -> Result<Self, BoardError> {
        Ok(Self(Source::Rig(RigFile::read(path)?)))
    }

    /// The boards of a rig file, in its order. Emulated boards have no names until they start.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let boards = match &self.0 {
            Source::Qemu { .. } => &[][..],
            Source::Rig(file) => &file.boards,
        };
        boards.iter().map(|board| board.name.as_str())
    }

    /// Boots an emulated board with this name, or opens the ports of the real one.
    ///
    /// # Errors
    ///
    /// If QEMU cannot be started, the rig file has no such board, or a serial port is missing,
    /// forbidden or in use.
    pub fn start(&self, name: &str) -> Result<Board, BoardError> {
        let (kind, ports) = match &self.0 {
            Source::Qemu { image, lanes } => {
                let (emulator, ports) = Emulator::start(name, *lanes, image)?;
                (Kind::Emulated(emulator), ports)
            }
            Source::Rig(file) => {
                let (board, ports) = SerialBoard::open(file, name)?;
                (Kind::Real(board), ports)
            }
        };
        Ok(Board { kind, ports })
    }
}

/// One switch board. An emulated one ends when this is dropped, or when the process dies.
///
/// Resets and power changes return at once, and the ports' streams outlast them.
#[derive(Debug)]
pub struct Board {
    kind: Kind,
    ports: Vec<(PortId, BoardPort)>,
}

#[derive(Debug)]
enum Kind {
    Emulated(Emulator),
    Real(SerialBoard),
}

impl Board {
    /// The streams of the ports, once. A port of a real board has none unless it leads to this
    /// machine.
    ///
    /// Keep reading every port of an emulated board: it stalls when one holds 64 KiB.
    pub fn take_ports(&mut self) -> Vec<(PortId, BoardPort)> {
        std::mem::take(&mut self.ports)
    }

    /// Restarts the firmware, which forgets everything.
    ///
    /// # Errors
    ///
    /// If the rig file has neither `reset` nor both power commands, the command or QEMU cannot be
    /// started, or the command before it failed.
    pub fn reset(&mut self) -> Result<(), BoardError> {
        match &mut self.kind {
            Kind::Emulated(emulator) => {
                emulator.power_off();
                emulator.power_on()
            }
            Kind::Real(board) => board.reset(),
        }
    }

    /// Cuts the power.
    ///
    /// # Errors
    ///
    /// If the rig file has no `power_off`, it cannot be started, or the command before it failed.
    pub fn power_off(&mut self) -> Result<(), BoardError> {
        match &mut self.kind {
            Kind::Emulated(emulator) => {
                emulator.power_off();
                Ok(())
            }
            Kind::Real(board) => board.power_off(),
        }
    }

    /// Restores the power.
    ///
    /// # Errors
    ///
    /// If the rig file has no `power_on`, it or QEMU cannot be started, or the command before it
    /// failed.
    pub fn power_on(&mut self) -> Result<(), BoardError> {
        match &mut self.kind {
            Kind::Emulated(emulator) => emulator.power_on(),
            Kind::Real(board) => board.power_on(),
        }
    }

    /// Fails if QEMU has died, or if a command of the rig file has failed.
    pub fn check(&mut self) -> Result<(), BoardError> {
        match &mut self.kind {
            Kind::Emulated(emulator) => emulator.check(),
            Kind::Real(board) => board.check(),
        }
    }

    /// Waits for the rig file's last command to end, and fails if that did.
    pub fn wait(&mut self) -> Result<(), BoardError> {
        match &mut self.kind {
            Kind::Emulated(_) => Ok(()),
            Kind::Real(board) => board.finish(),
        }
    }

    /// The lines that the board has logged since it started, as far as its memory holds them.
    ///
    /// # Errors
    ///
    /// If the rig file's `log` is missing or fails, or QEMU has died or does not answer.
    #[cfg(feature = "logs")]
    pub fn log(&mut self) -> Result<Vec<String>, BoardError> {
        match &mut self.kind {
            Kind::Emulated(emulator) => emulator.log(),
            Kind::Real(board) => board.log(),
        }
    }
}

/// Refuses a device: a serial port is easily named by mistake, and reading one never ends.
fn open_file(path: &Path) -> io::Result<fs::File> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_char_device() || kind.is_block_device() {
        return Err(io::Error::other("it is a device, not a file"));
    }
    fs::File::open(path)
}
