//! Host memory as the IOMMU shows it to the function. Every access by DMA goes through here.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use pioneer_protocol::pci::Fault;
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use crate::fault::{FaultAt, Result};

/// What the function may do with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    /// It may read.
    pub read: bool,
    /// It may write.
    pub write: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// Consecutive bus addresses that lead to consecutive bytes of one file.
#[derive(Clone)]
struct Window {
    length: u64,
    file: Arc<MmapRegion>,
    offset: u64,
    permissions: Permissions,
}

#[derive(Default)]
pub(crate) struct Dma {
    /// By their first bus address. No two overlap.
    windows: BTreeMap<u64, Window>,
    /// Each file is mapped once, by its device and inode. A window comes for every page of the
    /// IOMMU's, and a mapping for each would soon pass `vm.max_map_count`.
    files: HashMap<(u64, u64), Weak<MmapRegion>>,
}

impl Dma {
    pub(crate) fn map(
        &mut self,
        addresses: Range<u64>,
        file: File,
        offset: u64,
        permissions: Permissions,
    ) -> io::Result<()> {
        self.unmap(addresses.clone());
        let (metadata, length) = (file.metadata()?, addresses.end.checked_sub(addresses.start));
        let fits = |length: &u64| (1..=metadata.len().saturating_sub(offset)).contains(length);
        let length = length.filter(fits).ok_or(io::ErrorKind::InvalidInput)?;
        let key = (metadata.dev(), metadata.ino());
        let file = match self.files.get(&key).and_then(Weak::upgrade) {
            Some(mapped) if mapped.size() as u64 >= offset + length => mapped,
            _ => {
                let whole =
                    MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as usize);
                let mapped = Arc::new(whole.map_err(io::Error::other)?);
                self.files.retain(|_, file| file.strong_count() > 0);
                self.files.insert(key, Arc::downgrade(&mapped));
                mapped
            }
        };
        let window = Window {
            length,
            file,
            offset,
            permissions,
        };
        self.windows.insert(addresses.start, window);
        Ok(())
    }

    pub(crate) fn unmap(&mut self, addresses: Range<u64>) {
        if !addresses.is_empty() {
            self.split_at(addresses.start);
            self.split_at(addresses.end);
            (self.windows.extract_if(addresses, |_, _| true)).for_each(drop);
        }
    }

    /// Fails as an access to these bytes would.
    pub(crate) fn check(&self, address: u64, length: usize, direction: Direction) -> Result {
        self.for_each_piece(address, length, direction, |_, _| {})
    }

    pub(crate) fn read(&self, address: u64, bytes: &mut [u8]) -> Result {
        self.for_each_piece(address, bytes.len(), Direction::Read, |piece, done| {
            piece.copy_to(&mut bytes[done..]);
        })
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Result {
        self.for_each_piece(address, bytes.len(), Direction::Write, |piece, done| {
            piece.copy_from(&bytes[done..]);
        })
    }

    /// Reads `N` little-endian words, once, so that the driver cannot change what is then checked.
    pub(crate) fn read_words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let mut bytes = [[0; 8]; N];
        self.read(address, bytes.as_flattened_mut())?;
        Ok(bytes.map(u64::from_le_bytes))
    }

    /// Reads a count in one access, before any later read.
    pub(crate) fn load(&self, address: u64) -> Result<u32> {
        let count = self.piece(address, 4, Direction::Read)?.load(0, Acquire);
        count.map_err(|_| FaultAt(Fault::Address, address))
    }

    /// Writes a count in one access, after every earlier write.
    pub(crate) fn store(&self, address: u64, count: u32) -> Result {
        let piece = self.piece(address, 4, Direction::Write)?;
        (piece.store(count, 0, Release)).map_err(|_| FaultAt(Fault::Address, address))
    }

    /// Calls `access` with each part that lies in one window, and with how many bytes came before it.
    fn for_each_piece(
        &self,
        address: u64,
        length: usize,
        direction: Direction,
        mut access: impl FnMut(VolatileSlice<'_>, usize),
    ) -> Result {
        let mut done = 0;
        while done < length {
            // No window reaches past the last address, so this cannot wrap.
            let piece = self.piece(address + done as u64, length - done, direction)?;
            access(piece, done);
            done += piece.len();
        }
        Ok(())
    }

    /// The bytes from `address` to the end of its window, but at most `length`.
    fn piece(
        &self,
        address: u64,
        length: usize,
        direction: Direction,
    ) -> Result<VolatileSlice<'_>> {
        let piece = self.window_at(address).and_then(|(start, window)| {
            let is_allowed = match direction {
                Direction::Read => window.permissions.read,
                Direction::Write => window.permissions.write,
            };
            let skipped = address - start;
            let length = length.min((window.length - skipped) as usize);
            let piece = (window.file).get_slice((window.offset + skipped) as usize, length);
            piece.ok().filter(|_| is_allowed)
        });
        piece.ok_or(FaultAt(Fault::Address, address))
    }

    fn window_at(&self, address: u64) -> Option<(u64, &Window)> {
        let (&start, window) = self.windows.range(..=address).next_back()?;
        (address - start < window.length).then_some((start, window))
    }

    fn split_at(&mut self, address: u64) {
        if let Some((&start, before)) = self.windows.range_mut(..address).next_back()
            && address - start < before.length
        {
            let mut after = before.clone();
            before.length = address - start;
            after.length -= before.length;
            after.offset += before.length;
            self.windows.insert(address, after);
        }
    }
}
