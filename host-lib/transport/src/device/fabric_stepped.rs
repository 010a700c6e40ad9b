//! The soft NIC, stepped by the fabric's process alone.
//!
//! Like a card, it runs while the driver does, and reaches only registers, queues and registered
//! memory. Tests use it to show that the driver needs no more than that.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::ptr::with_exposed_provenance_mut;
use std::task::Waker;
use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, PeerQueues, Slot, Transfer};
use pioneer_soft_nic::{AttachRequest, HostChoice, SoftNic, Stepping};

use super::{Access, Device, Unmappable, forward_to_soft_nic};

/// Transfers are copied through bounce buffers in the NIC's registered memory.
pub(crate) struct FabricSteppedNic {
    nic: SoftNic,
    /// The bounce buffers in use, by their offset. `None` once the device has stopped.
    buffers: RefCell<Option<BTreeMap<usize, BounceBuffer>>>,
}

struct BounceBuffer {
    length: usize,
    /// The address of the memory that it stands for, if the NIC writes it.
    copy_back_to: Option<usize>,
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
        Ok(Self {
            nic: SoftNic::attach(socket, request)?,
            buffers: RefCell::new(Some(BTreeMap::new())),
        })
    }

    fn registered(&self, offset: usize, length: usize) -> *mut u8 {
        Slot::bytes(self.nic.registered_memory(), offset, length).cast()
    }
}

// SAFETY: a soft NIC's memory stays in place, and only `map` and `unmap` touch mapped memory.
unsafe impl Device for FabricSteppedNic {
    forward_to_soft_nic!();

    unsafe fn map(&self, memory: *mut [u8], access: Access) -> Result<u64, Unmappable> {
        let mut buffers = self.buffers.borrow_mut();
        let (buffers, length) = (buffers.as_mut().ok_or(Unmappable)?, memory.len());
        // The first gap that is long enough.
        let mut offset = 0;
        for (&start, buffer) in buffers.iter() {
            if start - offset >= length {
                break;
            }
            offset = start + buffer.length;
        }
        if length > size_of_val(self.nic.registered_memory()) - offset {
            return Err(Unmappable);
        }
        if access == Access::Read {
            // SAFETY: the caller lends `memory`, and no transfer uses the gap.
            unsafe { (self.registered(offset, length)).copy_from(memory.cast(), length) };
        }
        let buffer = BounceBuffer {
            length,
            copy_back_to: (access == Access::Write).then(|| memory.expose_provenance()),
        };
        buffers.insert(offset, buffer);
        Ok(Transfer::REGISTERED + offset as u64)
    }

    fn unmap(&self, address: u64, is_complete: bool) {
        let offset = (address - Transfer::REGISTERED) as usize;
        if let Some(buffers) = &mut *self.buffers.borrow_mut()
            && let Some(buffer) = buffers.remove(&offset)
            && let Some(target) = buffer.copy_back_to.filter(|_| is_complete)
        {
            let source = self.registered(offset, buffer.length);
            // SAFETY: the target was lent until now, and the NIC has finished with the source.
            unsafe { source.copy_to(with_exposed_provenance_mut(target), buffer.length) };
        }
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
        self.buffers.take();
    }
}
