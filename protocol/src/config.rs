//! The configuration block that a board keeps in flash, apart from its firmware.
//!
//! Version 1 has 60 bytes, with numbers little-endian. The magic and the version stay where they
//! are in every version.
//!
//! | Offset | Size | Field |
//! |---|---|---|
//! | 0 | 6 | `PIONCF` |
//! | 6 | 1 | version |
//! | 7 | 1 | the crystal in MHz, or 0 for the internal oscillator |
//! | 8 | 32 | the name in UTF-8, padded with zeros |
//! | 40 | 4 | baud rate |
//! | 44 | 8 | seed |
//! | 52 | 1 | the most lanes to offer, or 0 for all that the board has |
//! | 53 | 3 | zeros |
//! | 56 | 4 | CRC-32 of the bytes before it |

use core::ops::{Range, RangeInclusive};

use crate::management::Name;

const MAGIC: &[u8] = b"PIONCF";
const VERSION: u8 = 1;
const ERASED: u8 = 0xFF;

const VERSION_AT: usize = 6;
const CRYSTAL_AT: usize = 7;
const NAME_AT: Range<usize> = 8..40;
const BAUD_AT: Range<usize> = 40..44;
const SEED_AT: Range<usize> = 44..52;
const LANES_AT: usize = 52;
const CRC_AT: Range<usize> = 56..60;

const _: () = assert!(NAME_AT.end - NAME_AT.start == Name::MAX_LEN);

const BAUD_RATES: RangeInclusive<u32> = 57_600..=2_000_000;
const CRYSTALS_MHZ: RangeInclusive<u8> = 4..=26;

/// Why a configuration cannot be made or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ConfigError {
    /// The flash is erased.
    #[error("no configuration block has been written")]
    Blank,
    /// The magic or the CRC is wrong.
    #[error("the configuration block is damaged")]
    Damaged,
    /// A later release wrote the block.
    #[error("the configuration block has version {0}, which this release cannot read")]
    Version(u8),
    /// The name is empty, too long or not printable.
    #[error("a board's name is 1 to {} bytes of printable text", Name::MAX_LEN)]
    Name,
    /// The baud rate is out of range.
    #[error("the baud rate must be from {} to {}", BAUD_RATES.start(), BAUD_RATES.end())]
    Baud,
    /// The crystal is out of range.
    #[error("the crystal must be from {} to {} MHz", CRYSTALS_MHZ.start(), CRYSTALS_MHZ.end())]
    Crystal,
    /// No lanes were asked for.
    #[error("a link needs at least one lane")]
    Lanes,
}

/// A board's identity and line settings. The default is a board named `s0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoardConfig {
    name: Name,
    baud: u32,
    crystal_mhz: Option<u8>,
    lanes: Option<u8>,
    seed: u64,
}

impl BoardConfig {
    /// The length of an encoded block.
    pub const LEN: usize = CRC_AT.end;
    /// The baud rate unless another is set.
    pub const DEFAULT_BAUD: u32 = 460_800;

    /// A board with this name and the default settings.
    ///
    /// # Errors
    ///
    /// If the name is empty, has a control character, or is longer than [`Name::MAX_LEN`] bytes.
    pub fn new(name: &str) -> Result<Self, ConfigError> {
        if !(1..=Name::MAX_LEN).contains(&name.len())
            || name.bytes().any(|byte| byte.is_ascii_control())
        {
            return Err(ConfigError::Name);
        }
        Ok(Self {
            name: Name::new(name),
            baud: Self::DEFAULT_BAUD,
            crystal_mhz: None,
            lanes: None,
            seed: 0,
        })
    }

    /// Sets the baud rate of every port.
    ///
    /// # Errors
    ///
    /// If `baud` is not from 57,600 to 2,000,000.
    pub fn with_baud(self, baud: u32) -> Result<Self, ConfigError> {
        if !BAUD_RATES.contains(&baud) {
            return Err(ConfigError::Baud);
        }
        Ok(Self { baud, ..self })
    }

    /// Clocks the board from a crystal instead of its internal oscillator.
    ///
    /// # Errors
    ///
    /// If `mhz` is not from 4 to 26.
    pub fn with_crystal_mhz(mut self, mhz: u8) -> Result<Self, ConfigError> {
        if !CRYSTALS_MHZ.contains(&mhz) {
            return Err(ConfigError::Crystal);
        }
        self.crystal_mhz = Some(mhz);
        Ok(self)
    }

    /// Has the board offer its links no more lanes than this.
    ///
    /// # Errors
    ///
    /// If `lanes` is 0.
    pub fn with_lanes(mut self, lanes: u8) -> Result<Self, ConfigError> {
        if lanes == 0 {
            return Err(ConfigError::Lanes);
        }
        self.lanes = Some(lanes);
        Ok(self)
    }

    /// Sets a random number, which the board mixes into the nonces of its links.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The switch's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The baud rate of every port.
    pub fn baud(&self) -> u32 {
        self.baud
    }

    /// The crystal's frequency, if the board is to use one.
    pub fn crystal_mhz(&self) -> Option<u8> {
        self.crystal_mhz
    }

    /// The most lanes to offer, if that is not all that the board has.
    pub fn lanes(&self) -> Option<u8> {
        self.lanes
    }

    /// The number that [`Self::with_seed`] set.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The block, in the current version.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut block = [0; Self::LEN];
        block[..VERSION_AT].copy_from_slice(MAGIC);
        block[VERSION_AT] = VERSION;
        block[CRYSTAL_AT] = self.crystal_mhz.unwrap_or(0);
        block[NAME_AT][..self.name.len()].copy_from_slice(self.name.as_bytes());
        block[BAUD_AT].copy_from_slice(&self.baud.to_le_bytes());
        block[SEED_AT].copy_from_slice(&self.seed.to_le_bytes());
        block[LANES_AT] = self.lanes.unwrap_or(0);
        let crc = crc_of(&block);
        block[CRC_AT].copy_from_slice(&crc);
        block
    }

    /// Reads the block at the start of `flash`.
    ///
    /// # Errors
    ///
    /// If the block is erased, cut short, damaged or of another version, or a setting in it is out
    /// of range.
    pub fn decode(flash: &[u8]) -> Result<Self, ConfigError> {
        let block: &[u8; Self::LEN] = flash.first_chunk().ok_or(ConfigError::Damaged)?;
        // The chip's erased flash reads as ones, and QEMU's as zeros.
        if *block == [ERASED; Self::LEN] || *block == [0; Self::LEN] {
            return Err(ConfigError::Blank);
        } else if !block.starts_with(MAGIC) {
            return Err(ConfigError::Damaged);
        } else if block[VERSION_AT] != VERSION {
            return Err(ConfigError::Version(block[VERSION_AT]));
        } else if block[CRC_AT] != crc_of(block) {
            return Err(ConfigError::Damaged);
        }
        let name = block[NAME_AT].split(|&byte| byte == 0).next();
        let name = str::from_utf8(name.unwrap_or_default()).map_err(|_| ConfigError::Name)?;
        let mut config = Self::new(name)?
            .with_baud(u32::from_le_bytes(field(block, BAUD_AT)))?
            .with_seed(u64::from_le_bytes(field(block, SEED_AT)));
        config.lanes = Some(block[LANES_AT]).filter(|&lanes| lanes > 0);
        match block[CRYSTAL_AT] {
            0 => Ok(config),
            mhz => config.with_crystal_mhz(mhz),
        }
    }
}

impl Default for BoardConfig {
    fn default() -> Self {
        Self::new("s0").unwrap_or_else(|_| unreachable!())
    }
}

fn field<const N: usize>(block: &[u8; BoardConfig::LEN], at: Range<usize>) -> [u8; N] {
    core::array::from_fn(|index| block[at.start + index])
}

fn crc_of(block: &[u8; BoardConfig::LEN]) -> [u8; 4] {
    crate::codec::crc32(&[&block[..CRC_AT.start]]).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Boards keep these bytes, so every later release must read them.
    const VERSION_1: &[u8; 60] = b"PIONCF\x01\x08\
        leaf-7\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\
        \x00\xc2\x01\x00\x08\x07\x06\x05\x04\x03\x02\x01\x02\0\0\0\x54\xc6\x36\xcf";

    #[test]
    fn version_1_is_frozen() {
        let config = BoardConfig::new("leaf-7").unwrap();
        let config = config.with_baud(115_200).unwrap();
        let config = config.with_crystal_mhz(8).unwrap().with_lanes(2).unwrap();
        let config = config.with_seed(0x0102_0304_0506_0708);
        assert_eq!(&config.encode(), VERSION_1);
        assert_eq!(BoardConfig::decode(VERSION_1), Ok(config));
    }

    #[test]
    fn every_changed_byte_and_every_shorter_block_is_refused() {
        for at in 0..BoardConfig::LEN {
            assert!(BoardConfig::decode(&VERSION_1[..at]).is_err());
            for change in 1..=u8::MAX {
                let mut block = *VERSION_1;
                block[at] ^= change;
                assert!(BoardConfig::decode(&block).is_err());
            }
        }
    }

    #[test]
    fn any_field_under_a_good_crc_gives_a_value_or_an_error() {
        for at in CRYSTAL_AT..CRC_AT.start {
            for value in 0..=u8::MAX {
                let mut block = *VERSION_1;
                block[at] = value;
                let crc = crc_of(&block);
                block[CRC_AT].copy_from_slice(&crc);
                if let Ok(config) = BoardConfig::decode(&block) {
                    assert_eq!(BoardConfig::decode(&config.encode()), Ok(config));
                }
            }
        }
    }

    #[test]
    fn a_name_that_does_not_fit_is_refused_and_not_cut() {
        let long = "a-name-of-thirty-three-characters";
        assert_eq!(BoardConfig::new(long), Err(ConfigError::Name));
        assert_eq!(BoardConfig::new(&long[1..]).unwrap().name(), &long[1..]);
    }

    #[test]
    fn erased_flash_and_a_later_version_are_told_from_damage() {
        assert_eq!(BoardConfig::decode(&[0xFF; 64]), Err(ConfigError::Blank));
        let mut block = *VERSION_1;
        block[VERSION_AT] = 2;
        assert_eq!(BoardConfig::decode(&block), Err(ConfigError::Version(2)));
    }
}
