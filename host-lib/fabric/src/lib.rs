//! Topologies, routing, deadlock checking and simulation of cluster fabrics.

mod fault;

pub use fault::{Fault, FaultError};
