//! Sleeping between turns of the main loop.
//!
//! A port interrupts when its line falls idle, but not at the end of a packet that another follows.
//! So while bytes stream, a timer ends each sleep early.

use core::sync::atomic::{AtomicBool, Ordering};

use cortex_m::peripheral::NVIC;
use stm32f4xx_hal::pac::{Interrupt, TIM7, interrupt};
use stm32f4xx_hal::rcc::{Enable, Rcc};

const BELOW_THE_TICK: u8 = 0x80;
const TIMER_MHZ: u16 = 84;
/// How many bytes a port moves during a nap.
const NAP_BYTES: u32 = 48;

static HAS_WORK: AtomicBool = AtomicBool::new(false);

/// Keeps the next sleep from starting, or ends it.
pub(super) fn wake() {
    HAS_WORK.store(true, Ordering::Relaxed);
}

/// Enables an interrupt, below the tick, which can then tell where its handler hangs.
pub(super) fn wake_on(interrupt: Interrupt) {
    // SAFETY: no critical section here relies on priorities, or on masking single interrupts.
    unsafe {
        cortex_m::Peripherals::steal()
            .NVIC
            .set_priority(interrupt, BELOW_THE_TICK);
        NVIC::unmask(interrupt);
    }
}

#[interrupt]
fn TIM7() {
    // SAFETY: clearing the flag disturbs nothing that `Sleeper` does.
    unsafe { TIM7::steal() }.sr().write(|w| w.uif().clear_bit());
    wake();
}

/// In QEMU every byte interrupts, and there is no timer.
pub(crate) struct Sleeper(Option<TIM7>);

impl Sleeper {
    pub(super) fn new(timer: Option<TIM7>, baud: u32, rcc: &mut Rcc) -> Self {
        if let Some(timer) = &timer {
            TIM7::enable(rcc);
            timer.psc().write(|w| w.psc().set(TIMER_MHZ - 1));
            timer
                .arr()
                .write(|w| w.arr().set((NAP_BYTES * 10_000_000 / baud) as u16));
            timer.egr().write(|w| w.ug().set_bit());
            timer.sr().write(|w| w.uif().clear_bit());
            timer.dier().write(|w| w.uie().set_bit());
            wake_on(Interrupt::TIM7);
        }
        Self(timer)
    }

    /// Sleeps until the next interrupt, unless one has brought work since the last call.
    pub(crate) fn sleep(&mut self, is_streaming: bool) {
        if let Some(timer) = self.0.as_ref().filter(|_| is_streaming) {
            timer.cr1().write(|w| w.opm().set_bit().cen().set_bit());
        }
        // A masked interrupt still ends the sleep, so none can slip in between the two.
        cortex_m::interrupt::free(|_| {
            if !HAS_WORK.load(Ordering::Relaxed) {
                cortex_m::asm::wfi();
                // An erratum: under a debugger, the instructions just after may run too early.
                cortex_m::asm::isb();
            }
        });
        HAS_WORK.store(false, Ordering::Relaxed);
    }
}
