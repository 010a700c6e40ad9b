//! How fast a run's links are, as `--link-rate` spells it.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use pioneer_protocol::LinkRate;

use crate::{CableId, Topology};

const BITS_PER_SECOND: RangeInclusive<f64> = 1e5..=1e14;
const PREFIXES: [(&str, f64); 4] = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
const EXPECTED: &str = "give a name such as 1GFC or 4xHDR, a data rate such as 200Mb/s or 100Gb/s, \
                        or `cables` for the topology's own";

/// The data rate of every link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rates {
    /// Each has its cable's rate, or the default if that is unknown.
    Cables,
    /// All have this one.
    Named(LinkRate),
    /// All carry this many bits a second.
    Bits(u64),
}

impl Rates {
    /// The data rate of each link of `cable`.
    pub fn bits_per_second(self, topology: &Topology, cable: CableId) -> u64 {
        match self {
            Self::Cables => (topology.cable(cable).rate().unwrap_or_default()).bits_per_second(),
            Self::Named(rate) => rate.bits_per_second(),
            Self::Bits(bits) => bits,
        }
    }

    /// The rate of every cable, in order.
    pub fn of_cables(self, topology: &Topology) -> impl Iterator<Item = u64> {
        let cables = (0..topology.cables().len() as u32).map(CableId);
        cables.map(move |cable| self.bits_per_second(topology, cable))
    }

    /// The same rates, by their name if every cable has the same.
    pub fn resolved(self, topology: &Topology) -> Self {
        let mut rates = (topology.cables().iter()).map(|cable| cable.rate().unwrap_or_default());
        match rates.next() {
            Some(first) if self == Self::Cables && rates.all(|it| it == first) => {
                Self::Named(first)
            }
            _ => self,
        }
    }
}

impl FromStr for Rates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("cables") {
            return Ok(Self::Cables);
        } else if let Ok(rate) = text.parse() {
            return Ok(Self::Named(rate));
        } else if text.ends_with("B/s") || text.ends_with("Bps") {
            return Err("a capital B means bytes; give bits, as in 800Mb/s for 100 MB/s".into());
        }
        let lower = text.to_ascii_lowercase();
        let units = ["b/s", "bit/s", "bps", "bit"];
        let amount = units.iter().find_map(|unit| lower.strip_suffix(unit));
        let bits = PREFIXES
            .iter()
            .chain(&[("", 1.0)])
            .find_map(|(prefix, size)| {
                let number = amount?.strip_suffix(&prefix.to_ascii_lowercase())?;
                Some(number.trim().parse::<f64>().ok()? * size)
            });
        match bits.ok_or(EXPECTED)? {
            bits if BITS_PER_SECOND.contains(&bits) => Ok(Self::Bits(bits.round() as u64)),
            _ => Err("a link carries from 100kb/s to 100Tb/s".into()),
        }
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Cables => f.write_str("cables"),
            Self::Named(rate) => rate.fmt(f),
            Self::Bits(bits) => {
                let fits = PREFIXES.into_iter().find(|&(_, size)| bits as f64 >= size);
                let (prefix, size) = fits.unwrap_or(("", 1.0));
                write!(f, "{}{prefix}b/s", bits as f64 / size)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_print_as_they_parse() {
        for text in ["1GFC", "4xHDR", "200Mb/s", "2.5Gb/s", "100kb/s", "cables"] {
            assert_eq!(text.parse::<Rates>().unwrap().to_string(), text);
        }
        for text in ["40Mb/s", "40 Mb/s", "40mbit", "40Mbps", "0.04Gbit/s"] {
            assert_eq!(text.parse(), Ok(Rates::Bits(40_000_000)), "{text}");
        }
    }

    #[test]
    fn misspelt_rates_name_the_cause() {
        for (text, cause) in [
            ("100", "such as 200Mb/s"),
            ("3xHDR", "such as 1GFC"),
            ("1,5Gb/s", "such as 200Mb/s"),
            ("100MB/s", "means bytes"),
            ("0Mb/s", "from 100kb/s"),
            ("-1Gb/s", "from 100kb/s"),
            ("NaNGb/s", "from 100kb/s"),
        ] {
            let error = text.parse::<Rates>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
