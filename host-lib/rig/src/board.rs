//! One switch board, whatever runs it.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use pioneer_protocol::PortId;

use crate::emulator::{Qemu, Renode};
use crate::serial::SerialBoard;
use crate::{BoardError, BoardPort, Control, Emulation, Emulator, RigFile};

/// Where boards come from.
#[derive(Debug)]
pub enum BoardSource {
    /// They are started on demand, under any name.
    Emulated(Emulation),
    /// They are real, or pass for real.
    Rig(RigFile),
}

impl BoardSource {
    /// Boards in QEMU, with the default image.
    ///
    /// # Errors
    ///
    /// As [`Emulation::of_default_image`].
    pub fn qemu() -> Result<Self, BoardError> {
        Emulation::of_default_image(Emulator::Qemu).map(Self::Emulated)
    }

    /// Boards in Renode, with the default image.
    ///
    /// # Errors
    ///
    /// As [`Emulation::of_default_image`].
    pub fn renode() -> Result<Self, BoardError> {
        Emulation::of_default_image(Emulator::Renode).map(Self::Emulated)
    }

    /// Has emulated boards offer fewer lanes. Real ones offer what they were flashed with.
    #[must_use]
    pub fn with_lanes(mut self, most: u8) -> Self {
        if let Self::Emulated(emulation) = &mut self {
            emulation.lanes = most;
        }
        self
    }

    /// The real boards that a rig file names.
    ///
    /// # Errors
    ///
    /// As [`RigFile::read`].
    pub fn rig(path: &Path) -> Result<Self, BoardError> {
        RigFile::read(path).map(Self::Rig)
    }

    /// The boards of a rig file, in its order. Emulated boards have no names until they start.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let boards = match self {
            Self::Emulated(_) => &[][..],
            Self::Rig(file) => &file.boards,
        };
        boards.iter().map(|board| board.name.as_str())
    }

    /// Boots an emulated board with this name, or opens the ports of the real one. Renode takes
    /// seconds more, so start every board and then [wait](Board::wait) for each.
    ///
    /// # Errors
    ///
    /// If the emulator cannot be started, the rig file has no such board, or a serial port is
    /// missing, forbidden or in use.
    pub fn start(&self, name: &str) -> Result<Board, BoardError> {
        match self {
            Self::Emulated(emulation) => match emulation.emulator {
                Emulator::Qemu => Qemu::start(name, emulation).map(Board::new),
                Emulator::Renode => Renode::start(name, emulation).map(Board::new),
            },
            Self::Rig(file) => SerialBoard::open(file, name).map(Board::new),
        }
    }
}

/// What runs a board. [`Board`] describes each method.
pub(crate) trait Backend: Debug + Send + Sync {
    fn reset(&mut self) -> Result<(), BoardError>;

    fn power_off(&mut self) -> Result<(), BoardError>;

    fn power_on(&mut self) -> Result<(), BoardError>;

    fn check(&mut self) -> Result<(), BoardError>;

    fn wait(&mut self) -> Result<(), BoardError> {
        Ok(())
    }

    fn control(&mut self) -> Result<Option<&mut Control>, BoardError> {
        Ok(None)
    }

    fn devices(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    #[cfg(feature = "logs")]
    fn log(&mut self) -> Result<Option<Vec<String>>, BoardError>;
}

/// One switch board. An emulated one ends when this is dropped, or when the process dies.
///
/// Resets and power changes return at once, and the ports' streams outlast them.
#[derive(Debug)]
pub struct Board {
    backend: Box<dyn Backend>,
    ports: Vec<(PortId, BoardPort)>,
}

impl Board {
    fn new((backend, ports): (impl Backend + 'static, Vec<(PortId, BoardPort)>)) -> Self {
        let backend = Box::new(backend);
        Self { backend, ports }
    }

    /// The streams of the ports, once. A port of a real board has none unless it leads to this
    /// machine.
    ///
    /// Keep reading every port of a board in QEMU: it stalls when one holds 64 KiB.
    pub fn take_ports(&mut self) -> Vec<(PortId, BoardPort)> {
        std::mem::take(&mut self.ports)
    }

    /// Restarts the firmware.
    ///
    /// # Errors
    ///
    /// If the rig file has neither `reset` nor both power commands, the command cannot be started,
    /// the command before it failed, or the emulator fails.
    pub fn reset(&mut self) -> Result<(), BoardError> {
        self.backend.reset()
    }

    /// Cuts the power.
    ///
    /// # Errors
    ///
    /// If the rig file has no `power_off`, and otherwise as [`reset`](Self::reset).
    pub fn power_off(&mut self) -> Result<(), BoardError> {
        self.backend.power_off()
    }

    /// Restores the power.
    ///
    /// # Errors
    ///
    /// If the rig file has no `power_on`, and otherwise as [`reset`](Self::reset).
    pub fn power_on(&mut self) -> Result<(), BoardError> {
        self.backend.power_on()
    }

    /// Looks after the board, without waiting.
    ///
    /// # Errors
    ///
    /// If the emulator has died, or a command of the rig file has failed.
    pub fn check(&mut self) -> Result<(), BoardError> {
        self.backend.check()
    }

    /// Waits for Renode to start, or for the rig file's last command to end.
    ///
    /// # Errors
    ///
    /// If that fails.
    pub fn wait(&mut self) -> Result<(), BoardError> {
        self.backend.wait()
    }

    /// The serial devices that it has opened.
    pub fn devices(&self) -> Vec<PathBuf> {
        self.backend.devices()
    }

    /// What can be done only to a board in Renode.
    ///
    /// # Errors
    ///
    /// If Renode does not start.
    pub fn control(&mut self) -> Result<Option<&mut Control>, BoardError> {
        self.backend.control()
    }

    /// The lines that the board has logged since it started, as far as its memory holds them.
    /// `None` for a real board with no `log` command.
    ///
    /// # Errors
    ///
    /// If that command fails, or the emulator has died or does not answer.
    #[cfg(feature = "logs")]
    pub fn log(&mut self) -> Result<Option<Vec<String>>, BoardError> {
        self.backend.log()
    }
}
