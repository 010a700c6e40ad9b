//! Joining and leaving the job.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::{env, process, ptr};

use pioneer::communicator::Communicator;

use crate::arguments::Options;
use crate::clock;
use crate::error::{Result, call};

enum Session {
    NotStarted,
    Running(Communicator),
    Ended,
}

// SAFETY: a communicator is not `Send` because it shares an `Rc` with those split from it. p4 splits
// none, so this one holds the only reference, and `SESSION` lets one thread at a time use it.
unsafe impl Send for Session {}

static SESSION: Mutex<Session> = Mutex::new(Session::NotStarted);
// Outside the lock, since an operation of `p4_global_op` may ask for them.
static ID: AtomicI32 = AtomicI32::new(-1);
static SIZE: AtomicI32 = AtomicI32::new(0);
static DEBUG_LEVEL: AtomicI32 = AtomicI32::new(0);

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

fn lock() -> Result<MutexGuard<'static, Session>> {
    let session = SESSION.try_lock();
    Ok(session.map_err(|_| "another p4 call is still running, and only one may at a time")?)
}

/// Runs the body of the call `name`, which needs the job.
pub(crate) fn in_job(name: &str, body: impl FnOnce(&Communicator) -> Result<c_int>) -> c_int {
    call(name, || match &*lock()? {
        Session::NotStarted => Err("call p4_initenv first".into()),
        Session::Running(world) => body(world),
        Session::Ended => Err("p4_wait_for_end has been called".into()),
    })
}

/// Runs at exit. If the process succeeds without `p4_wait_for_end`, this drops the communicator,
/// which waits until its buffered sends have been delivered.
extern "C" fn leave(status: c_int, owner: *mut c_void) {
    // A forked child has no part in the job.
    if status == 0 && owner.addr() == process::id() as usize {
        call("exit", || {
            if let Ok(mut session) = lock() {
                *session = Session::Ended;
            }
            Ok(0)
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_initenv(argc: *mut c_int, argv: *mut *mut c_char) -> c_int {
    call("p4_initenv", || {
        let mut session = lock()?;
        if !matches!(*session, Session::NotStarted) {
            return Err("it has been called before".into());
        }
        // SAFETY: the caller gives `main`'s arguments.
        let options = unsafe { Options::take(argc, argv) }?;
        if env::var_os("PIONEER_FABRIC").is_none() {
            return Err(options.start_job().into());
        }
        if let Some(level) = options.debug_level {
            p4_set_dbg_level(level);
        }
        let world = pioneer::initialize()?;
        ID.store(world.rank().try_into()?, Relaxed);
        SIZE.store(world.size().try_into()?, Relaxed);
        *session = Session::Running(world);
        clock::elapsed();
        // SAFETY: the handler takes its argument as a number.
        unsafe { on_exit(leave, ptr::without_provenance_mut(process::id() as usize)) };
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn p4_create_procgroup() -> c_int {
    in_job("p4_create_procgroup", |_| Ok(0))
}

#[unsafe(no_mangle)]
extern "C" fn p4_initfc() -> c_int {
    in_job("p4_initfc", |_| Ok(0))
}

#[unsafe(no_mangle)]
extern "C" fn p4_wait_for_end() -> c_int {
    call("p4_wait_for_end", || {
        if let Session::Running(world) = std::mem::replace(&mut *lock()?, Session::Ended) {
            // The barrier fails if a process has exited without this call. That is no error here.
            let _ = world.barrier();
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn p4_get_my_id() -> c_int {
    ID.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn p4_num_total_ids() -> c_int {
    SIZE.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn p4_num_total_slaves() -> c_int {
    (p4_num_total_ids() - 1).max(0)
}

#[unsafe(no_mangle)]
extern "C" fn p4_machine_type() -> *const c_char {
    c"LINUX".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn p4_get_dbg_level() -> c_int {
    DEBUG_LEVEL.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn p4_set_dbg_level(level: c_int) {
    DEBUG_LEVEL.store(level, Relaxed);
}
