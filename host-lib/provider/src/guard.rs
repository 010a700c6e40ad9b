//! Lets one thread at a time into the process's [`Node`], and no panic out.
//!
//! A program with one `FI_THREAD_DOMAIN` domain promises to make one call at a time, so it passes
//! with two plain stores. Any other program takes a lock.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use pioneer::{Endpoint, HostId, OpenError, Waker};

use crate::abi::{FI_EOPBADSTATE, FI_EOTHER};
use crate::node::Node;
use crate::{Errno, Outcome};

struct Guard {
    locking: AtomicBool,
    /// Whether a thread is inside without the lock.
    occupied: AtomicBool,
    lock: Mutex<()>,
    /// Threads that wait for the lock.
    waiting: AtomicUsize,
    node: UnsafeCell<Option<Node>>,
}

// SAFETY: `node` is reached only with a `Pass`, of which there is one at a time.
unsafe impl Sync for Guard where Node: Send {}

static GUARD: Guard = Guard {
    locking: AtomicBool::new(true),
    occupied: AtomicBool::new(false),
    lock: Mutex::new(()),
    waiting: AtomicUsize::new(0),
    node: UnsafeCell::new(None),
};

/// What any thread may know of this process's NIC.
pub(crate) struct Attachment {
    pub(crate) host: HostId,
    pub(crate) link_bits_per_second: u64,
    waker: Waker,
}

static ATTACHMENT: OnceLock<Option<Attachment>> = OnceLock::new();

/// Joins the fabric on the first call, for the life of the process.
pub(crate) fn attach() -> Option<&'static Attachment> {
    let attachment = ATTACHMENT.get_or_init(|| {
        let endpoint = Endpoint::open().inspect_err(explain).ok()?;
        let attachment = Attachment {
            host: endpoint.host(),
            link_bits_per_second: endpoint.link_bits_per_second(),
            waker: endpoint.waker(),
        };
        *Pass(Some(lock())).node() = Some(Node::new(endpoint));
        Some(attachment)
    });
    attachment.as_ref()
}

/// An MPI says only that it found no provider. But libfabric asks every installed provider, so
/// speak only to a user who chose this one.
fn explain(error: &OpenError) {
    if std::env::var("FI_PROVIDER").is_ok_and(|name| name == "pioneer") {
        crate::complain(error);
    }
}

/// Turns a panic into an error, since it must not unwind into C.
#[inline(always)]
pub(crate) fn catch<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Errno(FI_EOTHER)))
}

/// Runs `body` on the node.
#[inline(always)]
pub(crate) fn enter<T>(body: impl FnOnce(&mut Node) -> Outcome<T>) -> Outcome<T> {
    catch(
        #[inline(always)]
        || match Pass::lockless() {
            Some(pass) => pass.run(body),
            None => Pass(Some(lock())).run(body),
        },
    )
}

/// Whether a thread waits to come in, so that the one inside must not sleep.
#[inline]
pub(crate) fn is_wanted() -> bool {
    GUARD.waiting.load(Relaxed) != 0
}

/// Adds a domain, and decides whether calls take the lock from now on.
pub(crate) fn open_domain(one_call_at_a_time: bool) -> Outcome<usize> {
    catch(|| {
        let lock = lock();
        if !GUARD.locking.swap(true, SeqCst) {
            await_lockless_caller();
        }
        Pass(Some(lock)).run(|node| {
            let domain = node.domains.insert(Default::default());
            let lockless = one_call_at_a_time && node.domains.len() == 1;
            GUARD.locking.store(!lockless, Release);
            Ok(domain)
        })
    })
}

/// The first domain's thread may be on its way in, having missed that `locking` is now set. It has
/// no fence between its store and its load, so the kernel is asked to put one there.
fn await_lockless_caller() {
    // SAFETY: the call takes no pointers.
    let fenced = unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) };
    if fenced != 0 {
        // No processor holds a store back for anything like this long.
        thread::sleep(Duration::from_millis(10));
    }
    while GUARD.occupied.load(Acquire) {
        thread::yield_now();
    }
}

#[cold]
fn lock() -> MutexGuard<'static, ()> {
    if let Ok(lock) = GUARD.lock.try_lock() {
        return lock;
    }
    GUARD.waiting.fetch_add(1, SeqCst);
    if let Some(Some(attachment)) = ATTACHMENT.get() {
        attachment.waker.wake();
    }
    let lock = GUARD.lock.lock().unwrap_or_else(PoisonError::into_inner);
    GUARD.waiting.fetch_sub(1, SeqCst);
    lock
}

/// The right to be inside: the lock, or else the caller's promise.
struct Pass(Option<MutexGuard<'static, ()>>);

impl Pass {
    #[inline(always)]
    fn lockless() -> Option<Self> {
        GUARD.occupied.store(true, Relaxed);
        compiler_fence(SeqCst);
        if GUARD.locking.load(Relaxed) {
            GUARD.occupied.store(false, Release);
            return None;
        }
        Some(Self(None))
    }

    #[inline(always)]
    fn node(&mut self) -> &mut Option<Node> {
        // SAFETY: there is one pass at a time, and this one is borrowed.
        unsafe { &mut *GUARD.node.get() }
    }

    #[inline(always)]
    fn run<T>(mut self, body: impl FnOnce(&mut Node) -> Outcome<T>) -> Outcome<T> {
        body(self.node().as_mut().ok_or(Errno(FI_EOPBADSTATE))?)
    }
}

impl Drop for Pass {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_none() {
            GUARD.occupied.store(false, Release);
        }
    }
}
