//! The models for Renode keep the reference manual's rules. The board is blank, so no firmware helps.

use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use pioneer_rig::{BoardPort, BoardSource, Control, Emulation, Emulator};

const RCC: u32 = 0x4002_3800;
const FLASH: u32 = 0x4002_3C00;
const WATCHDOG: u32 = 0x4000_3000;
const TIM7: u32 = 0x4000_1400;
const USART2: u32 = 0x4000_4400;
const DMA1: u32 = 0x4002_6000;
const SRAM: u32 = 0x2000_0000;

struct Chip<'a>(&'a mut Control);

impl Chip<'_> {
    fn get(&mut self, address: u32) -> u32 {
        let mut bytes = [0; 4];
        self.0.read(address, &mut bytes).unwrap();
        u32::from_le_bytes(bytes)
    }

    fn set(&mut self, words: &[(u32, u32)]) {
        for &(address, word) in words {
            self.0.write(address, word).unwrap();
        }
    }

    fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !holds(self) {
            assert!(start.elapsed() < Duration::from_secs(120), "{what}");
            thread::sleep(Duration::from_millis(5));
        }
    }
}

/// One test, since a start of Renode takes seconds.
#[test]
fn flash_uart_dma_and_watchdog_keep_the_manuals_rules() {
    let source = BoardSource::Emulated(Emulation::new(Emulator::Renode, None));
    let mut board = source.start("blank").unwrap();
    let (_, mut port) = board.take_ports().remove(1);
    let chip = &mut Chip(board.control().unwrap().unwrap());
    flash_must_be_unlocked_only_clears_bits_and_erases_whole_sectors(chip);
    uart_needs_its_clock_and_overruns(chip, &mut port);
    dma_goes_round_its_ring_and_serves_only_its_own_channel(chip, &mut port);
    watchdog_resets_the_chip_and_leaves_its_flag_and_the_ram(chip);
    watchdog_takes_a_setting_five_counts_after_it_has_started(chip);
}

fn flash_must_be_unlocked_only_clears_bits_and_erases_whole_sectors(chip: &mut Chip) {
    let (key, status, control) = (FLASH + 0x04, FLASH + 0x0C, FLASH + 0x10);
    // The first and last words of sector 4, and the first of sector 5.
    let [first, last, beyond] = [0x0801_0000, 0x0801_FFFC, 0x0802_0000];
    chip.set(&[(control, 0x201), (first, 0)]);
    assert_eq!(
        [first, status, control].map(|at| chip.get(at)),
        [!0, 0x80, 1 << 31]
    );

    chip.set(&[(status, 0xF0), (key, 0x4567_0123), (key, 0xCDEF_89AB)]);
    chip.set(&[(control, 0x001), (first, 0)]);
    assert_eq!(
        [first, status].map(|at| chip.get(at)),
        [!0, 0x40],
        "a word in byte mode"
    );
    chip.set(&[
        (status, 0xF0),
        (control, 0x201),
        (first, 0xFF00),
        (first, 0x0FF0),
    ]);
    chip.set(&[(last, 1), (beyond, 2)]);
    assert_eq!([first, status].map(|at| chip.get(at)), [0x0F00, 0]);

    let start = Instant::now();
    chip.set(&[(control, 0x222), (control, 0x1_0222)]);
    chip.wait_until("the erase ends", |chip| chip.get(status) == 0);
    assert!(start.elapsed() > Duration::from_millis(450));
    assert_eq!([first, last, beyond].map(|at| chip.get(at)), [!0, !0, 2]);

    chip.set(&[
        (control, 1 << 31),
        (key, 1),
        (key, 0x4567_0123),
        (key, 0xCDEF_89AB),
    ]);
    assert_eq!(chip.get(control), 1 << 31, "a wrong key locks it for good");
}

fn uart_needs_its_clock_and_overruns(chip: &mut Chip, port: &mut BoardPort) {
    let set_up = [(USART2 + 0x08, 160), (USART2 + 0x0C, 0x200C)];
    chip.set(&set_up);
    assert_eq!(chip.get(USART2 + 0x0C), 0);
    chip.set(&[(RCC + 0x40, 1 << 17)]);
    chip.set(&set_up);

    port.write_all(b"abc").unwrap();
    chip.wait_until("the line is idle", |chip| chip.get(USART2) & 0x10 != 0);
    assert_eq!(
        [USART2, USART2 + 4, USART2].map(|at| chip.get(at)),
        [0xF8, b'a'.into(), 0xC0]
    );
    assert_eq!(chip.0.overruns().unwrap(), 2);
}

fn dma_goes_round_its_ring_and_serves_only_its_own_channel(chip: &mut Chip, port: &mut BoardPort) {
    let [receive, transmit] = [5, 6].map(|stream| DMA1 + 0x10 + 0x18 * stream);
    let start = |chip: &mut Chip, stream: u32, control: u32| {
        chip.set(&[
            (stream + 4, 4),
            (stream + 8, USART2 + 4),
            (stream + 12, SRAM),
            (stream, control),
        ]);
    };
    chip.set(&[(RCC + 0x30, 1 << 21), (USART2 + 0x14, 0xC0)]);
    start(chip, receive, 4 << 25 | 0x501);
    port.write_all(b"123456").unwrap();
    chip.wait_until("six bytes have come", |chip| {
        chip.get(SRAM).to_le_bytes() == *b"5634"
    });
    chip.wait_until("two places are left", |chip| chip.get(receive + 4) == 2);
    assert_eq!(chip.get(DMA1 + 4), 0x30 << 6, "half and whole");

    start(chip, transmit, 3 << 25 | 0x441);
    assert_eq!(chip.get(transmit + 4), 4, "channel 3 is not the UART's");
    chip.set(&[(transmit, 0), (DMA1 + 12, !0)]);
    start(chip, transmit, 4 << 25 | 0x441);
    let mut sent = Vec::new();
    chip.wait_until("four bytes have left", |_| {
        let _ = port.read_to_end(&mut sent);
        sent == b"5634"
    });
    assert_eq!(chip.get(transmit) & 1, 0);
}

fn watchdog_resets_the_chip_and_leaves_its_flag_and_the_ram(chip: &mut Chip) {
    let causes = RCC + 0x74;
    assert_eq!(chip.get(causes), 0x0E00_0000, "power-on");
    chip.set(&[(causes, 1 << 24), (SRAM, 7), (WATCHDOG + 8, 1)]);
    assert_eq!(chip.get(WATCHDOG + 8), 0xFFF, "it is locked");

    // A feed before the new reload value has reached the counter loads the old one.
    chip.set(&[(WATCHDOG, 0x5555), (WATCHDOG + 8, 1), (WATCHDOG, 0xAAAA)]);
    let start = Instant::now();
    chip.set(&[(WATCHDOG, 0xCCCC)]);
    chip.wait_until("the watchdog bites", |chip| chip.get(causes) != 0);
    assert!(start.elapsed() > Duration::from_millis(300));
    assert_eq!(
        [causes, SRAM, RCC + 0x40].map(|at| chip.get(at)),
        [0x2400_0000, 7, 0]
    );
}

fn watchdog_takes_a_setting_five_counts_after_it_has_started(chip: &mut Chip) {
    let (status, milliseconds) = (WATCHDOG + 12, TIM7 + 0x24);
    chip.set(&[
        (RCC + 0x40, 1 << 5),
        (TIM7 + 0x28, 15_999),
        (TIM7 + 0x14, 1),
        (TIM7, 1),
    ]);
    chip.set(&[(WATCHDOG, 0x5555), (WATCHDOG + 4, 6)]);
    chip.wait_until("time passes", |chip| chip.get(milliseconds) > 100);
    assert_eq!(chip.get(status), 1);

    let start = chip.get(milliseconds);
    chip.set(&[(WATCHDOG, 0xCCCC)]);
    chip.wait_until("the setting is taken", |chip| chip.get(status) == 0);
    // Five times 256 cycles of 47 kHz.
    assert!(chip.get(milliseconds).wrapping_sub(start) as u16 >= 27);
}
