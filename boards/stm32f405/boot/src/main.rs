//! The boot loader: it puts the right image in place, and starts it under the watchdog.
//!
//! No update changes it, so it does as little as it can. It runs on the internal oscillator.

#![no_std]
#![no_main]

use core::arch::asm;
use core::panic::PanicInfo;

use pioneer_stm32f405_boot::{ChipFlash, RUN_ADDRESS, watchdog};

const VTOR: usize = 0xE000_ED08;

#[unsafe(no_mangle)]
extern "C" fn reset() -> ! {
    watchdog::start(watchdog::Period::Long);
    // SAFETY: this is the only one, and nothing runs from the areas that it changes.
    let mut flash = unsafe { ChipFlash::steal() };
    let mut resets = watchdog::resets();
    // If the flash fails, the image gets as many chances again.
    let _ = resets.count(&mut flash, watchdog::has_bitten());
    watchdog::set_resets(resets);
    if pioneer_update::boot(&mut flash).is_err() {
        stall();
    }
    // From here an image that hangs or faults, however early, brings the chip back to this code.
    watchdog::start(watchdog::Period::Short);
    // SAFETY: the image begins with its vector table, and this code never runs again.
    unsafe {
        asm!(
            "str r0, [r1]",
            "dsb",
            "isb",
            "ldm r0, {{r0, r1}}",
            "msr msp, r0",
            "bx r1",
            in("r0") RUN_ADDRESS,
            in("r1") VTOR,
            options(noreturn),
        )
    }
}

/// Waits for the watchdog.
#[unsafe(no_mangle)]
extern "C" fn stall() -> ! {
    loop {
        // SAFETY: it only sleeps.
        unsafe { asm!("wfi") };
    }
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    stall()
}
