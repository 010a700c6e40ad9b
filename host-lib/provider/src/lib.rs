//! The libfabric provider through which MPICH and Open MPI run on Pioneer.
//!
//! A call passes through three layers. `abi` declares libfabric's structures. `calls` holds the C
//! entry points, which turn pointers into values. `state` keeps libfabric's objects and maps them
//! onto the process's one [`pioneer::Endpoint`], which does the matching and moves the data.
//!
//! `guard` lets one thread at a time from `calls` into `state`. `state` reads no C pointer, but it
//! holds the caller's memory as `Buffer`s, and must keep their rules for the provider to be sound.

mod abi;
mod buffer;
mod calls;
mod guard;
mod kallsyms;
mod open_mpi;
mod state;
mod threads;

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::io::{self, Write};

/// One of libfabric's error numbers, positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Errno(c_int);

type Outcome<T = ()> = Result<T, Errno>;

/// Tells the user, in one write so that the lines of several ranks do not mix.
fn print_error(problem: impl Display) {
    _ = io::stderr().write_all(format!("pioneer: {problem}\n").as_bytes());
}

/// Whether the user has chosen this provider, and no other.
fn is_chosen() -> bool {
    std::env::var("FI_PROVIDER").is_ok_and(|name| name == "pioneer")
}

/// libfabric calls this as it loads the library, and gets the `fi_provider`.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut c_void {
    if is_chosen() {
        kallsyms::hide_from_libfabric();
    }
    calls::provider().cast()
}
