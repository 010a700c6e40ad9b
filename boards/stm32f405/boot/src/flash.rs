//! Erasing and writing the flash, a word at a time, which needs a supply of at least 2.7 V.
//!
//! The chip has one bank, so the core stalls at its next fetch until each operation is over.

use core::arch::asm;
use core::ops::Range;
use core::slice;

use pioneer_update::{Area, Flash, FlashError};

use crate::{Register, watchdog};

/// Where the image runs, and its vector table lies. `memory.x` has the same map.
pub const RUN_ADDRESS: usize = 0x0800_4000;
const SLOT_A: usize = 0x0802_0000;
const SLOT_B: usize = 0x0804_0000;
const SLOTS_END: usize = 0x0806_0000;

const ACCESS: Register = Register(0x4002_3C00);
const KEY: Register = Register(0x4002_3C04);
const STATUS: Register = Register(0x4002_3C0C);
const CONTROL: Register = Register(0x4002_3C10);

const KEYS: [u32; 2] = [0x4567_0123, 0xCDEF_89AB];
const PROGRAM: u32 = 1;
const ERASE_SECTOR: u32 = 1 << 1;
const SECTOR_SHIFT: u32 = 3;
const WORDS: u32 = 2 << 8;
const START: u32 = 1 << 16;
const LOCK: u32 = 1 << 31;
const ERRORS: u32 = 0xF2;
const BUSY: u32 = 1 << 16;
const CACHES_ON: u32 = 3 << 9;
const CACHES_RESET: u32 = 3 << 11;

/// The areas of flash that updates use.
pub struct ChipFlash(());

impl ChipFlash {
    /// # Safety
    ///
    /// There must be no other, and code that runs from [`Area::Run`] must not change that area.
    pub unsafe fn steal() -> Self {
        Self(())
    }
}

/// Its addresses and its sectors.
fn place(area: Area) -> (Range<usize>, Range<u32>) {
    match area {
        Area::Run => (RUN_ADDRESS..SLOT_A, 1..5),
        Area::SlotA => (SLOT_A..SLOT_B, 5..6),
        Area::SlotB => (SLOT_B..SLOTS_END, 6..7),
    }
}

impl Flash for ChipFlash {
    fn read(&self, area: Area) -> &[u8] {
        let (addresses, _) = place(area);
        // SAFETY: flash can always be read, and changing it needs `&mut self`.
        unsafe { slice::from_raw_parts(addresses.start as *const u8, addresses.len()) }
    }

    fn erase(&mut self, area: Area) -> Result<(), FlashError> {
        let (_, mut sectors) = place(area);
        unlocked(|| {
            sectors.try_for_each(|sector| {
                watchdog::feed();
                CONTROL.write(WORDS | ERASE_SECTOR | sector << SECTOR_SHIFT);
                CONTROL.write(CONTROL.read() | START);
                finish()
            })
        })
    }

    fn write(&mut self, area: Area, offset: usize, bytes: &[u8]) -> Result<(), FlashError> {
        let (addresses, _) = place(area);
        let (words, rest) = bytes.as_chunks();
        if !rest.is_empty() || !offset.is_multiple_of(4) || offset + bytes.len() > addresses.len() {
            return Err(FlashError);
        }
        unlocked(|| {
            CONTROL.write(WORDS | PROGRAM);
            let addresses = (addresses.start + offset..).step_by(4);
            addresses.zip(words).try_for_each(|(address, &word)| {
                // SAFETY: the word is aligned and inside the area, to which nothing refers now.
                unsafe { (address as *mut u32).write_volatile(u32::from_le_bytes(word)) };
                finish()
            })
        })
    }
}

fn unlocked(act: impl FnOnce() -> Result<(), FlashError>) -> Result<(), FlashError> {
    // A key too many would lock the controller until the next reset.
    if CONTROL.read() & LOCK != 0 {
        KEYS.into_iter().for_each(|key| KEY.write(key));
    }
    STATUS.write(ERRORS);
    let outcome = act();
    CONTROL.write(LOCK);

    // The caches may hold what was there before, and can be reset only while they are off.
    let access = ACCESS.read();
    for value in [
        access & !CACHES_ON,
        access & !CACHES_ON | CACHES_RESET,
        access & !CACHES_ON,
        access,
    ] {
        ACCESS.write(value);
    }
    outcome
}

fn finish() -> Result<(), FlashError> {
    // SAFETY: a barrier only waits. Without it the status could be read before the store is made.
    unsafe { asm!("dsb") };
    while STATUS.read() & BUSY != 0 {}
    (STATUS.read() & ERRORS == 0)
        .then_some(())
        .ok_or(FlashError)
}
