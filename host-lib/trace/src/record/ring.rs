//! Each rank's ring of events, in a file beside the fabric's socket. The rank writes it and the
//! fabric's process empties it, so a rank makes no system call and loses nothing when it is killed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

/// The bytes of events that a ring holds.
pub(crate) const CAPACITY: usize = (256 << 10) - 128;

/// Zeros are an empty ring.
#[repr(C)]
pub(crate) struct Ring {
    /// How many bytes have ever been written. It passes only whole events.
    written: AtomicU64,
    _apart: [AtomicU64; 7],
    taken: AtomicU64,
    /// Set once nobody will take any more, or the rank has given up waiting for that.
    is_closed: AtomicBool,
    _padding: [AtomicU8; 55],
    bytes: [AtomicU8; CAPACITY],
}

const _: () = assert!(size_of::<Ring>() == 256 << 10);

impl Ring {
    /// Writer: adds an event, if there is room.
    pub(crate) fn try_push(&self, event: &[u8]) -> bool {
        let written = self.written.load(Relaxed);
        let end = written + event.len() as u64;
        if end.wrapping_sub(self.taken.load(Acquire)) > CAPACITY as u64 {
            return false;
        }
        let (front, back) = self.bytes.split_at(written as usize % CAPACITY);
        (back.iter().chain(front).zip(event)).for_each(|(place, &byte)| place.store(byte, Relaxed));
        self.written.store(end, Release);
        true
    }

    pub(crate) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}

#[cfg(feature = "files")]
impl Ring {
    /// Reader: moves every event to `events`.
    pub(crate) fn take(&self, events: &mut Vec<u8>) {
        let (taken, written) = (self.taken.load(Relaxed), self.written.load(Acquire));
        if written != taken {
            let (front, back) = self.bytes.split_at(taken as usize % CAPACITY);
            let bytes = back.iter().chain(front).map(|byte| byte.load(Relaxed));
            events.extend(bytes.take(written.wrapping_sub(taken) as usize));
            self.taken.store(written, Release);
        }
    }
}

/// The ring of one rank, mapped.
pub(crate) struct MappedRing(MmapRaw);

impl MappedRing {
    /// The file of the rings of the fabric whose socket is in `folder`.
    pub(crate) fn path(folder: &Path) -> PathBuf {
        folder.join("trace-rings")
    }

    /// Where the ring of `rank` starts in that file.
    pub(crate) fn offset(rank: u32) -> u64 {
        u64::from(rank) * size_of::<Ring>() as u64
    }

    /// Fails if the file has no ring for `rank`, or cannot be mapped.
    pub(crate) fn new(file: &File, rank: u32) -> io::Result<Self> {
        if file.metadata()?.len() < Self::offset(rank + 1) {
            return Err(io::Error::other("the trace has no room for this rank"));
        }
        let mut options = MmapOptions::new();
        options.offset(Self::offset(rank)).len(size_of::<Ring>());
        options.map_raw(file).map(Self)
    }

    pub(crate) fn ring(&self) -> &Ring {
        // SAFETY: the mapping has a ring's length and starts on a page, and a ring is all atomics.
        // Only `Ring::close` writes its one `bool`.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
