//! Failures, which end the job unless the program has asked for soft errors.

use std::ffi::{CStr, c_char, c_int};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::session::p4_get_my_id;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

static SOFT: AtomicBool = AtomicBool::new(false);

/// Runs the body of the call `name`. Gives -1 after a soft error. A panic ends the process.
pub(crate) fn call(name: &str, body: impl FnOnce() -> Result<c_int>) -> c_int {
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => report(format_args!("{name}: {error}")),
        Err(_) => {
            report(format_args!("{name}: internal error"));
            end_job();
        }
    }
    if SOFT.load(Relaxed) { -1 } else { end_job() }
}

/// A length or a count, which C may give negative.
pub(crate) fn natural(name: &str, value: c_int) -> Result<usize> {
    usize::try_from(value).map_err(|_| format!("{name} is {value}, and cannot be negative").into())
}

fn report(message: std::fmt::Arguments<'_>) {
    let line = match p4_get_my_id() {
        -1 => format!("{message}\n"),
        id => format!("p{id}: {message}\n"),
    };
    // One write, so that the lines of several processes do not mix.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// `pioneer run` ends the other processes when one fails.
fn end_job() -> ! {
    std::process::exit(1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_error(message: *const c_char, value: c_int) -> ! {
    // SAFETY: the caller gives a C string, or null.
    let message = (!message.is_null()).then(|| unsafe { CStr::from_ptr(message) });
    let message = message.unwrap_or_default().to_string_lossy();
    // SAFETY: null flushes every stream, so that the program's own output comes first.
    unsafe { libc::fflush(ptr::null_mut()) };
    report(format_args!("p4_error: {message}: {value}"));
    end_job()
}

#[unsafe(no_mangle)]
extern "C" fn p4_soft_errors(on: c_int) -> c_int {
    SOFT.swap(on != 0, Relaxed).into()
}
