//! The system clock, and time.

use core::arch::naked_asm;
use core::sync::atomic::{AtomicU32, Ordering};

use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::ExceptionFrame;
use pioneer_protocol::Instant;
use stm32f4xx_hal::pac::RCC;
use stm32f4xx_hal::prelude::*;
use stm32f4xx_hal::rcc::{Config, Rcc};

use crate::crash;

const CORE_MHZ: u32 = 168;
/// Faster ticks would drift in QEMU. Finer time comes from the counter within a tick.
const TICK_MICROS: u32 = 10_000;
const TICK_CYCLES: u32 = CORE_MHZ * TICK_MICROS;
/// A millisecond of `delay`, whose loop takes three cycles, on the internal oscillator.
const STARTUP_MILLISECOND: u32 = 16_000 / 3;
const CRYSTAL_WAIT_MILLISECONDS: u32 = 100;
const STUCK_TICKS: u32 = 10;

static TICKS: AtomicU32 = AtomicU32::new(0);
static TICKS_WITHOUT_PROGRESS: AtomicU32 = AtomicU32::new(0);

defmt::timestamp!("{=u64:us}", {
    u64::from(TICKS.load(Ordering::Relaxed)) * u64::from(TICK_MICROS) + u64::from(micros_in_tick())
});

/// Passes on the registers that the core has saved. The firmware has only the main stack.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn SysTick() {
    naked_asm!("mov r0, sp", "b {}", sym tick)
}

/// The watchdog gives no warning, so the tick notes where a main loop that has stopped is.
extern "C" fn tick(interrupted: &ExceptionFrame) {
    TICKS.fetch_add(1, Ordering::Relaxed);
    if TICKS_WITHOUT_PROGRESS.fetch_add(1, Ordering::Relaxed) >= STUCK_TICKS {
        crash::note_stuck(Some(interrupted));
    }
}

pub(super) fn note_progress() {
    if TICKS_WITHOUT_PROGRESS.swap(0, Ordering::Relaxed) >= STUCK_TICKS {
        crash::note_stuck(None);
    }
}

/// Runs the core at 168 MHz, APB2 at 84, APB1 at 42, and the random number generator at 48.
pub(super) fn start_pll(rcc: RCC, crystal_mhz: Option<u8>) -> Rcc {
    let source = match crystal_mhz {
        Some(mhz) if crystal_starts(&rcc) => Config::hse(u32::from(mhz).MHz()),
        Some(_) => {
            defmt::warn!("the crystal does not start; using the internal oscillator");
            Config::hsi()
        }
        None => Config::hsi(),
    };
    let speeds = source.sysclk(CORE_MHZ.MHz()).require_pll48clk();
    rcc.freeze(speeds.pclk2(84.MHz()).pclk1(42.MHz()))
}

/// The HAL would wait for ever.
fn crystal_starts(rcc: &RCC) -> bool {
    rcc.cr().modify(|_, w| w.hseon().set_bit());
    let starts = (0..CRYSTAL_WAIT_MILLISECONDS).any(|_| {
        super::feed_watchdog();
        cortex_m::asm::delay(STARTUP_MILLISECOND);
        rcc.cr().read().hserdy().bit_is_set()
    });
    rcc.cr().modify(|_, w| w.hseon().bit(starts));
    starts
}

/// Time since start-up. Its tick also ends every sleep within 10 ms.
pub(crate) struct Clock {
    ticks: u64,
    latest: Instant,
}

impl Clock {
    pub(super) fn start(mut timer: SYST) -> Self {
        timer.set_clock_source(SystClkSource::Core);
        timer.set_reload(TICK_CYCLES - 1);
        timer.clear_current();
        timer.enable_interrupt();
        timer.enable_counter();
        Self {
            ticks: 0,
            latest: Instant::ZERO,
        }
    }

    pub(crate) fn now(&mut self) -> Instant {
        let new_ticks = TICKS
            .load(Ordering::Relaxed)
            .wrapping_sub(self.ticks as u32);
        self.ticks += u64::from(new_ticks);
        let micros = self.ticks * u64::from(TICK_MICROS) + u64::from(micros_in_tick());
        // A tick between the two readings makes the sum too early.
        self.latest = self.latest.max(Instant::from_nanos(micros * 1000));
        self.latest
    }
}

/// The counter runs down, and rests at zero until it is started.
fn micros_in_tick() -> u32 {
    TICK_CYCLES.saturating_sub(SYST::get_current()) % TICK_CYCLES / CORE_MHZ
}
