//! The six UARTs and their interrupts.

use core::cell::RefCell;

use cortex_m::interrupt::{Mutex, free};
use cortex_m::peripheral::NVIC;
use stm32f4xx_hal::gpio::PushPull;
use stm32f4xx_hal::pac::{self, Interrupt, interrupt};
use stm32f4xx_hal::prelude::*;
use stm32f4xx_hal::rcc::Rcc;
use stm32f4xx_hal::serial::{Event, Instance, Serial};

use crate::uart::{Handler, Queues, Uart};

type Slot<U> = Mutex<RefCell<Option<Handler<Serial<U>>>>>;

/// A UART that can be a port of the switch.
pub(super) trait Port: Instance + Sized + 'static {
    const INTERRUPT: Interrupt;

    fn slot() -> &'static Slot<Self>;

    fn queues() -> Option<&'static mut Queues>;

    /// Eight data bits, no parity and one stop bit. The HAL accepts only pins that this UART can
    /// use, and selects their alternate function.
    fn start(
        self,
        transmit: impl Into<Self::Tx<PushPull>>,
        receive: impl Into<Self::Rx<PushPull>>,
        baud: u32,
        rcc: &mut Rcc,
    ) -> Uart {
        let serial = self.serial((transmit, receive), baud.bps(), rcc);
        let mut serial = defmt::unwrap!(serial.ok(), "the baud rate is out of reach");
        let queues = defmt::unwrap!(Self::queues());
        serial.listen(Event::RxNotEmpty);
        let (uart, handler) = queues.split(serial, || NVIC::pend(Self::INTERRUPT));
        free(|section| Self::slot().borrow(section).replace(Some(handler)));
        // SAFETY: no critical section here relies on masking single interrupts.
        unsafe { NVIC::unmask(Self::INTERRUPT) };
        // A byte that came before the interrupt was enabled raises none in QEMU.
        NVIC::pend(Self::INTERRUPT);
        uart
    }
}

/// Transmission starts from a raised interrupt and not from the UART's own, which QEMU lacks.
fn serve<U: Port>() {
    free(|section| {
        if let Some(handler) = U::slot().borrow(section).borrow_mut().as_mut() {
            if handler.serve() {
                handler.serial.listen(Event::TxEmpty);
            } else {
                handler.serial.unlisten(Event::TxEmpty);
            }
        }
    });
}

macro_rules! ports {
    ($($uart:ident),*) => {$(
        impl Port for pac::$uart {
            const INTERRUPT: Interrupt = Interrupt::$uart;

            fn slot() -> &'static Slot<Self> {
                static SLOT: Slot<pac::$uart> = Mutex::new(RefCell::new(None));
                &SLOT
            }

            fn queues() -> Option<&'static mut Queues> {
                cortex_m::singleton!(: Queues = Queues::new())
            }
        }

        #[interrupt]
        fn $uart() {
            serve::<pac::$uart>();
        }
    )*};
}

ports!(USART1, USART2, USART3, UART4, UART5, USART6);
