//! The soft NIC, stepped inside the driver's own calls. Every job uses this device.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::task::Waker;
use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, PeerQueues, Slot};
use pioneer_soft_nic::{AttachRequest, SoftNic, Stepping, TCP_MESSAGE_BYTES};

use super::{Access, Device, Unmappable, forward_to_soft_nic};

/// Its engine runs in this process, and so reaches any buffer at that buffer's own address.
pub(crate) struct InlineNic {
    nic: SoftNic,
    /// Once this is set the engine never runs in this process again.
    stopped: Cell<bool>,
}

impl InlineNic {
    /// Fails as [`SoftNic::attach`] does. `ranks` is the job's size, or zero if that is unknown.
    pub(crate) fn open(socket: &Path, host: HostId, ranks: u32) -> io::Result<Self> {
        let request = AttachRequest {
            host,
            stepping: Stepping::Inline,
            ranks,
        };
        Ok(Self {
            nic: SoftNic::attach(socket, request)?,
            stopped: Cell::new(false),
        })
    }
}

// SAFETY: a soft NIC's memory stays in place, and only steps in this process reach mapped memory.
unsafe impl Device for InlineNic {
    forward_to_soft_nic!();

    fn long_messages(&self, peer: HostId) -> Option<usize> {
        self.nic.is_remote(peer).then_some(TCP_MESSAGE_BYTES)
    }

    unsafe fn map(&self, memory: *mut [u8], _: Access) -> Result<u64, Unmappable> {
        Ok(memory.expose_provenance() as u64)
    }

    fn unmap(&self, _: u64, _: bool) {}

    #[inline]
    fn prefetch(&self, peer: HostId) {
        self.nic.prefetch_ring(peer);
    }

    #[inline(always)]
    unsafe fn ring_doorbell(&self, peer: HostId) {
        if !self.stopped.get() {
            // SAFETY: the NIC was attached for inline steps, and transfers name mapped memory.
            unsafe { self.nic.answer_doorbell(peer) };
        }
    }

    #[inline(always)]
    unsafe fn poll(&self) -> bool {
        // SAFETY: as in `ring_doorbell`.
        !self.stopped.get() && unsafe { self.nic.step() }
    }

    unsafe fn wait(&self, timeout: Duration) -> bool {
        if self.stopped.get() {
            std::thread::sleep(timeout);
            return false;
        }
        // SAFETY: as in `ring_doorbell`.
        unsafe { self.nic.step_or_sleep(timeout) }
    }

    #[inline]
    fn should_yield(&self) -> bool {
        self.nic.is_oversubscribed() || self.nic.awaits_channel()
    }

    fn shares_core_with_waker(&self) -> bool {
        self.nic.shares_core_with_waker()
    }

    fn stop(&self) {
        self.stopped.set(true);
    }
}
