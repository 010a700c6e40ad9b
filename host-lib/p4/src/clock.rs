//! The clocks.

use std::ffi::{c_int, c_ulong};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// The time since this was first asked.
pub(crate) fn elapsed() -> Duration {
    static START: OnceLock<Instant> = OnceLock::new();
    START.get_or_init(Instant::now).elapsed()
}

#[unsafe(no_mangle)]
extern "C" fn p4_clock() -> c_int {
    elapsed().as_millis() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn p4_ustimer() -> c_ulong {
    elapsed().as_micros() as c_ulong
}

#[unsafe(no_mangle)]
extern "C" fn p4_usclock() -> f64 {
    elapsed().as_secs_f64()
}
