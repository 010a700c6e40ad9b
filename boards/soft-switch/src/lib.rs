//! Pioneer's switch firmware on a host, with cables and fault injection.

#![forbid(unsafe_code)]

pub mod boards;
pub mod discovery;
pub mod network;
mod runtime;

pub use runtime::Fabric;
