//! The six UARTs, each with a ring of bytes either way that DMA fills or empties.
//!
//! QEMU has no DMA. There an interrupt takes each byte that arrives, and sending takes no time.
//! Counts of bytes run on for ever, and wrap.

use core::cell::UnsafeCell;
use core::convert::Infallible;
use core::slice;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use cortex_m::interrupt::free;
use cortex_m::peripheral::NVIC;
use pioneer_protocol::PortId;
use pioneer_protocol::service::UartCounters;
use stm32f4xx_hal::pac::{self, Interrupt, interrupt, uart4};

use super::dma::Stream;
use super::{PORTS, sleep};

/// The main loop may be away for 10 ms at the highest baud rate before bytes are lost.
const RECEIVE_RING: usize = 2048;
const TRANSMIT_RING: usize = 1024;
/// A packet joins the ring only when so little is left to send, so that its ack is fresh and no
/// token waits long behind data. It must outlast a turn of the main loop with every port busy.
const LEAD_MICROS: u32 = 1250;

struct Hardware {
    uart: *const uart4::RegisterBlock,
    receive: Stream,
    transmit: Stream,
    /// Those of the UART and of its two streams.
    interrupts: [Interrupt; 3],
}

/// What the main loop, the interrupts and the DMA share of one port.
struct Line {
    incoming: UnsafeCell<[u8; RECEIVE_RING]>,
    outgoing: UnsafeCell<[u8; TRANSMIT_RING]>,
    received: AtomicUsize,
    taken: AtomicUsize,
    queued: AtomicUsize,
    /// How many of the queued bytes have been given to the DMA.
    started: AtomicUsize,
    overruns: AtomicU32,
    line_errors: AtomicU32,
}

// SAFETY: the counts say who owns each byte of the rings.
unsafe impl Sync for Line {}

// SAFETY: zero is a value of every field.
static LINES: [Line; PORTS] = unsafe { core::mem::zeroed() };
static HAS_DMA: AtomicBool = AtomicBool::new(false);

/// The streams and channels are from the reference manual's tables of DMA requests.
macro_rules! ports {
    ($($port:literal: $uart:ident, $dma:ident, $channel:literal,
       $receive:literal $on_receive:ident, $transmit:literal $on_transmit:ident;)*) => {
        const HARDWARE: [Hardware; PORTS] = [$(Hardware {
            uart: pac::$uart::PTR.cast(),
            receive: Stream::new(pac::$dma::PTR, $receive, $channel),
            transmit: Stream::new(pac::$dma::PTR, $transmit, $channel),
            interrupts: [Interrupt::$uart, Interrupt::$on_receive, Interrupt::$on_transmit],
        }),*];

        $(ports!(@serve $port: $uart, $on_receive, $on_transmit);)*
    };
    (@serve $port:literal: $($name:ident),*) => {$(
        #[interrupt]
        fn $name() {
            Port($port).serve();
        }
    )*};
}

ports! {
    0: USART1, DMA2, 4, 5 DMA2_STREAM5, 7 DMA2_STREAM7;
    1: USART2, DMA1, 4, 5 DMA1_STREAM5, 6 DMA1_STREAM6;
    2: USART3, DMA1, 4, 1 DMA1_STREAM1, 3 DMA1_STREAM3;
    3: UART4,  DMA1, 4, 2 DMA1_STREAM2, 4 DMA1_STREAM4;
    4: UART5,  DMA1, 4, 0 DMA1_STREAM0, 7 DMA1_STREAM7;
    5: USART6, DMA2, 5, 1 DMA2_STREAM1, 6 DMA2_STREAM6;
}

/// Takes over the UARTs, which the HAL has set up, and both DMA controllers.
pub(super) fn start(baud: u32, has_dma: bool) -> [Uart; PORTS] {
    HAS_DMA.store(has_dma, Relaxed);
    let lead = (baud / 1000 * LEAD_MICROS / 10_000) as usize;
    core::array::from_fn(|number| {
        let port = Port(number);
        port.start();
        Uart { port, lead }
    })
}

pub(crate) fn uart_counters(port: PortId) -> Option<UartCounters> {
    LINES.get(port.index()).map(|line| UartCounters {
        overruns: line.overruns.load(Relaxed),
        line_errors: line.line_errors.load(Relaxed),
    })
}

#[derive(Clone, Copy)]
struct Port(usize);

impl Port {
    fn hardware(self) -> &'static Hardware {
        &HARDWARE[self.0]
    }

    fn line(self) -> &'static Line {
        &LINES[self.0]
    }

    fn uart(self) -> &'static uart4::RegisterBlock {
        // SAFETY: all six have these registers, and after `start` only this module uses them.
        unsafe { &*self.hardware().uart }
    }

    fn start(self) {
        let (hardware, uart) = (self.hardware(), self.uart());
        if HAS_DMA.load(Relaxed) {
            // SAFETY: the ring is static, and is read only behind the stream's position.
            unsafe {
                hardware
                    .receive
                    .fill_for_ever(uart.dr().as_ptr(), self.line().incoming.get())
            };
            uart.cr3()
                .modify(|_, w| w.dmar().set_bit().dmat().set_bit().eie().set_bit());
            uart.cr1().modify(|_, w| w.idleie().set_bit());
        } else {
            uart.cr1().modify(|_, w| w.rxneie().set_bit());
        }
        hardware.interrupts.into_iter().for_each(sleep::wake_on);
        // A byte that came before the interrupt was enabled raises none in QEMU.
        NVIC::pend(hardware.interrupts[0]);
    }

    /// Every interrupt of the port. They have one priority, so none breaks into another.
    fn serve(self) {
        let (line, uart) = (self.line(), self.uart());
        let status = uart.sr().read();
        let has_error = status.fe().bit() || status.nf().bit();
        line.overruns.fetch_add(status.ore().bit().into(), Relaxed);
        line.line_errors.fetch_add(has_error.into(), Relaxed);
        if HAS_DMA.load(Relaxed) {
            // Reading the data clears the flags. While a byte waits, the DMA is about to do that.
            let has_flag = status.idle().bit() || status.ore().bit() || has_error;
            if has_flag && uart.sr().read().rxne().bit_is_clear() {
                uart.dr().read();
            }
            self.hardware().receive.clear_flags();
            self.count_received();
            self.send_more();
        } else if status.rxne().bit() {
            self.store(uart.dr().read().dr().bits() as u8);
        }
        sleep::wake();
    }

    /// The stream interrupts twice in each round of the ring, so no round goes uncounted.
    fn count_received(self) -> usize {
        free(|_| {
            let position = RECEIVE_RING - self.hardware().receive.left();
            let before = self.line().received.load(Relaxed);
            let received = before.wrapping_add(position.wrapping_sub(before) % RECEIVE_RING);
            self.line().received.store(received, Release);
            received
        })
    }

    fn store(self, byte: u8) {
        let line = self.line();
        let received = line.received.load(Relaxed);
        if received.wrapping_sub(line.taken.load(Acquire)) < RECEIVE_RING {
            // SAFETY: the main loop has taken the byte that was here.
            unsafe {
                line.incoming
                    .get()
                    .cast::<u8>()
                    .add(received % RECEIVE_RING)
                    .write(byte)
            };
            line.received.store(received.wrapping_add(1), Release);
        } else {
            line.overruns.fetch_add(1, Relaxed);
        }
    }

    fn send_more(self) {
        let (line, stream) = (self.line(), &self.hardware().transmit);
        if stream.is_running() {
            return;
        }
        stream.clear_flags();
        let started = line.started.load(Relaxed);
        let at = started % TRANSMIT_RING;
        let count = line
            .queued
            .load(Acquire)
            .wrapping_sub(started)
            .min(TRANSMIT_RING - at);
        if count > 0 {
            line.started.store(started.wrapping_add(count), Relaxed);
            // SAFETY: the ring is static, and `write` leaves these bytes alone until they are sent.
            unsafe {
                stream.send(
                    line.outgoing.get().cast::<u8>().add(at),
                    count,
                    self.uart().dr().as_ptr(),
                )
            };
        }
    }

    /// How many bytes of the ring have yet to be sent.
    fn backlog(self) -> usize {
        let line = self.line();
        free(|_| {
            let waiting = line
                .queued
                .load(Relaxed)
                .wrapping_sub(line.started.load(Relaxed));
            waiting + self.hardware().transmit.left()
        })
    }
}

/// The main loop's side of a port. As `embedded-io` requires, it waits unless it is ready.
pub(crate) struct Uart {
    port: Port,
    /// [`LEAD_MICROS`] in bytes.
    lead: usize,
}

impl Uart {
    fn unread(&mut self) -> usize {
        let line = self.port.line();
        let received = match HAS_DMA.load(Relaxed) {
            true => self.port.count_received(),
            false => line.received.load(Acquire),
        };
        let unread = received.wrapping_sub(line.taken.load(Relaxed));
        if unread <= RECEIVE_RING {
            return unread;
        }
        line.overruns.fetch_add(1, Relaxed);
        line.taken.store(received, Release);
        0
    }
}

impl embedded_io::ErrorType for Uart {
    type Error = Infallible;
}

impl embedded_io::ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.unread() > 0)
    }
}

impl embedded_io::BufRead for Uart {
    fn fill_buf(&mut self) -> Result<&[u8], Infallible> {
        let unread = loop {
            if let unread @ 1.. = self.unread() {
                break unread;
            }
        };
        let line = self.port.line();
        let at = line.taken.load(Relaxed) % RECEIVE_RING;
        core::sync::atomic::fence(Acquire);
        // SAFETY: the DMA is past these bytes. If a neighbour floods the port it may come round to
        // them again, which gives other bytes, and those fail the link's CRC.
        Ok(unsafe {
            slice::from_raw_parts(
                line.incoming.get().cast::<u8>().add(at),
                unread.min(RECEIVE_RING - at),
            )
        })
    }

    fn consume(&mut self, count: usize) {
        self.port.line().taken.fetch_add(count, Release);
    }
}

impl embedded_io::WriteReady for Uart {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!HAS_DMA.load(Relaxed) || self.port.backlog() < self.lead)
    }
}

impl embedded_io::Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let (line, uart) = (self.port.line(), self.port.uart());
        if !HAS_DMA.load(Relaxed) {
            for &byte in bytes {
                uart.dr().write(|w| w.dr().set(byte.into()));
            }
            return Ok(bytes.len());
        }
        let room = loop {
            if let room @ 1.. = TRANSMIT_RING - self.port.backlog() {
                break room;
            }
        };
        let at = line.queued.load(Relaxed) % TRANSMIT_RING;
        let count = bytes.len().min(room).min(TRANSMIT_RING - at);
        // SAFETY: these bytes of the ring have been sent, and are not queued yet.
        unsafe {
            line.outgoing
                .get()
                .cast::<u8>()
                .add(at)
                .copy_from_nonoverlapping(bytes.as_ptr(), count)
        };
        line.queued.fetch_add(count, Release);
        free(|_| self.port.send_more());
        Ok(count)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        while HAS_DMA.load(Relaxed) && self.port.backlog() > 0 {
            core::hint::spin_loop();
        }
        Ok(())
    }
}
