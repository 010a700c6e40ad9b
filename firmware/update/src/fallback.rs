//! Giving up an image that was confirmed, and keeps crashing or hanging.

use core::time::Duration;

use crate::flash::{Flash, FlashError};
use crate::slot::{self, Mark, Slot, State};

/// Tells a count from what RAM holds after power-on.
const MAGIC: u32 = u32::from_le_bytes(*b"\0WDG");

/// The watchdog's resets in a row, in a word of RAM that no reset clears. Boot loaders are never
/// updated, so its form is frozen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct WatchdogResets(pub u32);

impl WatchdogResets {
    /// What an image stores once it has run for [`FORGOTTEN_AFTER`](Self::FORGOTTEN_AFTER).
    pub const NONE: Self = Self(MAGIC);
    /// So many end an image.
    pub const LIMIT: u32 = 3;
    /// An image that lasts this long has ample time to take an update.
    pub const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

    /// Counts this start. At the limit it marks the newer slot as failed, if the older holds a
    /// confirmed image for [`boot`](crate::boot) to return to.
    ///
    /// # Errors
    ///
    /// If the flash fails.
    pub fn count(&mut self, flash: &mut impl Flash, by_watchdog: bool) -> Result<(), FlashError> {
        let before = Some(self.0 ^ MAGIC).filter(|&count| count < Self::LIMIT);
        let count = u32::from(by_watchdog) * (before.unwrap_or(0) + 1);
        *self = Self(MAGIC ^ (count % Self::LIMIT));
        if count < Self::LIMIT {
            return Ok(());
        }
        let mut confirmed = Slot::all(flash).filter(|slot| slot.state == State::Confirmed);
        match (confirmed.next(), confirmed.next()) {
            (Some(newer), Some(_)) => slot::mark(flash, newer.area, Mark::Failed),
            _ => Ok(()),
        }
    }
}
