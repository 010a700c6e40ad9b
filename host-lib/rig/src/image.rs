//! The firmware image: where it is, and whether it is one.

use std::env;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::elf::{ELFMAG, EM_ARM, PT_LOAD};
use object::read::elf::{ElfFile32, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol};
use pioneer_protocol::service::BuildId;
use pioneer_update::manifest::KEY_BLOCK_AT;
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
/// What an update replaces: all of the image but its boot loader, and the marks of empty slots.
const APPLICATION: Range<u32> = 0x0800_4000..0x0802_0000;
const APPLICATION_SYMBOL: &str = "PIONEER_IMAGE";

type Elf<'a> = ElfFile32<'a, LittleEndian>;

/// An ELF file that holds Pioneer's firmware for the STM32F405.
#[derive(Clone, Debug)]
pub struct Image {
    path: PathBuf,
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
    /// Where it reads the public key for updates.
    pub const KEY_ADDRESS: u32 = Self::CONFIG_ADDRESS + KEY_BLOCK_AT as u32;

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
        let path = path.to_owned();
        Ok(Self {
            path,
            elf,
            segments,
        })
    }

    /// What goes into flash, by rising address.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub(super) fn elf(&self) -> &[u8] {
        &self.elf
    }

    /// The file that it was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The id that a board with this image reports. `None` if the image is from before updates.
    pub fn build(&self) -> Option<BuildId> {
        (self.application()).map(|bytes| BuildId(pioneer_update::checksum(&bytes)))
    }

    /// The bytes that an update sends, as they lie in flash. `None` as for [`build`](Self::build).
    pub(super) fn application(&self) -> Option<Vec<u8>> {
        self.address_of(APPLICATION_SYMBOL)
            .filter(|&address| address == APPLICATION.start)?;
        let mut bytes = Vec::new();
        for segment in self
            .segments
            .iter()
            .filter(|segment| APPLICATION.contains(&segment.address))
        {
            bytes.resize((segment.address - APPLICATION.start) as usize, 0xFF);
            bytes.extend(&segment.bytes);
        }
        bytes.resize(bytes.len().next_multiple_of(4), 0xFF);
        Some(bytes)
    }

    /// The address of a symbol.
    pub fn address_of(&self, symbol: &str) -> Option<u32> {
        address_of(&self.parse()?, symbol)
    }

    pub(super) fn parse(&self) -> Option<Elf<'_>> {
        Elf::parse(self.elf()).ok()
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
