//! The Pioneer switch on an STM32F405, with six UARTs as its ports. The same image boots in QEMU.

#![no_std]
#![no_main]

mod chip;
mod crash;
mod log;
mod node;
mod service;

use cortex_m_rt::entry;
use defmt_rtt as _;
use pioneer_protocol::BoardConfig;
use pioneer_protocol::management::Release;

use chip::Chip;
use node::Node;
use service::Service;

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

    let seed = config.seed() as u32 ^ chip.entropy;
    let mut service = Service::start(chip.flash, chip.reset_cause, seed);
    let mut node = Node::new(&config, seed, chip.uarts, chip.leds);
    loop {
        chip::feed_watchdog();
        let now = chip.clock.now();
        let is_streaming = node.turn(now, &mut |query| service.answer(now, query));
        if !service.work(now) {
            chip.sleeper.sleep(is_streaming);
        }
    }
}
