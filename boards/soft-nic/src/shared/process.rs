//! Lets one rank copy straight from or to the memory of another, and never after that has said no.
//!
//! A visitor names its host, fences, and looks whether that is closed to it. A host closes, fences,
//! and waits until no visitor names it. So a buffer that has been given back is never touched.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, fence};

use libc::{EFAULT, ESRCH, iovec, process_vm_readv, process_vm_writev};
use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Register, Transfer};

use super::Shared;
use super::layout::RelaxedU64;

/// What a rank publishes of its process. Only that rank writes it.
#[repr(C)]
pub(crate) struct Process {
    /// Zero while its memory is closed to all.
    id: Register,
    /// One more than the host whose memory it is copying now, or zero.
    visiting: Register,
    /// A random number and its place in the process, which prove that `id` means that process here
    /// too: ranks in containers have numbers of their own.
    cookie: RelaxedU64,
    cookie_address: RelaxedU64,
    /// Stays when `id` is cleared.
    last_id: Register,
    /// Set if it wants a single copy wherever one is possible.
    pub(crate) insists: Register,
}

/// The memory of this process in a copy, and what happens to it.
#[derive(Clone, Copy)]
pub(crate) enum Local {
    Source(*mut u8),
    Target(*mut u8),
}

impl Process {
    /// Opens the calling process's memory to its peers. The result has to be kept.
    pub(crate) fn open(&self) -> Box<u64> {
        let cookie = Box::new(RandomState::new().hash_one(()));
        self.cookie.set(*cookie);
        (self.cookie_address).set((&raw const *cookie).expose_provenance() as u64);
        self.last_id.write(std::process::id());
        self.id.write(std::process::id());
        cookie
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.id.read() != 0
    }

    /// Lets no further visit begin.
    pub(crate) fn close(&self) {
        self.id.write(0);
    }

    /// Whether the kernel lets the calling process copy its memory.
    pub(crate) fn is_reachable(&self) -> bool {
        self.has_its_cookie().is_ok_and(|has| has)
    }

    fn has_ended(&self) -> bool {
        let means_ended = |error: io::Error| matches!(error.raw_os_error(), Some(ESRCH | EFAULT));
        self.has_its_cookie().map_or_else(means_ended, |has| !has)
    }

    fn has_its_cookie(&self) -> io::Result<bool> {
        let (mut found, address) = (0_u64, self.cookie_address.get());
        let (local, length) = (Local::Target((&raw mut found).cast()), 8);
        // SAFETY: it writes only `found`.
        unsafe { copy(self.last_id.read(), local, Transfer { address, length }) }?;
        Ok(found == self.cookie.get())
    }
}

/// A number that differs between a process and the children that it forks afterwards.
pub(crate) fn fork_depth() -> u32 {
    static DEPTH: AtomicU32 = AtomicU32::new(0);
    static COUNTING: Once = Once::new();
    extern "C" fn count() {
        DEPTH.fetch_add(1, SeqCst);
    }
    // SAFETY: the handler only adds to an atomic.
    COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
    DEPTH.load(SeqCst)
}

impl Shared<'_> {
    /// Copies between the calling process, which is `visitor`'s, and `host`'s. Says whether all went.
    ///
    /// # Safety
    /// `local` is valid for the length of `remote`, which lies in a transfer that `host` has queued
    /// for `visitor`, and that only this copy can complete.
    pub(crate) unsafe fn visit(
        &self,
        (visitor, host): (HostId, HostId),
        local: Local,
        remote: Transfer,
    ) -> bool {
        let (visiting, nic) = (&self.host(visitor).process.0.visiting, self.host(host));
        visiting.write(host.0 + 1);
        fence(SeqCst);
        let id = nic.process.0.id.read();
        let is_welcome = id != 0 && nic.inbox.0.losses[visitor.index()].read() == 0;
        // SAFETY: the caller's promise. The host keeps its transfers until it has seen the visit end.
        let is_copied = is_welcome && unsafe { copy(id, local, remote) }.is_ok();
        visiting.write(0);
        is_copied
    }

    /// Whether `visitor` may still be copying the memory of `host`, which is closed or has lost it.
    pub(crate) fn is_visiting(&self, visitor: HostId, host: HostId) -> bool {
        fence(SeqCst);
        let nic = self.host(visitor);
        // One that was killed in a visit never ends it.
        nic.process.0.visiting.read() == host.0 + 1
            && nic.inbox.0.has_exited.read() == 0
            && !nic.process.0.has_ended()
    }
}

/// # Safety
/// `local` is valid for the length of `remote`, and process `id` expects what is written to it.
unsafe fn copy(id: u32, local: Local, remote: Transfer) -> io::Result<()> {
    let iov_len = remote.length as usize;
    let vector = |start: *mut u8| iovec {
        iov_base: start.cast(),
        iov_len,
    };
    let there = vector(std::ptr::with_exposed_provenance_mut(
        remote.address as usize,
    ));
    // SAFETY: the caller's promise.
    let copied = unsafe {
        match local {
            Local::Source(start) => process_vm_writev(id as i32, &vector(start), 1, &there, 1, 0),
            Local::Target(start) => process_vm_readv(id as i32, &vector(start), 1, &there, 1, 0),
        }
    };
    match usize::try_from(copied) {
        Ok(copied) if copied == iov_len => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}
