//! The Pioneer switch, with no heap, I/O or clock.
//!
//! [`Router`] opens and closes channels. It is all that a crosspoint board needs.

#![no_std]
#![forbid(unsafe_code)]

pub mod router;

pub use router::Router;
