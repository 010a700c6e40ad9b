//! What flashing a board will erase and write.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use pioneer_protocol::BoardConfig;
use pioneer_rig::{Image, LANES, Segment};

pub(super) const CHIP: &str = "STM32F405RG";

const FLASH_START: u32 = 0x0800_0000;
const SECTOR_KIB: [u32; 12] = [16, 16, 16, 16, 64, 128, 128, 128, 128, 128, 128, 128];
/// The slower of the two buses that clock the UARTs, and so the coarser divider.
const UART_CLOCK_HZ: u32 = 42_000_000;
/// A UART tolerates an error of about 3% in all, and part of that goes to the two oscillators.
const BAUD_TOLERANCE: f64 = 0.01;

pub(super) type KeyBlock = [u8; pioneer_update::manifest::KEY_BLOCK_LEN];

pub(crate) struct Plan {
    config: BoardConfig,
    firmware: Vec<Segment>,
    /// The configuration block, and the key for updates if there is one.
    identity: Vec<Segment>,
}

impl Plan {
    pub(super) fn new(
        firmware: &[Segment],
        config: BoardConfig,
        key: Option<KeyBlock>,
    ) -> Result<Self> {
        check_baud(config.baud())?;
        let segment = |address, bytes: &[u8]| Segment {
            address,
            bytes: bytes.to_vec(),
        };
        let mut identity = vec![segment(Image::CONFIG_ADDRESS, &config.encode())];
        identity.extend(key.map(|key| segment(Image::KEY_ADDRESS, &key)));
        Ok(Self {
            config,
            firmware: firmware.to_vec(),
            identity,
        })
    }

    pub(super) fn name(&self) -> &str {
        self.config.name()
    }

    pub(super) fn identity(&self) -> String {
        let (name, baud) = (self.name(), self.config.baud());
        let lanes = self.config.lanes().unwrap_or(LANES);
        let clock = match self.config.crystal_mhz() {
            Some(mhz) => format!("{mhz} MHz crystal"),
            None => "internal oscillator".to_owned(),
        };
        let key = if self.identity.len() > 1 {
            ", update key"
        } else {
            ""
        };
        format!("{name}, {lanes} lanes, {baud} baud, {clock}{key}")
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = &Segment> {
        self.firmware.iter().chain(&self.identity)
    }

    fn erases(&self) -> impl Iterator<Item = (usize, Range<u32>)> {
        sectors().enumerate().filter(|(_, sector)| {
            self.writes()
                .any(|write| write.address < sector.end && sector.start < end_of(write))
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "chip      {CHIP}")?;
        writeln!(f, "identity  {}", self.identity())?;
        for (number, sector) in self.erases() {
            let Range { start, end } = sector;
            let kib = (end - start) / 1024;
            writeln!(
                f,
                "erase     {start:#010x}..{end:#010x}  sector {number}, {kib} KiB"
            )?;
        }
        for write in self.writes() {
            let (start, end, size) = (write.address, end_of(write), write.bytes.len());
            let what = match start {
                Image::CONFIG_ADDRESS => "identity",
                Image::KEY_ADDRESS => "update key",
                _ => "firmware",
            };
            writeln!(
                f,
                "write     {start:#010x}..{end:#010x}  {what}, {size} bytes"
            )?;
        }
        write!(f, "then      verify and reset")
    }
}

fn end_of(segment: &Segment) -> u32 {
    segment.address + segment.bytes.len() as u32
}

pub(super) fn sectors() -> impl Iterator<Item = Range<u32>> {
    SECTOR_KIB.iter().scan(FLASH_START, |next, kib| {
        let start = *next;
        *next += kib * 1024;
        Some(start..*next)
    })
}

pub(super) fn check_baud(baud: u32) -> Result<()> {
    let nearest = UART_CLOCK_HZ / ((UART_CLOCK_HZ + baud / 2) / baud);
    ensure!(
        f64::from(nearest.abs_diff(baud)) <= f64::from(baud) * BAUD_TOLERANCE,
        "--baud {baud}: the chip cannot come within 1% of that; the nearest rate is {nearest}"
    );
    Ok(())
}
