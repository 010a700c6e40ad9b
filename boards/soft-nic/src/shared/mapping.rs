//! Anonymous shared memory, and the only code that turns it into references.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::ptr::{self, NonNull};

use pioneer_protocol::nic::Slot;
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};

/// A type that may be laid over shared memory.
///
/// # Safety
/// It consists of atomics alone, so any bytes are a value and other processes may write them.
pub(crate) unsafe trait Atomics {}

// SAFETY: it is an atomic.
unsafe impl Atomics for super::sync::AtomicU64 {}

/// A mapped memory file. Its pages are allocated when first touched.
pub(crate) struct Mapping {
    file: File,
    base: NonNull<u8>,
    length: usize,
}

// SAFETY: the memory is reached through atomics, or as payload that a queue's rules give to one side.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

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
    pub(crate) fn open(file: OwnedFd, writable: bool) -> io::Result<Self> {
        let file = File::from(file);
        let length = file.metadata()?.len() as usize;
        let protection = libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 };
        let flags = libc::MAP_SHARED | libc::MAP_NORESERVE;
        let descriptor = file.as_raw_fd();
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let base = unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, descriptor, 0) };
        let base = NonNull::new(base)
            .filter(|base| base.as_ptr() != libc::MAP_FAILED)
            .ok_or_else(io::Error::last_os_error)?;
        // A core dump would touch every page of what is mostly holes.
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(base.as_ptr(), length, libc::MADV_DONTDUMP) };
        Ok(Self {
            file,
            base: base.cast(),
            length,
        })
    }

    /// Leaves this mapping as the only one that can ever write the file.
    pub(crate) fn seal(&self) -> io::Result<()> {
        Ok(fcntl_add_seals(&self.file, SealFlags::FUTURE_WRITE)?)
    }

    /// Gives the pages from `offset` on back to the system; they read as zeros again.
    pub(crate) fn wipe_from(&self, offset: usize) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let length = self.length - offset;
        Ok(fallocate(&self.file, flags, offset as u64, length as u64)?)
    }

    pub(crate) fn touched_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.blocks() * 512)
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// As many values as fit.
    pub(crate) fn whole<T: Atomics>(&self) -> &[T] {
        let count = self.length / size_of::<T>();
        self.slice(0, count).unwrap_or_default()
    }

    /// The `count` values that start at byte `offset`, if they lie inside the mapping.
    pub(crate) fn slice<T: Atomics>(&self, offset: usize, count: usize) -> Option<&[T]> {
        let end = size_of::<T>().checked_mul(count)?.checked_add(offset)?;
        (end <= self.length && offset.is_multiple_of(align_of::<T>())).then(|| {
            // SAFETY: the range is mapped, aligned as a page is, and valid for `T: Atomics`.
            unsafe { std::slice::from_raw_parts(self.base.add(offset).cast().as_ptr(), count) }
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrowed `self`.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.length) };
    }
}

/// Has the pages under `values`, which lie in a writable [`Mapping`], mapped now. It is only a hint.
pub(crate) fn populate<T>(values: &[T]) {
    let start = values.as_ptr().cast::<libc::c_void>().cast_mut();
    // SAFETY: the call takes no pointers.
    let lead = start.addr() % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (start, length) = (start.wrapping_byte_sub(lead), lead + size_of_val(values));
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(start, length, libc::MADV_POPULATE_WRITE) };
}

/// Where `length` bytes start, `offset` bytes into `slots`. Panics unless they all lie inside.
#[inline]
pub fn payload_address(slots: &[Slot], offset: usize, length: usize) -> *mut u8 {
    assert!(offset <= size_of_val(slots) && length <= size_of_val(slots) - offset);
    // Slots are atomics, so a shared reference to them allows writing.
    slots.as_ptr().cast::<u8>().cast_mut().wrapping_add(offset)
}

/// The first `length` bytes of `slots`.
///
/// # Safety
/// The caller holds the slots by their queue's rules for as long as it uses the result.
#[inline]
pub unsafe fn read_payload(slots: &[Slot], length: usize) -> &[u8] {
    // SAFETY: the range is checked, and nobody writes slots that the caller holds.
    unsafe { std::slice::from_raw_parts(payload_address(slots, 0, length), length) }
}

/// Copies `bytes` to the start of `slots`.
///
/// # Safety
/// The caller holds the slots by their queue's rules.
#[inline]
pub unsafe fn write_payload(slots: &[Slot], bytes: &[u8]) {
    let target = payload_address(slots, 0, bytes.len());
    // SAFETY: the range is checked, and nobody else uses slots that the caller holds.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
}
