//! The NIC's port on fixed storage, echoing each peer's stream back to it.
//!
//! `cargo xtask lint` links this, to show that the port needs no heap and fits the chip. It is not
//! for flashing: `black_box` stands where a board has its UART, its clock and its routes.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::time::Duration;

use cortex_m_rt::entry;
use pioneer_nic::{Fixed, Notice, Port, Routing};
use pioneer_protocol::management::Name;
use pioneer_protocol::token::{Request, Role};
use pioneer_protocol::{HostId, Instant, link};
use {defmt_rtt as _, stm32f4xx_hal as _};

const LANES: usize = 4;
const PEERS: usize = 6;
const EVENTS: usize = 16;
const WINDOW: usize = 1024;
const LINK: link::Config = link::Config::new(Role::Nic, LANES as u8, 512);
const MEMORY: usize = LINK.memory();

type ChipPort = Port<Fixed<LANES, PEERS, EVENTS, WINDOW>, &'static mut [u8]>;

const _: () = assert!(
    MEMORY + size_of::<ChipPort>() <= 24 * 1024,
    "the port outgrows the 24 KiB that docs/boards.md states"
);

struct Routes;

impl Routing for Routes {
    fn request(&self, _: HostId, _: HostId) -> Option<Request> {
        black_box(None)
    }
}

#[entry]
fn main() -> ! {
    let memory = defmt::unwrap!(cortex_m::singleton!(: [u8; MEMORY] = [0; MEMORY]));
    let hold = Duration::from_secs(2);
    let mut port = ChipPort::with_memory(HostId(0), Name::new("h0"), LINK, 1, hold, memory);
    let mut unread: &[u8] = &[];
    loop {
        let now = black_box(Instant::ZERO);
        if port.try_receive(now, &mut unread, &mut |_| {}).is_ok() {
            unread = black_box(&[]);
        }
        while let Some(notice) = port.next_notice() {
            if let Notice::Readable(peer) | Notice::Writable(peer) = notice {
                echo(&mut port, now, peer);
            }
        }
        port.transmit(now, &Routes, &mut |bytes| _ = black_box(bytes));
        black_box(port.next_timeout());
    }
}

fn echo(port: &mut ChipPort, now: Instant, peer: HostId) {
    let mut bytes = [0; WINDOW];
    let len = port.peek(peer).len();
    bytes[..len].copy_from_slice(port.peek(peer));
    let written = port.write(now, peer, &bytes[..len]);
    port.consume(peer, written);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    cortex_m::asm::udf()
}
