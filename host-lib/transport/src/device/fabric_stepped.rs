//! The soft NIC, stepped by the fabric's process alone.
//!
//! Like a card, it runs while the driver does, and reaches only registers, queues and registered
//! memory. Tests use it to show that the driver needs no more than that.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::task::Waker;
use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, PeerQueues, Slot, Transfer};
use pioneer_soft_nic::{AttachRequest, HostChoice, SoftNic, Stepping};

use super::bounce::BounceBuffers;
use super::{Access, Device, Unmappable, forward_to_soft_nic};

/// Transfers are copied through bounce buffers in the NIC's registered memory.
pub(crate) struct FabricSteppedNic {
    nic: SoftNic,
    buffers: RefCell<BounceBuffers>,
}

impl FabricSteppedNic {
    /// Fails as [`SoftNic::attach`] does. `ranks` is the job's size, or zero if that is unknown.
    pub(crate) fn open(socket: &Path, host: HostId, ranks: u32) -> io::Result<Self> {
        let request = AttachRequest {
            host,
            stepping: Stepping::Fabric,
            ranks,
            choice: HostChoice::Exact,
        };
        let nic = SoftNic::attach(socket, request)?;
        let buffers = RefCell::new(BounceBuffers::new(size_of_val(nic.registered_memory())));
        Ok(Self { nic, buffers })
    }
}

// SAFETY: a soft NIC's memory stays in place, and only `map` and `unmap` touch mapped memory.
unsafe impl Device for FabricSteppedNic {
    forward_to_soft_nic!();

    unsafe fn map(&self, memory: *mut [u8], access: Access) -> Result<u64, Unmappable> {
        let pool = self.nic.registered_memory();
        // SAFETY: the caller's promise.
        let offset = unsafe { self.buffers.borrow_mut().map(pool, memory, access) };
        Ok(Transfer::REGISTERED + offset.ok_or(Unmappable)? as u64)
    }

    fn unmap(&self, address: u64, is_complete: bool) {
        let offset = (address - Transfer::REGISTERED) as usize;
        (self.buffers.borrow_mut()).unmap(self.nic.registered_memory(), offset, is_complete);
    }

    unsafe fn ring_doorbell(&self, _: HostId) {
        self.nic.request_step();
    }

    unsafe fn poll(&self) -> bool {
        self.nic.request_step();
        false
    }

    unsafe fn wait(&self, timeout: Duration) -> bool {
        self.nic.request_step_and_sleep(timeout)
    }

    /// Nothing moves unless the fabric's process has a core.
    fn should_yield(&self) -> bool {
        true
    }

    fn stop(&self) {
        self.buffers.borrow_mut().close();
    }
}
