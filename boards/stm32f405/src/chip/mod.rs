//! Everything that is particular to the STM32F405. A port to another chip replaces this module.

mod clock;
mod copy;
mod dma;
mod memory;
mod ports;
mod sleep;

use cortex_m::peripheral::SCB;
use pioneer_protocol::BoardConfig;
use pioneer_protocol::service::ResetCause;
pub(crate) use pioneer_stm32f405_boot::ChipFlash;
use pioneer_stm32f405_boot::watchdog::{self, Period};
pub(crate) use pioneer_update::manifest::STM32F405 as TARGET;
use stm32f4xx_hal::gpio::{AnyPin, Output};
use stm32f4xx_hal::pac;
use stm32f4xx_hal::prelude::*;
use stm32f4xx_hal::rcc::{Enable, Rcc};

use clock::Clock;
pub(crate) use memory::{config_block, image, key_block};
use ports::Uart;
pub(crate) use ports::uart_counters;
use sleep::Sleeper;

pub(crate) const PORTS: usize = 6;
/// What the switch's buffers may take of the RAM that `memory.x` gives to variables.
pub(crate) const SWITCH_RAM: usize = 68 * 1024;

/// The generator needs 40 of its cycles for a number.
const RANDOM_POLLS: u32 = 10_000;

pub(crate) struct Chip {
    pub(crate) uarts: [Uart; PORTS],
    pub(crate) leds: [AnyPin<Output>; PORTS],
    pub(crate) clock: Clock,
    pub(crate) sleeper: Sleeper,
    pub(crate) flash: ChipFlash,
    pub(crate) reset_cause: ResetCause,
    /// Differs from one start to the next.
    pub(crate) entropy: u32,
}

impl Chip {
    pub(crate) fn start(config: &BoardConfig) -> Self {
        let core = defmt::unwrap!(cortex_m::Peripherals::take());
        let chip = defmt::unwrap!(pac::Peripherals::take());
        // The boot loader has started it already, unless a debugger went round that.
        watchdog::start(Period::Short);
        let reset_cause = take_reset_cause(&chip.RCC);

        // On silicon the running oscillator shows here. QEMU has no clock tree, debug unit or
        // random number generator, and its core runs at 168 MHz from the start.
        let emulated = chip.RCC.cr().read().bits() == 0;
        let (mut rcc, entropy) = if emulated {
            (chip.RCC.constrain(), 0)
        } else {
            admit_probe(&chip.DBGMCU);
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
        // Eight data bits, no parity and one stop bit. The HAL accepts only pins that the UART can
        // use. Pulled up, the input of an unplugged port is an idle line and not noise.
        macro_rules! port {
            ($uart:ident, $transmit:expr, $receive:expr) => {{
                let receive = $receive.into_pull_up_input();
                let serial = chip
                    .$uart
                    .serial::<u8>(($transmit, receive), baud.bps(), rcc);
                defmt::unwrap!(serial.ok(), "the baud rate is out of reach");
            }};
        }
        port!(USART1, b.pb6, b.pb7);
        port!(USART2, a.pa2, a.pa3);
        port!(USART3, b.pb10, b.pb11);
        port!(UART4, c.pc10, c.pc11);
        port!(UART5, c.pc12, d.pd2);
        port!(USART6, c.pc6, c.pc7);
        pac::DMA1::enable(rcc);
        pac::DMA2::enable(rcc);
        let uarts = ports::start(baud, !emulated);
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
            sleeper: Sleeper::new((!emulated).then_some(chip.TIM7), baud, rcc),
            // SAFETY: this runs once, and the updater writes only to the slots.
            flash: unsafe { ChipFlash::steal() },
            reset_cause,
            entropy,
        }
    }
}

/// Shows that the main loop is alive.
pub(crate) fn feed_watchdog() {
    watchdog::feed();
    clock::note_progress();
}

/// Has the watchdog wait as long as an erase takes, or no longer. A change stalls the switch for
/// some tens of milliseconds.
pub(crate) fn allow_erasing(is_allowed: bool) {
    watchdog::start(if is_allowed {
        Period::Long
    } else {
        Period::Short
    });
}

/// Has the boot loader forget the crashes before this start.
pub(crate) fn forget_watchdog_resets() {
    watchdog::set_resets(pioneer_update::WatchdogResets::NONE);
}

pub(crate) fn restart() -> ! {
    SCB::sys_reset()
}

/// Stops, so that a probe can read the log, until the watchdog restarts the chip.
pub(crate) fn halt() -> ! {
    loop {
        cortex_m::asm::wfi();
    }
}

/// The flags add up until they are cleared, and the weightier causes set the lesser flags too.
fn take_reset_cause(rcc: &pac::RCC) -> ResetCause {
    let flags = rcc.csr().read();
    rcc.csr().modify(|_, w| w.rmvf().set_bit());
    let causes = [
        (flags.wdgrstf().bit(), ResetCause::Watchdog),
        (flags.sftrstf().bit(), ResetCause::Software),
        (flags.porrstf().bit(), ResetCause::PowerOn),
        (flags.borrstf().bit(), ResetCause::BrownOut),
        (flags.padrstf().bit(), ResetCause::Pin),
    ];
    let first = causes.into_iter().find(|&(is_set, _)| is_set);
    first.map_or(ResetCause::Unknown, |(_, cause)| cause)
}

/// Lets a probe read the chip while it sleeps, and halt it without the watchdog biting.
fn admit_probe(debug: &pac::DBGMCU) {
    debug.cr().modify(|_, w| w.dbg_sleep().set_bit());
    debug.apb1_fz().modify(|_, w| w.dbg_iwdg_stop().set_bit());
}

fn random_number(generator: &pac::RNG, rcc: &mut Rcc) -> u32 {
    pac::RNG::enable(rcc);
    generator.cr().modify(|_, w| w.rngen().set_bit());
    if !(0..RANDOM_POLLS).any(|_| generator.sr().read().drdy().bit_is_set()) {
        defmt::warn!("the random number generator does not work");
    }
    generator.dr().read().bits()
}
