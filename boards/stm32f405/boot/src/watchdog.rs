//! The independent watchdog, which only a reset stops.

use crate::Register;

const KEY: Register = Register(0x4000_3000);
const PRESCALER: Register = Register(0x4000_3004);
const RELOAD: Register = Register(0x4000_3008);
const STATUS: Register = Register(0x4000_300C);

const START: u32 = 0xCCCC;
const UNLOCK: u32 = 0x5555;
const FEED: u32 = 0xAAAA;
/// A count is then 4 ms, or from 2.7 to 7.5 as the oscillator varies between chips.
const DIVIDE_BY_128: u32 = 5;

/// How long the watchdog waits to be fed, in counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Period {
    /// Half a second.
    Short = 125,
    /// Twelve seconds, and at least eight. The slowest chip erases the image's sectors in 2.6.
    Long = 3000,
}

/// Starts the watchdog, or changes its period, and feeds it.
pub fn start(period: Period) {
    KEY.write(START);
    KEY.write(UNLOCK);
    PRESCALER.write(DIVIDE_BY_128);
    RELOAD.write(period as u32);
    // Until the settings have reached the counter, a feed would load the old period.
    while STATUS.read() != 0 {}
    feed();
}

/// Starts the period again.
pub fn feed() {
    KEY.write(FEED);
}
