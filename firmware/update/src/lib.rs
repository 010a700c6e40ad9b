//! Signed updates of a board that survive any power cut, with no heap or I/O.
//!
//! The firmware always runs from one [`Area`] of flash, which is only a copy. Two slots hold the
//! originals: the image that is known to work, and the next. The running firmware fills the spare
//! slot. Then [`boot`] copies that in for one trial, and copies the other back unless the trial was
//! confirmed. No step changes the slot that is known to work, so any step may be cut short.
//! The old image stays until the next update, for [`WatchdogResets`] to return to.

#![no_std]
#![forbid(unsafe_code)]

mod boot;
mod fallback;
mod flash;
#[cfg(feature = "updater")]
pub mod manifest;
mod slot;
#[cfg(feature = "updater")]
mod updater;

pub use boot::boot;
pub use fallback::WatchdogResets;
pub use flash::{Area, Flash, FlashError};
#[cfg(feature = "updater")]
pub use updater::Updater;

/// The common CRC-32. That of an image is its build id.
pub fn checksum(bytes: &[u8]) -> u32 {
    static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    CRC.checksum(bytes)
}
