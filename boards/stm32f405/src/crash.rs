//! The record of the last crash, in RAM that no reset clears. A loss of power does.
//!
//! After a rollback one image reads what another wrote, so the layout is frozen.

use core::panic::PanicInfo;
use core::slice;
use core::sync::atomic::{AtomicU32, Ordering};

use cortex_m_rt::{ExceptionFrame, exception};
use pioneer_protocol::service::{BuildId, Crash, CrashKind, ResetCause};

use crate::chip;

const MAGIC: u32 = u32::from_le_bytes(*b"CRS1");
/// The record holds one more than the place in this list, or 0 for no crash.
const KINDS: [CrashKind; 3] = [CrashKind::Panic, CrashKind::HardFault, CrashKind::Hang];

#[derive(Clone, Copy)]
#[repr(C)]
struct Record {
    starts: u32,
    /// The image of this start, or 0 if it has asked for the next.
    running: u32,
    kind: u32,
    build: u32,
    start: u32,
    address: u32,
    link: u32,
    line: u32,
    file: [u8; Crash::FILE_LEN],
}

#[repr(C)]
struct Retained {
    /// Where the main loop is stuck, or 0. The tick writes these, so they have no check.
    stuck_at: [AtomicU32; 2],
    check: u32,
    record: Record,
}

unsafe extern "C" {
    static mut PIONEER_RECORD: Retained;
}

impl Record {
    const EMPTY: Self = Self {
        starts: 0,
        running: 0,
        kind: 0,
        build: 0,
        start: 0,
        address: 0,
        link: 0,
        line: 0,
        file: [0; _],
    };

    fn load() -> Self {
        // SAFETY: `memory.x` gives the symbol room, and any bits are a record. Only the main loop
        // and handlers that never return use it.
        let (check, record) = unsafe {
            let check = (&raw const PIONEER_RECORD.check).read_volatile();
            (check, (&raw const PIONEER_RECORD.record).read_volatile())
        };
        if check == record.check() {
            record
        } else {
            Self::EMPTY
        }
    }

    fn store(self) {
        // SAFETY: as in `load`.
        unsafe {
            (&raw mut PIONEER_RECORD.record).write_volatile(self);
            (&raw mut PIONEER_RECORD.check).write_volatile(self.check());
        }
    }

    fn check(&self) -> u32 {
        // SAFETY: the record is plain numbers, with no padding.
        let bytes = unsafe { slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) };
        pioneer_update::checksum(bytes) ^ MAGIC
    }

    fn with_crash(self, kind: CrashKind, [address, link]: [u32; 2]) -> Self {
        Self {
            starts: self.starts,
            running: self.running,
            kind: KINDS
                .iter()
                .position(|&known| known == kind)
                .map_or(0, |at| at as u32 + 1),
            // A crash may come before this start has been noted.
            build: match kind {
                CrashKind::Hang => self.running,
                _ => pioneer_update::checksum(chip::image()),
            },
            start: self.starts,
            address,
            link,
            ..Self::EMPTY
        }
    }
}

fn stuck_at() -> &'static [AtomicU32; 2] {
    // SAFETY: `memory.x` gives the symbol room, and these words are used only as atomics.
    unsafe { &*(&raw const PIONEER_RECORD).cast() }
}

/// Counts this start, and gives its number. A watchdog's reset with no crash before it was a hang.
pub(crate) fn note_start(cause: ResetCause, build: BuildId) -> u32 {
    let mut record = Record::load();
    if cause == ResetCause::PowerOn {
        record = Record::EMPTY;
    } else if cause == ResetCause::Watchdog && (record.kind == 0 || record.start != record.starts) {
        let place = stuck_at()
            .each_ref()
            .map(|word| word.load(Ordering::Relaxed));
        // With no start on record, the words are whatever the RAM came up with.
        record = record.with_crash(
            CrashKind::Hang,
            if record.starts > 0 { place } else { [0; 2] },
        );
    }
    note_stuck(None);
    (record.starts, record.running) = (record.starts.wrapping_add(1), build.0);
    record.store();
    record.starts
}

/// Another image may start next, whose early crash is not this one's.
pub(crate) fn note_restart() {
    note_stuck(None);
    Record {
        running: 0,
        ..Record::load()
    }
    .store();
}

/// Notes where the main loop is while it does not feed the watchdog, or that it does.
pub(crate) fn note_stuck(frame: Option<&ExceptionFrame>) {
    let place = frame.map_or([0; 2], |frame| [frame.pc(), frame.lr()]);
    for (word, value) in stuck_at().iter().zip(place) {
        word.store(value, Ordering::Relaxed);
    }
}

pub(crate) fn last() -> Option<Crash> {
    let record = Record::load();
    let file = record.file.split(|&byte| byte == 0).next()?;
    Some(Crash {
        kind: *KINDS.get(record.kind.checked_sub(1)? as usize)?,
        build: BuildId(record.build),
        start: record.start,
        address: record.address,
        link: record.link,
        file: str::from_utf8(file)
            .unwrap_or_default()
            .try_into()
            .unwrap_or_default(),
        line: record.line,
    })
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    cortex_m::interrupt::disable();
    let (file, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    let mut record = Record::load().with_crash(CrashKind::Panic, [0; 2]);
    let end =
        &file.as_bytes()[file.ceil_char_boundary(file.len().saturating_sub(Crash::FILE_LEN))..];
    record.file[..end.len()].copy_from_slice(end);
    Record { line, ..record }.store();

    let message = info.message().as_str().unwrap_or_default();
    defmt::error!("panic at {=str}:{=u32} {=str}", file, line, message);
    chip::halt()
}

// SAFETY: a fault can strike inside a critical section. This handler never returns.
#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    let place = [frame.pc(), frame.lr()];
    Record::load()
        .with_crash(CrashKind::HardFault, place)
        .store();
    defmt::error!("hard fault at {=u32:#010x}", frame.pc());
    chip::halt()
}
