//! The firmware image: where it is, and whether it is one.

use std::env;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::elf::{ELFMAG, EM_ARM, PT_LOAD};
use object::read::elf::{ElfFile32, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol};
use tracing::debug;

use super::{BoardError, open_file};

const FILE_NAME: &str = "pioneer-stm32f405.elf";
const PATH_VARIABLE: &str = "PIONEER_FIRMWARE";
/// From the running program: beside it, in Cargo's `target`, and in an installed package.
const FOLDERS: [&str; 5] = [
    ".",
    "../firmware",
    "../../firmware",
    "../share/pioneer",
    "../lib/pioneer",
];
const CODE: Range<u32> = 0x0800_0000..Image::CONFIG_ADDRESS;
/// The linker script defines it, so it marks an image as Pioneer's.
const CONFIG_SYMBOL: &str = "PIONEER_CONFIG";

type Elf<'a> = ElfFile32<'a, LittleEndian>;

/// An ELF file that holds Pioneer's firmware for the STM32F405.
#[derive(Debug)]
pub struct Image {
    elf: Vec<u8>,
    segments: Vec<Segment>,
}

/// Bytes that belong at one place in flash.
#[derive(Clone, Debug)]
pub struct Segment {
    /// The address of the first byte.
    pub address: u32,
    /// The contents.
    pub bytes: Vec<u8>,
}

impl Image {
    /// Where the firmware reads its configuration block: the last sector of flash.
    pub const CONFIG_ADDRESS: u32 = 0x080E_0000;

    /// The default image: the file that `PIONEER_FIRMWARE` names, or else the one that was built
    /// or installed with the running program.
    ///
    /// # Errors
    ///
    /// If the variable is not set, and there is no such image.
    pub fn find() -> Result<PathBuf, BoardError> {
        if let Some(path) = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()) {
            return Ok(path.into());
        }
        let program = env::current_exe().unwrap_or_default();
        let home = program.parent().unwrap_or(Path::new("/"));
        let places = FOLDERS.map(|folder| home.join(folder).join(FILE_NAME));
        let found = places.iter().find_map(|path| path.canonicalize().ok());
        found.ok_or_else(|| {
            let cause = format!(
                "the firmware image was not found; build it with `cargo xtask firmware`, or set \
                 {PATH_VARIABLE} to its path"
            );
            BoardError::new(FILE_NAME, cause)
        })
    }

    /// Reads an image, and checks that the chip could boot it.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not an ARM ELF file, does not fit the chip's flash, or is
    /// not Pioneer's firmware.
    pub fn open(path: &Path) -> Result<Self, BoardError> {
        let fail = |cause: String| BoardError::new(path.display(), cause);
        let mut elf = Vec::new();
        let read = open_file(path).and_then(|mut file| file.read_to_end(&mut elf));
        read.map_err(|error| fail(format!("cannot read the image: {error}")))?;
        let segments = flash_segments(&elf).map_err(fail)?;
        debug!(?path, bytes = elf.len(), "read the image");
        Ok(Self { elf, segments })
    }

    /// What goes into flash, by rising address.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub(super) fn elf(&self) -> &[u8] {
        &self.elf
    }

    #[cfg(feature = "logs")]
    pub(super) fn address_of(&self, symbol: &str) -> Option<u32> {
        address_of(&Elf::parse(self.elf()).ok()?, symbol)
    }
}

fn address_of(elf: &Elf, symbol: &str) -> Option<u32> {
    elf.symbol_by_name(symbol)?.address().try_into().ok()
}

fn flash_segments(bytes: &[u8]) -> Result<Vec<Segment>, String> {
    const DAMAGED: &str = "the ELF file is cut short or damaged";
    if !bytes.starts_with(&ELFMAG) {
        return Err("not an ELF file; `cargo xtask firmware` builds the image".into());
    }
    let header = object::elf::FileHeader32::<LittleEndian>::parse(bytes);
    if !header.is_ok_and(|header| header.e_machine(LittleEndian) == EM_ARM) {
        return Err("not a program for a 32-bit ARM chip such as the STM32F405".into());
    }
    let elf = Elf::parse(bytes).map_err(|_| DAMAGED)?;

    let mut segments: Vec<Segment> = Vec::new();
    for header in elf.elf_program_headers() {
        let data = header.data(LittleEndian, bytes).map_err(|()| DAMAGED)?;
        if header.p_type(LittleEndian) != PT_LOAD || data.is_empty() {
            continue;
        }
        let address = header.p_paddr(LittleEndian);
        if !CODE.contains(&address) || data.len() > (CODE.end - address) as usize {
            return Err(format!(
                "{} bytes at {address:#010x} lie outside the STM32F405's flash for code, \
                 {:#010x} to {:#010x}",
                data.len(),
                CODE.start,
                CODE.end
            ));
        }
        let bytes = data.to_vec();
        segments.push(Segment { address, bytes });
    }
    segments.sort_by_key(|segment| segment.address);

    if segments.first().map(|first| first.address) != Some(CODE.start) {
        return Err(format!("no vector table at {:#010x}", CODE.start));
    }
    if address_of(&elf, CONFIG_SYMBOL) != Some(Image::CONFIG_ADDRESS) {
        return Err(format!(
            "not Pioneer's firmware, or stripped: it lacks the symbol {CONFIG_SYMBOL}"
        ));
    }
    Ok(segments)
}
