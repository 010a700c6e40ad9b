//! A DMA stream that moves bytes between memory and a UART.
//!
//! The HAL's transfers own whole buffers, and cannot share a ring with the main loop.

use core::sync::atomic::{Ordering, fence};

use stm32f4xx_hal::pac::dma2::{RegisterBlock, ST};

const ENABLE: u32 = 1;
const ON_HALF: u32 = 1 << 3;
const ON_COMPLETE: u32 = 1 << 4;
const FROM_MEMORY: u32 = 1 << 6;
const CIRCULAR: u32 = 1 << 8;
const NEXT_ADDRESS: u32 = 1 << 10;
const HIGH_PRIORITY: u32 = 2 << 16;
const CHANNEL_SHIFT: u32 = 25;
const FLAGS: u32 = 0x3D;
/// Where each of a register's four streams has its flags.
const FLAGS_AT: [u32; 4] = [0, 6, 16, 22];

pub(super) struct Stream {
    controller: *const RegisterBlock,
    number: usize,
    channel: u32,
}

impl Stream {
    pub(super) const fn new(controller: *const RegisterBlock, number: usize, channel: u32) -> Self {
        Self {
            controller,
            number,
            channel,
        }
    }

    fn controller(&self) -> &RegisterBlock {
        // SAFETY: it is one of the chip's two, and each stream has one user.
        unsafe { &*self.controller }
    }

    fn registers(&self) -> &ST {
        self.controller().st(self.number)
    }

    /// Fills `ring` round and round from the register `data`, and interrupts twice a round.
    ///
    /// # Safety
    ///
    /// The ring must be static, and its bytes may change at any time.
    pub(super) unsafe fn fill_for_ever<T>(&self, data: *mut T, ring: *mut [u8]) {
        // A byte that waits to be received is lost, and one that waits to be sent is not.
        self.start(
            data.addr(),
            ring.addr(),
            ring.len(),
            CIRCULAR | ON_HALF | HIGH_PRIORITY,
        );
    }

    /// Sends `count` bytes to the register `data`, and then interrupts.
    ///
    /// # Safety
    ///
    /// The bytes must stay as they are until then.
    pub(super) unsafe fn send<T>(&self, bytes: *const u8, count: usize, data: *mut T) {
        self.start(data.addr(), bytes.addr(), count, FROM_MEMORY);
    }

    fn start(&self, data: usize, memory: usize, count: usize, mode: u32) {
        let stream = self.registers();
        let control = mode | NEXT_ADDRESS | ON_COMPLETE | self.channel << CHANNEL_SHIFT;
        fence(Ordering::Release);
        // SAFETY: the callers vouch for the addresses, and the rest are the manual's values.
        unsafe {
            stream.par().write(|w| w.bits(data as u32));
            stream.m0ar().write(|w| w.bits(memory as u32));
            stream.ndtr().write(|w| w.bits(count as u32));
            stream.cr().write(|w| w.bits(control));
            stream.cr().write(|w| w.bits(control | ENABLE));
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.registers().cr().read().en().bit()
    }

    /// The bytes that are left of this transfer, or of this round.
    pub(super) fn left(&self) -> usize {
        self.registers().ndtr().read().bits() as usize
    }

    /// Ends its interrupt. A stream does not start until this has been done.
    pub(super) fn clear_flags(&self) {
        let flags = FLAGS << FLAGS_AT[self.number % 4];
        // SAFETY: a one clears a flag, and a zero leaves the other streams' alone.
        unsafe {
            match self.number {
                0..4 => self.controller().lifcr().write(|w| w.bits(flags)),
                _ => self.controller().hifcr().write(|w| w.bits(flags)),
            }
        };
    }
}
