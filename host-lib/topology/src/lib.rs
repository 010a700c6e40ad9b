//! The cabling of cluster fabrics: the graph, the built-in shapes and the file formats.
//!
//! This crate serves the other Pioneer crates. Programs use `pioneer-fabric`, which re-exports it.

#![forbid(unsafe_code)]

mod builtin;
pub mod files;
mod graph;
mod printable;

pub use builtin::{Builtin, BuiltinError};
pub use graph::{
    AdapterId, Address, BuildError, Cable, CableId, End, Host, MAX_LMC, MAX_UNICAST_LID, Node,
    NodeId, Planes, Port, PortState, Role, SwitchId, Topology, TopologyBuilder, is_made_up,
    rate_rank,
};
pub use printable::{is_unprintable, printable};
