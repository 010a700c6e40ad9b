//! Reading the firmware's own log, from the ring in which `defmt-rtt` keeps it for a probe.

use core::sync::atomic::{AtomicU32, Ordering};

/// SEGGER's control block, as far as the first channel's write position.
#[repr(C)]
struct ControlBlock {
    header: [u32; 7],
    ring: *const u8,
    size: u32,
    written: AtomicU32,
}

unsafe extern "C" {
    static _SEGGER_RTT: ControlBlock;
}

fn control_block() -> &'static ControlBlock {
    // SAFETY: `defmt-rtt` defines the symbol with this layout, which every probe relies on.
    unsafe { &_SEGGER_RTT }
}

/// Counts all the bytes that have been logged. The ring itself knows only its position.
#[derive(Default)]
pub(crate) struct Log {
    len: u32,
}

impl Log {
    /// Call it before the ring has gone round. Its size is a power of two.
    pub(crate) fn follow(&mut self) {
        let block = control_block();
        let written = block.written.load(Ordering::Acquire);
        self.len = self
            .len
            .wrapping_add(written.wrapping_sub(self.len) % block.size);
    }

    /// The bytes from `offset` on, or from the oldest that is left, and where they start.
    pub(crate) fn read(&mut self, offset: u32) -> (u32, impl Iterator<Item = u8>) {
        self.follow();
        let block = control_block();
        let start = offset.clamp(self.len.saturating_sub(block.size), self.len);
        // SAFETY: the index is inside the ring, and no interrupt handler that returns logs.
        let byte = |at: u32| unsafe { block.ring.add((at % block.size) as usize).read_volatile() };
        (start, (start..self.len).map(byte))
    }
}
