//! Anonymous shared memory, and the only code that turns it into references.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};

/// A type that may be laid over shared memory.
///
/// # Safety
/// It consists of atomics alone, so any bytes are a value and other processes may write them.
pub(crate) unsafe trait Atomics {}

// SAFETY: it is an atomic.
unsafe impl Atomics for super::crosspoints::Entry {}

/// A mapped memory file. Its pages are allocated when first touched.
pub(crate) struct Mapping {
    file: File,
    map: MmapRaw,
}

impl Mapping {
    /// Makes `length` bytes of zeros.
    pub(crate) fn create(name: &str, length: usize) -> io::Result<Self> {
        let file = File::from(memfd_create(
            name,
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        file.set_len(length as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Self::open(file.into(), true)
    }

    /// Maps the whole of a file that [`Mapping::create`] made.
    ///
    /// Unless it is `writable`, Rust allows only relaxed loads of at most a word from it.
    pub(crate) fn open(file: OwnedFd, writable: bool) -> io::Result<Self> {
        let file = File::from(file);
        let mut options = MmapOptions::new();
        let map = match writable {
            true => options.no_reserve_swap().map_raw(&file)?,
            false => options.no_reserve_swap().map_raw_read_only(&file)?,
        };
        // A core dump would touch every page of what is mostly holes. Nothing else needs this.
        let _ = map.advise(Advice::DontDump);
        Ok(Self { file, map })
    }

    /// Leaves this mapping as the only one that can ever write the file.
    pub(crate) fn seal(&self) -> io::Result<()> {
        Ok(fcntl_add_seals(&self.file, SealFlags::FUTURE_WRITE)?)
    }

    /// Gives the pages from `offset` on back to the system; they read as zeros again.
    pub(crate) fn wipe_from(&self, offset: usize) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let length = self.map.len() - offset;
        Ok(fallocate(&self.file, flags, offset as u64, length as u64)?)
    }

    pub(crate) fn touched_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.blocks() * 512)
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Faults in the pages under `values`, which lie in this mapping.
    pub(crate) fn prefault<T>(&self, values: &[T]) {
        let offset = values.as_ptr().addr() - self.map.as_ptr().addr();
        // Linux before 5.14 refuses, and then each page is faulted in by its first use.
        let _ = (self.map).advise_range(Advice::PopulateWrite, offset, size_of_val(values));
    }

    /// As many values as fit.
    pub(crate) fn whole<T: Atomics>(&self) -> &[T] {
        let count = self.map.len() / size_of::<T>();
        self.slice(0, count).unwrap_or_default()
    }

    /// The `count` values that start at byte `offset`, if they lie inside the mapping.
    pub(crate) fn slice<T: Atomics>(&self, offset: usize, count: usize) -> Option<&[T]> {
        let end = size_of::<T>().checked_mul(count)?.checked_add(offset)?;
        (end <= self.map.len() && offset.is_multiple_of(align_of::<T>())).then(|| {
            // SAFETY: the range is mapped, aligned as a page is, and valid for `T: Atomics`.
            unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(offset).cast(), count) }
        })
    }
}
