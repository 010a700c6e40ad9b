//! Everything that is particular to the STM32F405. A port to another chip replaces this module.

mod clock;
mod ports;

use cortex_m_rt::{ExceptionFrame, exception};
use pioneer_protocol::BoardConfig;
use stm32f4xx_hal::gpio::{AnyPin, Output};
use stm32f4xx_hal::pac;
use stm32f4xx_hal::prelude::*;
use stm32f4xx_hal::rcc::Rcc;
use stm32f4xx_hal::watchdog::IndependentWatchdog;

use crate::uart::Uart;
use clock::Clock;
use ports::Port;

pub(crate) const PORTS: usize = 6;
/// What the switch may take of the 80 KiB that `memory.x` gives to variables.
pub(crate) const SWITCH_RAM: usize = 64 * 1024;

const WATCHDOG_MILLISECONDS: u32 = 500;
/// The generator needs 40 of its cycles for a number.
const RANDOM_POLLS: u32 = 10_000;

pub(crate) struct Chip {
    pub(crate) uarts: [Uart; PORTS],
    pub(crate) leds: [AnyPin<Output>; PORTS],
    pub(crate) clock: Clock,
    pub(crate) watchdog: IndependentWatchdog,
    /// Differs from one start to the next.
    pub(crate) entropy: u32,
}

impl Chip {
    pub(crate) fn start(config: &BoardConfig) -> Self {
        let core = defmt::unwrap!(cortex_m::Peripherals::take());
        let chip = defmt::unwrap!(pac::Peripherals::take());
        let mut watchdog = IndependentWatchdog::new(chip.IWDG);
        watchdog.start(WATCHDOG_MILLISECONDS.millis());

        // On silicon the running oscillator shows here. QEMU has no clock tree, debug unit or
        // random number generator, and its core runs at 168 MHz from the start.
        let emulated = chip.RCC.cr().read().bits() == 0;
        let (mut rcc, entropy) = if emulated {
            (chip.RCC.constrain(), 0)
        } else {
            report_watchdog_reset(&chip.RCC);
            watchdog.stop_on_debug(&chip.DBGMCU, true);
            admit_probe_while_asleep(&chip.RCC, &chip.DBGMCU);
            let mut rcc = clock::start_pll(chip.RCC, config.crystal_mhz());
            let entropy = random_number(&chip.RNG, &mut rcc);
            (rcc, entropy)
        };
        let clock = Clock::start(core.SYST);

        let (rcc, baud) = (&mut rcc, config.baud());
        let a = chip.GPIOA.split(rcc);
        let b = chip.GPIOB.split(rcc);
        let c = chip.GPIOC.split(rcc);
        let d = chip.GPIOD.split(rcc);
        // Pulled up, the input of an unplugged port is an idle line and not noise.
        macro_rules! port {
            ($uart:ident, $transmit:expr, $receive:expr) => {{
                let receive = $receive.into_pull_up_input();
                chip.$uart.start($transmit, receive, baud, rcc)
            }};
        }
        let uarts = [
            port!(USART1, b.pb6, b.pb7),
            port!(USART2, a.pa2, a.pa3),
            port!(USART3, b.pb10, b.pb11),
            port!(UART4, c.pc10, c.pc11),
            port!(UART5, c.pc12, d.pd2),
            port!(USART6, c.pc6, c.pc7),
        ];
        let leds = [
            c.pc0.into_push_pull_output().erase(),
            c.pc1.into_push_pull_output().erase(),
            c.pc2.into_push_pull_output().erase(),
            c.pc3.into_push_pull_output().erase(),
            c.pc4.into_push_pull_output().erase(),
            c.pc5.into_push_pull_output().erase(),
        ];
        Self {
            uarts,
            leds,
            clock,
            watchdog,
            entropy,
        }
    }
}

/// The bytes where `pioneer flash` puts the configuration block.
pub(crate) fn config_block() -> &'static [u8] {
    // SAFETY: `memory.x` puts the symbol at the start of a sector of flash. That can always be
    // read, any value is a byte, and nothing writes to it while the firmware runs.
    unsafe extern "C" {
        safe static PIONEER_CONFIG: [u8; BoardConfig::LEN];
    }
    &PIONEER_CONFIG
}

/// Sleeps until the next interrupt, unless one has brought work since the caller last looked.
pub(crate) fn sleep_unless(has_work: impl FnOnce() -> bool) {
    // A masked interrupt still ends the sleep, so none can slip in between the two.
    cortex_m::interrupt::free(|_| {
        if !has_work() {
            cortex_m::asm::wfi();
            // An erratum: under a debugger, the instructions just after may run too early.
            cortex_m::asm::isb();
        }
    });
}

/// Stops, so that a probe can read the log, until the watchdog restarts the chip.
pub(crate) fn halt() -> ! {
    loop {
        cortex_m::asm::wfi();
    }
}

// SAFETY: a fault can strike inside a critical section. This handler only logs, and never returns.
#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    defmt::error!("hard fault at {=u32:#010x}", frame.pc());
    halt()
}

fn report_watchdog_reset(rcc: &pac::RCC) {
    if rcc.csr().read().wdgrstf().bit_is_set() {
        defmt::warn!("restarted by the watchdog");
    }
    rcc.csr().modify(|_, w| w.rmvf().set_bit());
}

/// A probe reads zeros from a sleeping chip, unless its bus stays clocked for some other master.
fn admit_probe_while_asleep(rcc: &pac::RCC, debug: &pac::DBGMCU) {
    debug.cr().modify(|_, w| w.dbg_sleep().set_bit());
    rcc.ahb1enr().modify(|_, w| w.dma1en().set_bit());
}

fn random_number(generator: &pac::RNG, rcc: &mut Rcc) -> u32 {
    <pac::RNG as stm32f4xx_hal::rcc::Enable>::enable(rcc);
    generator.cr().modify(|_, w| w.rngen().set_bit());
    if !(0..RANDOM_POLLS).any(|_| generator.sr().read().drdy().bit_is_set()) {
        defmt::warn!("the random number generator does not work");
    }
    generator.dr().read().bits()
}
