//! Lets one thread at a time into the process's [`State`], and no panic out.
//!
//! This is a biased lock. A program with one `FI_THREAD_DOMAIN` domain promises to make one data
//! call at a time, so while the lock is biased those calls enter with two plain stores. The promise
//! does not cover control calls, which any thread may make at any time. They take the mutex and
//! revoke the bias, and a long run of data calls restores it.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use pioneer::{Endpoint, HostId, OpenError, Waker};
use rustix::thread::{MembarrierCommand, membarrier};

use crate::abi::{FI_EOPBADSTATE, FI_EOTHER};
use crate::state::State;
use crate::{Errno, Outcome, threads};

/// Revoking the bias takes a system call, so it returns only after this many data calls in a row.
const CALLS_BEFORE_BIAS: u32 = 1024;

struct Guard {
    /// Changed only with the mutex held, and set only while data calls come one at a time.
    is_biased: AtomicBool,
    /// Set while a data call is inside without the mutex.
    is_occupied: AtomicBool,
    /// Holds the number of data calls since the last control call.
    mutex: Mutex<u32>,
    /// How many threads wait to enter.
    waiting: AtomicUsize,
    state: UnsafeCell<Option<State>>,
}

// SAFETY: `state` is reached only through an `Access`, of which there is one at a time.
unsafe impl Sync for Guard where State: Send {}

static GUARD: Guard = Guard {
    is_biased: AtomicBool::new(false),
    is_occupied: AtomicBool::new(false),
    mutex: Mutex::new(0),
    waiting: AtomicUsize::new(0),
    state: UnsafeCell::new(None),
};

/// What any thread may know of this process's NIC without entering.
pub(crate) struct Attachment {
    pub(crate) host: HostId,
    pub(crate) link_bits_per_second: u64,
    waker: Waker,
    /// A container may forbid `membarrier`. The lock is then never biased.
    can_revoke_bias: bool,
}

static ATTACHMENT: OnceLock<Option<Attachment>> = OnceLock::new();

/// Joins the fabric on the first call, for the life of the process. Gives `None` if there is none.
pub(crate) fn attach() -> Option<&'static Attachment> {
    let attachment = ATTACHMENT.get_or_init(|| {
        let endpoint = Endpoint::open_on_any_host().inspect_err(explain).ok()?;
        threads::note_start();
        let attachment = Attachment {
            host: endpoint.host(),
            link_bits_per_second: endpoint.link_bits_per_second(),
            waker: endpoint.waker(),
            can_revoke_bias: membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(),
        };
        *Access::for_control().state() = Some(State::new(endpoint));
        Some(attachment)
    });
    attachment.as_ref()
}

/// An MPI says only that it found no provider. But libfabric asks every installed provider, so the
/// reason is printed only for a user who chose this one.
fn explain(error: &OpenError) {
    if crate::is_chosen() {
        crate::print_error(error);
    }
}

/// Turns a panic into `FI_EOTHER`, since it must not unwind into C.
pub(crate) fn catch<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Errno(FI_EOTHER)))
}

/// Runs a data call: a transfer, a cancel, or a read of a queue or a counter.
#[inline(always)]
pub(crate) fn enter<T>(body: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
    catch(
        #[inline(always)]
        || match Access::biased() {
            Some(access) => access.run(body),
            None => Access(Some(lock_for_data())).run(body),
        },
    )
}

/// Runs a call that any thread may make at any time, whatever the domain's threading model.
pub(crate) fn control<T>(body: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
    catch(|| Access::for_control().run(body))
}

/// Whether a thread waits to enter, so that the one inside must not sleep.
#[inline]
pub(crate) fn is_contended() -> bool {
    GUARD.waiting.load(Relaxed) != 0
}

/// Ends the sleep of the thread that is inside, or else the next sleep of any thread.
pub(crate) fn wake() {
    if let Some(Some(attachment)) = ATTACHMENT.get() {
        attachment.waker.wake();
    }
}

/// Runs `wait`, which blocks until the thread inside has left, and keeps that thread awake.
fn contend<T>(wait: impl FnOnce() -> T) -> T {
    threads::note_meeting();
    GUARD.waiting.fetch_add(1, SeqCst);
    wake();
    let result = wait();
    GUARD.waiting.fetch_sub(1, SeqCst);
    result
}

fn lock() -> MutexGuard<'static, u32> {
    let block = || GUARD.mutex.lock().unwrap_or_else(PoisonError::into_inner);
    GUARD.mutex.try_lock().unwrap_or_else(|_| contend(block))
}

/// Takes the mutex for a data call, and biases the lock for later ones when that is due and safe.
#[cold]
fn lock_for_data() -> MutexGuard<'static, u32> {
    let mut calls = lock();
    *calls = calls.saturating_add(1);
    if *calls == CALLS_BEFORE_BIAS {
        // SAFETY: this thread has the mutex. Another could be inside only if the lock were biased,
        // and then the program makes no other data call during this one.
        let state = unsafe { &*GUARD.state.get() };
        let is_safe = state.as_ref().is_some_and(State::is_serialized)
            && attach().is_some_and(|attachment| attachment.can_revoke_bias);
        GUARD.is_biased.store(is_safe, Relaxed);
    }
    calls
}

/// The sole right to be inside: by the mutex, or else by the bias.
struct Access(Option<MutexGuard<'static, u32>>);

impl Access {
    /// This stores `is_occupied` and then loads `is_biased`; [`Access::for_control`] stores and
    /// loads them the other way round. Its `membarrier` is the fence of both threads, so at least
    /// one of them sees the other's store.
    fn biased() -> Option<Self> {
        GUARD.is_occupied.store(true, Relaxed);
        compiler_fence(SeqCst);
        if !GUARD.is_biased.load(Relaxed) {
            GUARD.is_occupied.store(false, Release);
            return None;
        }
        Some(Self(None))
    }

    fn for_control() -> Self {
        let mut calls = lock();
        *calls = 0;
        if GUARD.is_biased.swap(false, SeqCst) {
            // Once registration has worked, only a passing lack of kernel memory fails this.
            while membarrier(MembarrierCommand::GlobalExpedited) == Err(rustix::io::Errno::NOMEM) {}
            while GUARD.is_occupied.load(Acquire) {
                contend(thread::yield_now);
            }
        }
        Self(Some(calls))
    }

    fn state(&mut self) -> &mut Option<State> {
        // SAFETY: there is one `Access` at a time, and this one is borrowed exclusively.
        unsafe { &mut *GUARD.state.get() }
    }

    #[inline(always)]
    fn run<T>(mut self, body: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
        body(self.state().as_mut().ok_or(Errno(FI_EOPBADSTATE))?)
    }
}

impl Drop for Access {
    fn drop(&mut self) {
        if self.0.is_none() {
            GUARD.is_occupied.store(false, Release);
        }
    }
}
