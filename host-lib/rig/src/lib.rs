//! Switches that run outside this process: the STM32F405 image in QEMU or Renode, and real boards on
//! serial ports. Either way a port of the switch is a stream of bytes.

#![forbid(unsafe_code)]

mod bench;
mod board;
mod emulator;
mod error;
mod folder;
mod image;
mod live;
#[cfg(feature = "logs")]
mod log;
#[cfg(feature = "logs")]
mod monitor;
mod port;
mod rig_file;
mod serial;
mod service;

pub use bench::{Bench, Trunks};
pub use board::{Board, BoardSource};
pub use emulator::{Control, Emulation, Emulator, find_renode};
pub use error::BoardError;
pub use image::{Image, Segment};
pub use live::{LiveNetwork, RigMapper, write_some};
#[cfg(feature = "logs")]
pub use log::{LogReader, Memory, describe_crash};
#[cfg(feature = "logs")]
pub use monitor::Monitor;
pub use pioneer_fabric::managed::{BOARD_LANES as LANES, BOARD_PORTS as PORTS};
pub use port::BoardPort;
pub use rig_file::{RigBoard, RigFile};
pub use service::{Gateway, LogPosition, Outcome, Progress, RemoteBoard, SignedImage, UpdateKey};

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io};

/// Refuses a device: a serial port is easily named by mistake, and reading one never ends.
fn open_file(path: &Path) -> io::Result<fs::File> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_char_device() || kind.is_block_device() {
        return Err(io::Error::other("it is a device, not a file"));
    }
    fs::File::open(path)
}
