//! The independent watchdog, which only a reset stops.

use core::arch::asm;

use pioneer_update::WatchdogResets;

use crate::Register;

const KEY: Register = Register(0x4000_3000);
const PRESCALER: Register = Register(0x4000_3004);
const RELOAD: Register = Register(0x4000_3008);
const STATUS: Register = Register(0x4000_300C);
const RESET_CAUSES: Register = Register(0x4002_3874);
/// The last word of `memory.x`'s RECORD.
const RESETS: Register = Register(0x2001_FFFC);

const START: u32 = 0xCCCC;
const UNLOCK: u32 = 0x5555;
const FEED: u32 = 0xAAAA;
/// A count is then 4 ms, or from 2.7 to 7.5 as the oscillator varies between chips.
const DIVIDE_BY_128: u32 = 5;
const RESET_BY_WATCHDOG: u32 = 1 << 29;

/// How long the watchdog waits to be fed, in counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Period {
    /// Half a second, and at least a third.
    Short = 125,
    /// Twelve seconds, and at least eight. The slowest chip erases the image's sectors in 2.6.
    Long = 3000,
}

/// Starts the watchdog, or changes its period, and feeds it. That takes up to five counts.
pub fn start(period: Period) {
    KEY.write(START);
    KEY.write(UNLOCK);
    PRESCALER.write(DIVIDE_BY_128);
    RELOAD.write(period as u32);
    // Until the settings have reached the counter, a feed would load the old period.
    while STATUS.read() != 0 {
        // SAFETY: it does nothing. An emulator is slow to read a register, and quick at this.
        (0..1000).for_each(|_| unsafe { asm!("nop") });
    }
    feed();
}

/// Starts the period again.
pub fn feed() {
    KEY.write(FEED);
}

/// Whether the watchdog has reset the chip since an image last cleared the flags.
pub fn has_bitten() -> bool {
    RESET_CAUSES.read() & RESET_BY_WATCHDOG != 0
}

/// How often it has done so in a row.
pub fn resets() -> WatchdogResets {
    WatchdogResets(RESETS.read())
}

/// Keeps that count for the next start.
pub fn set_resets(resets: WatchdogResets) {
    RESETS.write(resets.0);
}
