//! The STM32F405's flash and watchdog, for the boot loader and the image alike.
//!
//! The HAL writes flash a byte at a time, which doubles the time that an erase stalls the switch,
//! and it does not wait for a new period to reach the watchdog.

#![no_std]

mod flash;
pub mod watchdog;

pub use flash::{ChipFlash, RUN_ADDRESS};

/// One of the chip's registers, by its address.
#[derive(Clone, Copy)]
struct Register(usize);

impl Register {
    fn read(self) -> u32 {
        // SAFETY: every `Register` of this crate names one of the chip's, or RAM that is set aside.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as above.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}
