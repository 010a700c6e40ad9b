//! Pioneer's switch firmware on a host, with cables and fault injection.
//!
//! This crate serves the other Pioneer crates. Programs use `pioneer`, and tests of boards use
//! `pioneer-hil`, which exports the few types from here that they need.

#![forbid(unsafe_code)]

pub mod discovery;
pub mod network;
mod runtime;

pub use network::{Boards, Config};
pub use runtime::Fabric;
