//! Emulated boards: one process of QEMU or Renode for each, in a private folder.
//!
//! Each UART is a pair of named pipes. QEMU writes one byte at a time and stalls the chip when a
//! write would block: a socket is full after 278 such writes, a pipe after 65,536. Pipes also
//! outlast the emulator.

mod cache;
mod control;
mod qemu;
mod renode;

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;

use pioneer_protocol::management::Name;
use pioneer_protocol::{BoardConfig, PortId};
use pioneer_update::manifest::KEY_BLOCK_LEN;
use rustix::fs::{CWD, Mode, OFlags};

pub use self::control::Control;
#[cfg(feature = "logs")]
pub(crate) use self::control::SOCKET as CONTROL_SOCKET;
#[cfg(feature = "logs")]
pub(crate) use self::qemu::MONITOR_SOCKET;
pub(crate) use self::qemu::Qemu;
pub(crate) use self::renode::Renode;
pub use self::renode::find_renode;
use crate::folder::Folder;
use crate::{BoardError, BoardPort, Image, LANES, PORTS};

pub(crate) const FOLDER_PREFIX: &str = "pioneer-board-";
pub(crate) const IMAGE_FILE: &str = "image.elf";
pub(crate) const NAME_FILE: &str = "name";
const OUTPUT_FILE: &str = "output";

/// A program that emulates the STM32F405.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emulator {
    /// It starts at once, and has no baud rates, DMA, watchdog or flash that can be written.
    Qemu,
    /// It takes seconds to start, and has all of those.
    Renode,
}

/// What emulated boards are like. Start from [`Emulation::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Emulation {
    /// What runs them.
    pub emulator: Emulator,
    /// What they are flashed with, beside their names. Without it they are blank.
    pub image: Option<Image>,
    /// The lanes that they offer.
    pub lanes: u8,
    /// The rate of their ports.
    pub baud: u32,
    /// In Renode, the block of their key for updates, as [`UpdateKey::block`](crate::UpdateKey::block)
    /// gives it.
    pub key_block: Option<[u8; KEY_BLOCK_LEN]>,
    /// In Renode, their configuration block, in place of one made from their name and the above.
    pub config_block: Option<[u8; BoardConfig::LEN]>,
    /// In Renode, each has a debug probe on a loopback port.
    pub has_probe: bool,
    /// In Renode, their time stands still between the calls of [`Control::step`].
    pub runs_in_steps: bool,
}

impl Emulation {
    /// Boards as `pioneer flash` leaves them by default.
    pub fn new(emulator: Emulator, image: Option<Image>) -> Self {
        Self {
            emulator,
            image,
            lanes: LANES,
            baud: BoardConfig::DEFAULT_BAUD,
            key_block: None,
            config_block: None,
            has_probe: false,
            runs_in_steps: false,
        }
    }

    /// Boards with the image that [`Image::find`] gives.
    ///
    /// # Errors
    ///
    /// If the image is missing or unusable, as for [`Image::find`] and [`Image::open`].
    pub fn of_default_image(emulator: Emulator) -> Result<Self, BoardError> {
        Ok(Self::new(emulator, Some(Image::open(&Image::find()?)?)))
    }

    pub(crate) fn config(&self, name: &str) -> Result<BoardConfig, BoardError> {
        BoardConfig::new(&Name::new(name))
            .and_then(|config| config.with_lanes(self.lanes)?.with_baud(self.baud))
            .map_err(|error| BoardError::board(name, error))
    }
}

/// A board's folder, with its name, its image and its pipes.
#[derive(Debug)]
struct Home {
    name: String,
    /// The board's ends of the pipes that lead to it.
    inputs: Vec<File>,
    folder: Folder,
}

impl Home {
    fn create(
        name: &str,
        image: Option<&Image>,
    ) -> Result<(Self, Vec<(PortId, BoardPort)>), BoardError> {
        Self::try_create(name, image).map_err(|error| cannot_set_up(name, &error))
    }

    fn try_create(
        name: &str,
        image: Option<&Image>,
    ) -> io::Result<(Self, Vec<(PortId, BoardPort)>)> {
        let folder = Folder::create(FOLDER_PREFIX)?;
        if let Some(image) = image {
            // A copy keeps the log readable when the image is rebuilt meanwhile.
            fs::write(folder.path().join(IMAGE_FILE), image.elf())?;
        }
        fs::write(folder.path().join(NAME_FILE), name)?;

        let (mut ports, mut inputs) = (Vec::new(), Vec::new());
        for uart in 0..PORTS {
            let to_board = named_pipe(&folder.path().join(format!("uart{uart}.in")))?;
            let from_board = named_pipe(&folder.path().join(format!("uart{uart}.out")))?;
            inputs.push(to_board.try_clone()?);
            let port = BoardPort {
                from_board,
                to_board,
            };
            ports.push((PortId(uart), port));
        }
        let name = name.to_owned();
        Ok((
            Self {
                name,
                inputs,
                folder,
            },
            ports,
        ))
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    /// What the emulator has printed.
    fn output(&self) -> String {
        let bytes = fs::read(self.path().join(OUTPUT_FILE)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn cannot_set_up(name: &str, error: &io::Error) -> BoardError {
    let place = std::env::temp_dir();
    let cause = format!("cannot set up its files in {}: {error}", place.display());
    BoardError::board(name, cause)
}

/// Open for reading and writing, a pipe never reports its end or a missing reader.
fn named_pipe(path: &Path) -> io::Result<File> {
    rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// The address of a socket has room for 107 bytes, which the folder's path may exceed.
pub(crate) fn connect(folder: &Path, socket: &str) -> io::Result<UnixStream> {
    let folder = File::open(folder)?;
    UnixStream::connect(format!("/proc/self/fd/{}/{socket}", folder.as_raw_fd()))
}

/// Either call fails only if the process has already gone.
fn end(process: &mut Child) {
    let _ = process.kill();
    let _ = process.wait();
}
