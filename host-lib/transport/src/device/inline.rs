//! The soft NIC, stepped inside the driver's own calls. Every job uses this device.

use std::cell::Cell;
use std::path::Path;
use std::task::Waker;
use std::time::Duration;
use std::{env, io};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, Descriptor, PeerQueues, Slot};
use pioneer_soft_nic::{
    AttachRequest, HostChoice, SoftNic, Stepping, TCP_MESSAGE_BYTES, TCP_RETAINED_BYTES,
};

use super::{Access, Device, Unmappable, forward_to_soft_nic};

/// Up to this length, a rendezvous on one machine costs a message a good part of its time.
const UNASKED_NEAR_BYTES: usize = 128 << 10;

/// When a long message on this machine is copied once, by the kernel, and not through a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SingleCopy {
    Never,
    WhereFaster,
    Always,
}

impl SingleCopy {
    /// Fails if the variable has a value that means nothing.
    fn from_environment() -> io::Result<Self> {
        const VARIABLE: &str = "PIONEER_SINGLE_COPY";
        // Memcheck does not see another process write a buffer, and would call it uninitialised.
        let preloaded = env::var("LD_PRELOAD").unwrap_or_default();
        let value = env::var_os(VARIABLE).unwrap_or_default();
        match value.to_string_lossy().trim().to_lowercase().as_str() {
            "" if preloaded.contains("vgpreload_memcheck") => Ok(Self::Never),
            "" | "auto" => Ok(Self::WhereFaster),
            "never" => Ok(Self::Never),
            "always" => Ok(Self::Always),
            _ => Err(io::Error::other(format!(
                "{VARIABLE} is {value:?}; use auto, always or never"
            ))),
        }
    }
}

/// Its engine runs in this process, and so reaches any buffer at that buffer's own address.
pub(crate) struct InlineNic {
    nic: SoftNic,
    /// Once this is set the engine never runs in this process again.
    stopped: Cell<bool>,
}

impl InlineNic {
    /// Fails as [`SoftNic::attach`] does. `ranks` is the job's size, or zero if that is unknown.
    pub(crate) fn open(socket: &Path, host: HostId, ranks: u32) -> io::Result<Self> {
        Self::open_near(socket, host, ranks, HostChoice::Exact)
    }

    /// As [`InlineNic::open`], but `choice` may let the NIC be that of another host.
    pub(crate) fn open_near(
        socket: &Path,
        host: HostId,
        ranks: u32,
        choice: HostChoice,
    ) -> io::Result<Self> {
        Self::attach(SingleCopy::from_environment()?, socket, host, ranks, choice)
    }

    /// As [`InlineNic::open`], whatever the environment says of single copies.
    #[cfg(test)]
    pub(crate) fn copying(
        when: SingleCopy,
        socket: &Path,
        host: HostId,
        ranks: u32,
    ) -> io::Result<Self> {
        Self::attach(when, socket, host, ranks, HostChoice::Exact)
    }

    fn attach(
        when: SingleCopy,
        socket: &Path,
        host: HostId,
        ranks: u32,
        choice: HostChoice,
    ) -> io::Result<Self> {
        let request = AttachRequest {
            host,
            stepping: Stepping::Inline,
            ranks,
            choice,
        };
        let nic = SoftNic::attach(socket, request)?;
        if when != SingleCopy::Never {
            // SAFETY: a transfer is mapped for as long as it is queued, or until `stop` ends this.
            unsafe { nic.allow_single_copy(when == SingleCopy::Always) };
        }
        Ok(Self {
            nic,
            stopped: Cell::new(false),
        })
    }
}

// SAFETY: a soft NIC's memory stays in place, and `stop` ends both its steps and its peers' copies.
unsafe impl Device for InlineNic {
    forward_to_soft_nic!();

    fn long_messages(&self, peer: HostId) -> Option<usize> {
        self.nic.is_remote(peer).then_some(TCP_MESSAGE_BYTES)
    }

    fn unasked_transfers(&self, peer: HostId) -> Option<usize> {
        match self.nic.is_remote(peer) {
            true => Some(TCP_RETAINED_BYTES),
            false => self.nic.is_near(peer).then_some(UNASKED_NEAR_BYTES),
        }
    }

    unsafe fn map(&self, memory: *mut [u8], _: Access) -> Result<u64, Unmappable> {
        self.nic.end_single_copy_if_forked();
        Ok(memory.expose_provenance() as u64)
    }

    fn unmap(&self, _: u64, _: bool) {}

    #[inline(always)]
    fn send_unqueued(&self, peer: HostId, message: Descriptor, payload: &[u8]) -> bool {
        // SAFETY: the NIC was attached for inline steps.
        !self.stopped.get() && unsafe { self.nic.send_unqueued(peer, message, payload) }
    }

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
        self.nic.should_yield()
    }

    fn is_relayed(&self) -> bool {
        self.nic.has_framed_peers()
    }

    fn ranks_per_core(&self) -> u32 {
        self.nic.ranks_per_core()
    }

    fn shares_core_with_waker(&self) -> bool {
        self.nic.shares_core_with_waker()
    }

    fn stop(&self) {
        self.stopped.set(true);
        self.nic.end_single_copy();
    }
}
