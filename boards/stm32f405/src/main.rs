//! The Pioneer switch on an STM32F405, with six UARTs as its ports. The same image boots in QEMU.

#![no_std]
#![no_main]

mod chip;
mod node;
mod uart;

use core::panic::PanicInfo;

use cortex_m_rt::entry;
use defmt_rtt as _;
use pioneer_protocol::BoardConfig;
use pioneer_protocol::management::Release;

use chip::Chip;
use node::Node;

#[entry]
fn main() -> ! {
    let config = BoardConfig::decode(chip::config_block()).unwrap_or_else(|error| {
        defmt::warn!("configuration block: {}; using the defaults", error);
        BoardConfig::default()
    });
    let mut chip = Chip::start(&config);
    let Release(major, minor, patch) = Release::CURRENT;
    defmt::info!(
        "switch {=str} started: firmware {=u16}.{=u16}.{=u16}, {=u32} baud",
        config.name(),
        major,
        minor,
        patch,
        config.baud()
    );

    let mut node = Node::new(&config, chip.entropy, chip.uarts, chip.leds);
    loop {
        chip.watchdog.feed();
        node.turn(chip.clock.now());
        chip::sleep_unless(|| node.has_work());
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    let message = info.message().as_str().unwrap_or_default();
    let (file, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    defmt::error!("panic at {=str}:{=u32} {=str}", file, line, message);
    chip::halt()
}
