//! How fast a link carries data: one table for Fibre Channel and InfiniBand.
//!
//! A link's name gives its signalling rate, of which the line coding takes a share. QDR and FDR10
//! both go by "10 Gb/s", yet FDR10 carries a quarter more. Everything here is the *data* rate.

use core::fmt;
use core::str::FromStr;

/// One generation of link, as it runs on a single physical lane.
#[derive(PartialEq, Eq, Hash)]
struct Speed {
    name: &'static str,
    data_bits_per_second: u64,
    widths: &'static [u8],
}

const SERIAL: &[u8] = &[1];
const INFINIBAND: &[u8] = &[1, 2, 4, 8, 12];

const fn coded_8b10b(kilobaud: u64) -> u64 {
    kilobaud * 1000 * 8 / 10
}

const fn coded_64b66b(kilobaud: u64) -> u64 {
    kilobaud * 1000 * 64 / 66
}

const fn speed(name: &'static str, data_bits_per_second: u64, widths: &'static [u8]) -> Speed {
    Speed {
        name,
        data_bits_per_second,
        widths,
    }
}

const SPEEDS: [Speed; 15] = [
    speed("1GFC", coded_8b10b(1_062_500), SERIAL),
    speed("2GFC", coded_8b10b(2_125_000), SERIAL),
    speed("4GFC", coded_8b10b(4_250_000), SERIAL),
    speed("8GFC", coded_8b10b(8_500_000), SERIAL),
    speed("16GFC", coded_64b66b(14_025_000), SERIAL),
    // 256b/257b with its error correction costs exactly what 64b/66b does.
    speed("32GFC", coded_64b66b(28_050_000), SERIAL),
    speed("SDR", coded_8b10b(2_500_000), INFINIBAND),
    speed("DDR", coded_8b10b(5_000_000), INFINIBAND),
    speed("QDR", coded_8b10b(10_000_000), INFINIBAND),
    speed("FDR10", coded_64b66b(10_312_500), INFINIBAND),
    speed("FDR", coded_64b66b(14_062_500), INFINIBAND),
    speed("EDR", coded_64b66b(25_781_250), INFINIBAND),
    // From HDR on, the signalling rate is chosen to leave a round data rate.
    speed("HDR", 50_000_000_000, INFINIBAND),
    speed("NDR", 100_000_000_000, INFINIBAND),
    speed("XDR", 200_000_000_000, INFINIBAND),
];

/// The speed and width of a link, written `4xEDR` or `8GFC`.
///
/// ```
/// use pioneer_protocol::LinkRate;
///
/// let rate: LinkRate = "4xQDR".parse()?;
/// assert_eq!(rate.bits_per_second(), 32_000_000_000);
/// # Ok::<(), pioneer_protocol::UnknownLinkRate>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LinkRate {
    /// An index into `SPEEDS`.
    speed: u8,
    width: u8,
}

impl LinkRate {
    /// The rate of a speed such as `"EDR"`, in any case, on `width` physical lanes.
    ///
    /// # Errors
    ///
    /// If the speed is unknown, or no link of that speed has this width.
    pub fn new(speed: &str, width: u8) -> Result<Self, UnknownLinkRate> {
        (0..)
            .zip(&SPEEDS)
            .find(|(_, row)| row.name.eq_ignore_ascii_case(speed) && row.widths.contains(&width))
            .map(|(speed, _)| Self { speed, width })
            .ok_or(UnknownLinkRate)
    }

    /// The data rate in one direction, after line coding.
    pub const fn bits_per_second(self) -> u64 {
        SPEEDS[self.speed as usize].data_bits_per_second * self.width as u64
    }

    /// The number of physical lanes: 4 for `4xEDR`.
    pub const fn width(self) -> u8 {
        self.width
    }
}

/// 32GFC: the rate of a link whose rate nobody has stated.
impl Default for LinkRate {
    fn default() -> Self {
        Self { speed: 5, width: 1 }
    }
}

/// An InfiniBand speed with no width means 4x, as it does on a price list.
impl FromStr for LinkRate {
    type Err = UnknownLinkRate;

    fn from_str(text: &str) -> Result<Self, UnknownLinkRate> {
        let with_width = text
            .split_once(['x', 'X'])
            .and_then(|(width, speed)| Some((width.parse().ok()?, speed)));
        match with_width {
            Some((width, speed)) => Self::new(speed.trim_start(), width),
            None => Self::new(text, 4).or_else(|_| Self::new(text, 1)),
        }
    }
}

impl fmt::Display for LinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let speed = &SPEEDS[usize::from(self.speed)];
        if speed.widths != SERIAL {
            write!(f, "{}x", self.width)?;
        }
        f.write_str(speed.name)
    }
}

impl fmt::Debug for LinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A speed, or a width for that speed, that no link has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownLinkRate;

impl fmt::Display for UnknownLinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("unknown link rate: use 1GFC to 32GFC, or a width and SDR to XDR, as in 4xEDR")
    }
}

impl core::error::Error for UnknownLinkRate {}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::string::ToString;

    use super::*;

    #[test]
    fn rates_are_data_rates_and_print_as_they_parse() {
        for (name, megabits) in [
            ("1GFC", 850),
            ("2GFC", 1_700),
            ("4GFC", 3_400),
            ("8GFC", 6_800),
            ("16GFC", 13_600),
            ("32GFC", 27_200),
            ("1xSDR", 2_000),
            ("12xDDR", 48_000),
            ("4xQDR", 32_000),
            ("4xFDR10", 40_000),
            ("4xFDR", 54_545),
            ("8xEDR", 200_000),
            ("2xHDR", 100_000),
            ("4xNDR", 400_000),
            ("4xXDR", 800_000),
        ] {
            let rate: LinkRate = name.parse().unwrap();
            assert_eq!(rate.bits_per_second() / 1_000_000, megabits, "{name}");
            assert_eq!(rate.to_string(), name);
        }
    }

    #[test]
    fn a_bare_speed_has_its_usual_width() {
        assert_eq!("xdr".parse(), LinkRate::new("XDR", 4));
        assert_eq!("4X XDR".parse(), LinkRate::new("XDR", 4));
        assert_eq!("32gfc".parse(), Ok(LinkRate::default()));
    }

    #[test]
    fn impossible_rates_are_refused() {
        for name in ["", "4x", "4x???", "3xEDR", "4x8GFC", "300xSDR"] {
            assert_eq!(name.parse::<LinkRate>(), Err(UnknownLinkRate), "{name}");
        }
    }
}
