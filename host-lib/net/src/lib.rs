//! Nodes joined by cables, with faults, in virtual time. It does no I/O and reads no clock.
//!
//! A [`Network`] has one event queue and one model of faults. What it carries is up to its two
//! seams: a [`Node`] is what a cable ends at, and a [`Cable`] is what lies between two nodes.
//! Jobs, rigs and discovery use the [`nodes`] here, which carry real bytes. The simulator brings
//! nodes of its own, whose frames have a length and no content.
//!
//! This crate serves the other Pioneer crates. Programs use `pioneer-fabric` and `pioneer-hil`.

#![deny(unsafe_code)]

pub mod cable;
pub mod cache;
mod fault;
mod fault_plan;
mod links;
mod network;
mod node;
pub mod nodes;
mod queue;
mod stats;

pub use cable::Cable;
pub use fault::{Fault, FaultError};
pub use fault_plan::{Change, FaultPlan, Impairment};
pub use links::{Attachment, Event, Link, LinkId, Links, NodeIndex, NodePorts, NodeRef, Ports};
pub use network::Network;
pub use node::Node;
pub use stats::{HostStats, LinkStats, Stats, SwitchStats};
