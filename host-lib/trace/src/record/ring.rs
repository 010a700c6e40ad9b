//! Each rank's ring of events, in a file beside the fabric's socket. The rank writes it and the
//! fabric's process empties it, so a rank makes no system call and loses nothing when it is killed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use memmap2::{Advice, MmapOptions, MmapRaw};
use postcard::ser_flavors::Flavor;

use crate::Event;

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
    pub(crate) fn try_push(&self, event: &Event) -> bool {
        let written = self.written.load(Relaxed);
        let end = written + Event::MAX_LEN as u64;
        if end.wrapping_sub(self.taken.load(Acquire)) > CAPACITY as u64 {
            return false;
        }
        let tail = Tail {
            ring: self,
            at: written as usize % CAPACITY,
            written,
        };
        let end = postcard::serialize_with_flavor(event, tail).expect("a tail takes every byte");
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

/// Takes an event's bytes straight into a ring that has room for them.
struct Tail<'a> {
    ring: &'a Ring,
    at: usize,
    written: u64,
}

impl Flavor for Tail<'_> {
    type Output = u64;

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.at = if self.at < CAPACITY { self.at } else { 0 };
        self.ring.bytes[self.at].store(byte, Relaxed);
        (self.at, self.written) = (self.at + 1, self.written + 1);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<u64> {
        Ok(self.written)
    }
}

#[cfg(feature = "files")]
impl Ring {
    /// Reader: moves every event to `events`.
    pub(crate) fn take(&self, events: &mut Vec<u8>) {
        let (taken, written) = (self.taken.load(Relaxed), self.written.load(Acquire));
        if written != taken {
            let (front, back) = self.bytes.split_at(taken as usize % CAPACITY);
            let mut left = written.wrapping_sub(taken) as usize;
            for places in [back, front] {
                let places = &places[..left.min(places.len())];
                events.extend(places.iter().map(|byte| byte.load(Relaxed)));
                left -= places.len();
            }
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

    /// Takes the writer's page faults now, so that they are in no time that it records.
    pub(crate) fn populated(self) -> Self {
        // An old kernel refuses, and the faults then come one by one.
        _ = self.0.advise(Advice::PopulateWrite);
        self
    }

    pub(crate) fn ring(&self) -> &Ring {
        // SAFETY: the mapping has a ring's length and starts on a page, and a ring is all atomics.
        // Only `Ring::close` writes its one `bool`.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
