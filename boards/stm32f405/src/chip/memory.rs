//! What `memory.x` lays out in flash beside the code.

use pioneer_protocol::BoardConfig;
use pioneer_update::manifest::{KEY_BLOCK_AT, KEY_BLOCK_LEN};

macro_rules! boot_loader {
    () => {
        include_bytes!(concat!(env!("OUT_DIR"), "/boot.bin"))
    };
}

#[used]
#[unsafe(link_section = ".boot")]
static BOOT_LOADER: [u8; boot_loader!().len()] = *boot_loader!();

#[used]
#[unsafe(link_section = ".padding")]
static PADDING: u32 = 0;

// Whatever tool flashes the ELF file thus empties both slots. Otherwise the boot loader would
// replace the image with the last update.
#[used]
#[unsafe(link_section = ".slot_a")]
static EMPTY_SLOT_A: [u32; 4] = [0; _];
#[used]
#[unsafe(link_section = ".slot_b")]
static EMPTY_SLOT_B: [u32; 4] = [0; _];

#[repr(C)]
struct Identity {
    config: [u8; KEY_BLOCK_AT],
    key: [u8; KEY_BLOCK_LEN],
}

// SAFETY: `memory.x` puts the first at the start of a sector of flash. That can always be read, any
// value is a byte, and nothing writes to it while the firmware runs. The others have no size.
unsafe extern "C" {
    safe static PIONEER_CONFIG: Identity;
    safe static PIONEER_IMAGE: [u8; 0];
    safe static PIONEER_IMAGE_END: [u8; 0];
}

/// The bytes where `pioneer flash` puts the configuration block.
pub(crate) fn config_block() -> &'static [u8] {
    &PIONEER_CONFIG.config[..BoardConfig::LEN]
}

/// The bytes where it puts the key for updates.
pub(crate) fn key_block() -> &'static [u8; KEY_BLOCK_LEN] {
    &PIONEER_CONFIG.key
}

/// The running image.
pub(crate) fn image() -> &'static [u8] {
    let [start, end] = [&PIONEER_IMAGE, &PIONEER_IMAGE_END].map(|symbol| symbol.as_ptr().addr());
    // SAFETY: this flash can always be read, and only the boot loader changes it.
    unsafe { core::slice::from_raw_parts(start as *const u8, end - start) }
}
