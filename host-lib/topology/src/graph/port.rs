//! What a dump says of a port, beyond its cable.

use std::fmt;
use std::ops::RangeInclusive;

use pioneer_protocol::{LinkRate, PortId};

use super::CableId;

/// The highest LID that a port can have.
pub const MAX_UNICAST_LID: u16 = 0xBFFF;
/// The highest LID mask control: a port has 2^LMC LIDs.
pub const MAX_LMC: u8 = 7;

/// The InfiniBand addresses of a switch or of an adapter's port, as far as they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The port GUID.
    pub guid: Option<u64>,
    /// The base LID as the file gives it, even if that is 0 or 65535.
    pub lid: Option<u16>,
    /// The LID mask control, which several formats leave out.
    pub lmc: Option<u8>,
}

impl Address {
    /// The LIDs that it answers to, unless it has none that can be routed.
    pub fn lids(self) -> Option<RangeInclusive<u16>> {
        let base = self.lid.filter(|lid| (1..=MAX_UNICAST_LID).contains(lid))?;
        Some(base..=base + ((1 << self.lmc.unwrap_or(0)) - 1))
    }

    /// Adds what `newer` knows. A GUID of zero means none.
    pub(crate) fn update(&mut self, newer: Self) {
        self.guid = newer.guid.filter(|&guid| guid != 0).or(self.guid);
        self.lid = newer.lid.or(self.lid);
        self.lmc = self.lmc.max(newer.lmc).map(|lmc| lmc.min(MAX_LMC));
    }
}

/// The logical state of a port. Only an active one carries data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortState {
    /// No link.
    Down,
    /// The link is up, and no subnet manager has configured it.
    Init,
    /// Configured, and not yet told to start.
    Armed,
    /// At work, or in a file that gives no states.
    #[default]
    Active,
}

impl PortState {
    /// Reads any tool's word for a state, such as `Initialize`, `INI` or `DWN`.
    pub(crate) fn from_word(word: &str) -> Option<Self> {
        match &*word.trim().get(..3)?.to_ascii_lowercase() {
            "dow" | "dwn" => Some(Self::Down),
            "ini" => Some(Self::Init),
            "arm" => Some(Self::Armed),
            "act" => Some(Self::Active),
            _ => None,
        }
    }
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Down => "down",
            Self::Init => "initialize",
            Self::Armed => "armed",
            Self::Active => "active",
        })
    }
}

/// A port that has a cable, an address or a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// Its number.
    pub number: PortId,
    /// Its cable.
    pub cable: Option<CableId>,
    /// Its addresses, on an adapter.
    pub address: Address,
    /// Its state.
    pub state: PortState,
    /// The rate that it reports, if that is above its cable's: the other end reports less.
    pub own_rate: Option<LinkRate>,
}

impl Port {
    pub(super) fn new(number: PortId) -> Self {
        Self {
            number,
            cable: None,
            address: Address::default(),
            state: PortState::Active,
            own_rate: None,
        }
    }
}

/// Orders rates by the data that they carry, and then by width.
pub fn rate_rank(rate: LinkRate) -> (u64, u8) {
    (rate.bits_per_second(), rate.width())
}
