//! p4, the message library that came before MPICH, as a thin layer on Pioneer's communicator.
//!
//! The interface is C's, and `include/p4.h` describes it.

mod arguments;
mod clock;
mod error;
mod global;
mod memory;
mod messages;
mod session;
