//! Anonymous shared memory, and the only code that turns it into references.

use std::fs::File;
use std::io;

use memmap2::{Advice, MmapOptions, MmapRaw};
use pioneer_protocol::nic::Slot;
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, getrlimit};

/// A type that may be laid over shared memory.
///
/// # Safety
/// It consists of atomics alone, so any bytes are a value and other processes may write them.
pub(crate) unsafe trait Atomics {}

// SAFETY: it is an atomic.
unsafe impl Atomics for super::crosspoints::Entry {}
// SAFETY: it is eight of them.
unsafe impl Atomics for Slot {}

/// The length of the longest file that `ulimit -f` allows, which counts memory files too.
pub(crate) fn longest_file() -> usize {
    let limit = getrlimit(Resource::Fsize).current;
    limit.map_or(usize::MAX, |bytes| bytes as usize)
}

/// Makes a file of `length` zeros, whose pages are allocated when first touched.
pub(crate) fn memory_file(name: &str, length: usize) -> io::Result<File> {
    // The kernel would refuse with a signal.
    if length > longest_file() {
        return Err(needs_longer_files(length));
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create(name, flags)?);
    file.set_len(length as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK)?;
    Ok(file)
}

pub(crate) fn needs_longer_files(length: usize) -> io::Error {
    let kib = length.div_ceil(1024);
    let message = format!("`ulimit -f` has to allow files of {kib} KiB");
    io::Error::new(io::ErrorKind::FileTooLarge, message)
}

/// Gives a file's pages from `offset` on back to the system; they read as zeros again.
pub(crate) fn wipe_from(file: &File, offset: usize) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    let length = file.metadata()?.len() - offset as u64;
    Ok(fallocate(file, flags, offset as u64, length)?)
}

/// Faults in the pages under `values`, which lie in a writable [`Mapping`].
pub(crate) fn prefault<T>(values: &[T]) {
    let start = values.as_ptr().cast::<u8>().cast_mut();
    // SAFETY: it has no precondition.
    let before = start.addr() % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (page, length) = (start.wrapping_sub(before), before + size_of_val(values));
    // SAFETY: it changes no byte. Linux before 5.14 refuses, and then each page is faulted in by
    // its first use.
    unsafe { libc::madvise(page.cast(), length, libc::MADV_POPULATE_WRITE) };
}

/// Some of a memory file in this process's address space. It does not need the file to stay open.
pub(crate) struct Mapping(MmapRaw);

impl Mapping {
    /// Maps the whole of `file`.
    pub(crate) fn whole(file: &File) -> io::Result<Self> {
        Self::new(MmapOptions::new().no_reserve_swap().map_raw(file))
    }

    /// Maps `length` bytes of `file`, from `offset` on.
    pub(crate) fn part(file: &File, offset: usize, length: usize) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        options.offset(offset as u64).len(length);
        Self::new(options.no_reserve_swap().map_raw(file))
    }

    /// Maps the whole of `file`. Rust allows only relaxed loads of at most a word from the result.
    pub(crate) fn read_only(file: &File) -> io::Result<Self> {
        Self::new(MmapOptions::new().map_raw_read_only(file))
    }

    /// Zeros that are this process's alone.
    pub(crate) fn private(length: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(length).map_anon()?.into()))
    }

    fn new(map: io::Result<MmapRaw>) -> io::Result<Self> {
        let map = map?;
        // A core dump would touch every page of what is mostly holes. Nothing else needs this.
        let _ = map.advise(Advice::DontDump);
        Ok(Self(map))
    }

    /// As many values as fit.
    pub(crate) fn all<T: Atomics>(&self) -> &[T] {
        let count = self.0.len() / size_of::<T>();
        self.slice(0, count).unwrap_or_default()
    }

    /// The `count` values that start at byte `offset`, if they lie inside the mapping.
    #[inline]
    pub(crate) fn slice<T: Atomics>(&self, offset: usize, count: usize) -> Option<&[T]> {
        let end = size_of::<T>().checked_mul(count)?.checked_add(offset)?;
        let start = self.0.as_ptr().wrapping_add(offset).cast::<T>();
        // SAFETY: the range is mapped, aligned, and valid for `T: Atomics`.
        (end <= self.0.len() && start.is_aligned())
            .then(|| unsafe { std::slice::from_raw_parts(start, count) })
    }
}
