//! A slot: an image, and what has become of it.
//!
//! A board's boot loader is never updated, so this layout is frozen. Numbers are little-endian.
//!
//! | Offset | Field | Written |
//! |---|---|---|
//! | 0 | a sequence number, higher in the newer slot | after the image |
//! | 4 | the image's length, a multiple of 4 | likewise |
//! | 8 | the image's CRC-32 | likewise |
//! | 12 | the CRC-32 of the 12 bytes before | likewise |
//! | 16 | [`Mark::Tried`] | by the boot loader, just before the trial |
//! | 20 | [`Mark::Confirmed`] | by the image on trial |
//! | 24 | [`Mark::Failed`] | by the boot loader, after an unconfirmed trial or repeated crashes |
//! | 32 | the image | |

use crate::checksum;
use crate::flash::{Area, Flash, FlashError};

pub(crate) const IMAGE_AT: usize = 32;
const ERASED: u32 = u32::MAX;

/// A word that is cleared once. Each is its offset.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    Tried = 16,
    Confirmed = 20,
    Failed = 24,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Untried,
    OnTrial,
    Confirmed,
    Failed,
}

/// A slot that holds a whole image.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub(crate) area: Area,
    pub(crate) sequence: u32,
    pub(crate) len: usize,
    #[cfg_attr(not(feature = "updater"), expect(dead_code))]
    pub(crate) build: u32,
    pub(crate) state: State,
}

impl Slot {
    /// The slots that hold a whole image, the newer first.
    pub(crate) fn all<F: Flash>(flash: &F) -> impl Iterator<Item = Self> + use<F> {
        let mut slots = [Area::SlotA, Area::SlotB].map(|area| Self::read(flash, area));
        if slots[0].map(|slot| slot.sequence) < slots[1].map(|slot| slot.sequence) {
            slots.reverse();
        }
        slots.into_iter().flatten()
    }

    fn read(flash: &impl Flash, area: Area) -> Option<Self> {
        let bytes = flash.read(area);
        let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at / 4]);
        let (sequence, len, build) = (word(0), word(4) as usize, word(8));
        let is_whole = word(12) == checksum(&bytes[..12])
            && fits(flash, len)
            && checksum(&bytes[IMAGE_AT..][..len]) == build;
        // A mark that was cut short counts in whichever way leads back to the old image.
        let state = match [Mark::Tried, Mark::Confirmed, Mark::Failed].map(|at| word(at as usize)) {
            [_, 0, ERASED] => State::Confirmed,
            [ERASED, _, ERASED] => State::Untried,
            [_, _, ERASED] => State::OnTrial,
            _ => State::Failed,
        };
        is_whole.then_some(Self {
            area,
            sequence,
            len,
            build,
            state,
        })
    }
}

pub(crate) fn fits(flash: &impl Flash, len: usize) -> bool {
    (1..=flash.read(Area::Run).len()).contains(&len) && len.is_multiple_of(4)
}

pub(crate) fn mark(flash: &mut impl Flash, area: Area, mark: Mark) -> Result<(), FlashError> {
    crate::flash::write(flash, area, mark as usize, &[0; 4])
}

/// Spoils the record first, since an erase that is cut short may set the marks' bits and no others.
#[cfg(feature = "updater")]
pub(crate) fn erase(flash: &mut impl Flash, area: Area) -> Result<(), FlashError> {
    flash.write(area, 0, &[0; Mark::Tried as usize])?;
    flash.erase(area)
}

/// Makes the `len` bytes that have been written to a slot its image.
#[cfg(feature = "updater")]
pub(crate) fn seal(
    flash: &mut impl Flash,
    area: Area,
    sequence: u32,
    len: usize,
) -> Result<(), FlashError> {
    let build = checksum(&flash.read(area)[IMAGE_AT..][..len]);
    let mut record = [sequence, len as u32, build, 0].map(u32::to_le_bytes);
    record[3] = checksum(record[..3].as_flattened()).to_le_bytes();
    crate::flash::write(flash, area, 0, record.as_flattened())
}
