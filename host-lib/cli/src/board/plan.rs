//! What flashing a board will erase and write.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use pioneer_rig::{Image, LANES, Segment};

use super::identity::{Identity, Stored};

pub(super) const CHIP: &str = "STM32F405RG";

const FLASH_START: u32 = 0x0800_0000;
const SECTOR_KIB: [u32; 12] = [16, 16, 16, 16, 64, 128, 128, 128, 128, 128, 128, 128];
/// The slower of the two buses that clock the UARTs, and so the coarser divider.
const UART_CLOCK_HZ: u32 = 42_000_000;
/// A UART tolerates an error of about 3% in all, and part of that goes to the two oscillators.
const BAUD_TOLERANCE: f64 = 0.01;

pub(crate) struct Plan {
    identity: Identity,
    /// Each erases the sectors that it touches, and is verified before the next begins.
    steps: Vec<Vec<Segment>>,
}

impl Plan {
    pub(super) fn new(firmware: &[Segment], identity: Identity, stored: &Stored) -> Result<Self> {
        check_baud(identity.config.baud())?;
        let mut steps = stored.steps_to(&identity);
        steps.push(firmware.to_vec());
        Ok(Self { identity, steps })
    }

    pub(super) fn name(&self) -> &str {
        self.identity.config.name()
    }

    pub(super) fn identity(&self) -> String {
        let (name, baud) = (self.name(), self.identity.config.baud());
        let lanes = self.identity.config.lanes().unwrap_or(LANES);
        let clock = match self.identity.config.crystal_mhz() {
            Some(mhz) => format!("{mhz} MHz crystal"),
            None => "internal oscillator".to_owned(),
        };
        let key = if self.identity.key.is_some() {
            ", update key"
        } else {
            ""
        };
        format!("{name}, {lanes} lanes, {baud} baud, {clock}{key}")
    }

    #[cfg_attr(not(feature = "probe"), expect(dead_code))]
    pub(super) fn steps(&self) -> &[Vec<Segment>] {
        &self.steps
    }

    fn writes(&self) -> impl Iterator<Item = &Segment> {
        self.steps.iter().flatten()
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
