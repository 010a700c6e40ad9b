//! A UART with a queue each way between its interrupt and the main loop. No chip is named here.

use core::convert::Infallible;

use embedded_hal_nb::{nb, serial};
use heapless::spsc::{Consumer, Producer, Queue};

/// The main loop may be away for 44 ms at the default baud rate before bytes are lost.
const RECEIVE_QUEUE: usize = 2048;
/// Short, so that a token or an ack does not wait long behind data.
const TRANSMIT_QUEUE: usize = 64;

pub(crate) struct Queues {
    received: Queue<u8, RECEIVE_QUEUE>,
    to_send: Queue<u8, TRANSMIT_QUEUE>,
}

impl Queues {
    pub(crate) const fn new() -> Self {
        Self {
            received: Queue::new(),
            to_send: Queue::new(),
        }
    }

    /// `raise` must make the UART's interrupt run.
    pub(crate) fn split<S>(&'static mut self, serial: S, raise: fn()) -> (Uart, Handler<S>) {
        let (receive, received) = self.received.split();
        let (send, to_send) = self.to_send.split();
        let uart = Uart {
            received,
            send,
            raise,
        };
        let handler = Handler {
            serial,
            receive,
            to_send,
        };
        (uart, handler)
    }
}

/// The interrupt's side.
pub(crate) struct Handler<S> {
    pub(crate) serial: S,
    receive: Producer<'static, u8>,
    to_send: Consumer<'static, u8>,
}

impl<S: serial::Read + serial::Write> Handler<S> {
    /// Moves the bytes that can move now, and says whether any are left to send.
    pub(crate) fn serve(&mut self) -> bool {
        // A byte lost to an overrun, noise or a full queue fails the link's CRC, and is resent.
        if let Ok(byte) = self.serial.read() {
            let _ = self.receive.enqueue(byte);
        }
        while let Some(&byte) = self.to_send.peek() {
            if let Err(nb::Error::WouldBlock) = self.serial.write(byte) {
                return true;
            }
            self.to_send.dequeue();
        }
        false
    }
}

/// The main loop's side. As `embedded-io` requires, a read or a write waits unless it is ready.
pub(crate) struct Uart {
    received: Consumer<'static, u8>,
    send: Producer<'static, u8>,
    raise: fn(),
}

impl embedded_io::ErrorType for Uart {
    type Error = Infallible;
}

impl embedded_io::ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.received.ready())
    }
}

impl embedded_io::Read for Uart {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        while !buffer.is_empty() && !self.received.ready() {}
        let bytes = core::iter::from_fn(|| self.received.dequeue());
        let copied = buffer.iter_mut().zip(bytes).map(|(to, byte)| *to = byte);
        Ok(copied.count())
    }
}

impl embedded_io::WriteReady for Uart {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.send.ready())
    }
}

impl embedded_io::Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        while !bytes.is_empty() && !self.send.ready() {}
        let queued = bytes.iter().map_while(|&byte| self.send.enqueue(byte).ok());
        let count = queued.count();
        (self.raise)();
        Ok(count)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        while !self.send.is_empty() {}
        Ok(())
    }
}
