//! The seam to a chip's flash.

use core::ops::Range;

/// A part of flash that is erased as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// Where the firmware runs.
    Run,
    /// The first slot. Each is at least 32 bytes longer than [`Area::Run`].
    SlotA,
    /// The second slot.
    SlotB,
}

/// The flash reported an error, or does not hold what was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlashError;

/// NOR flash, in which a write only clears bits, and a word may be written again.
pub trait Flash {
    /// All the bytes of an area.
    fn read(&self, area: Area) -> &[u8];

    /// Sets every bit of an area.
    ///
    /// # Errors
    ///
    /// If the flash reports one.
    fn erase(&mut self, area: Area) -> Result<(), FlashError>;

    /// Writes whole words of 4 bytes, in order.
    ///
    /// # Errors
    ///
    /// If the flash reports one.
    fn write(&mut self, area: Area, offset: usize, bytes: &[u8]) -> Result<(), FlashError>;
}

/// The most that [`copy`] takes at once.
pub(crate) const PIECE: usize = 512;

/// Writes, and reads back.
pub(crate) fn write(
    flash: &mut impl Flash,
    area: Area,
    offset: usize,
    bytes: &[u8],
) -> Result<(), FlashError> {
    flash.write(area, offset, bytes)?;
    let holds = flash.read(area)[offset..].starts_with(bytes);
    holds.then_some(()).ok_or(FlashError)
}

/// Copies the first piece of `range` to `offset` of another area, and says how long that is.
pub(crate) fn copy(
    flash: &mut impl Flash,
    (from, range): (Area, Range<usize>),
    (to, offset): (Area, usize),
) -> Result<usize, FlashError> {
    let piece = &mut [0; PIECE][..range.len().min(PIECE)];
    piece.copy_from_slice(&flash.read(from)[range.start..][..piece.len()]);
    write(flash, to, offset, piece).map(|()| piece.len())
}
