//! What a boot loader does.

use crate::flash::{self, Area, Flash, FlashError};
use crate::slot::{self, IMAGE_AT, Mark, Slot, State};

/// Puts the image that is to run into [`Area::Run`]: the newest that is confirmed, or has yet to
/// have its trial. With neither, as after flashing through a probe, what is there stays.
///
/// # Errors
///
/// If the flash fails. [`Area::Run`] may then hold part of an image, so start again.
pub fn boot(flash: &mut impl Flash) -> Result<(), FlashError> {
    for slot in Slot::all(flash) {
        match slot.state {
            State::Confirmed => return install(flash, &slot),
            State::Untried => {
                // An image whose trial cannot be noted gets none, or it might get one for ever.
                if install(flash, &slot)
                    .and_then(|()| slot::mark(flash, slot.area, Mark::Tried))
                    .is_ok()
                {
                    return Ok(());
                }
            }
            // Without the mark the slot is passed over just the same.
            State::OnTrial => _ = slot::mark(flash, slot.area, Mark::Failed),
            State::Failed => {}
        }
    }
    Ok(())
}

fn install(flash: &mut impl Flash, slot: &Slot) -> Result<(), FlashError> {
    let end = IMAGE_AT + slot.len;
    if flash
        .read(Area::Run)
        .starts_with(&flash.read(slot.area)[IMAGE_AT..end])
    {
        return Ok(());
    }
    flash.erase(Area::Run)?;
    let mut done = 0;
    while done < slot.len {
        done += flash::copy(flash, (slot.area, IMAGE_AT + done..end), (Area::Run, done))?;
    }
    Ok(())
}
