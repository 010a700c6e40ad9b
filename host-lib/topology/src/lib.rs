//! The cabling of cluster fabrics: the graph, the built-in shapes and the file formats.
//!
//! This crate serves the other Pioneer crates. Programs use `pioneer-fabric`, which re-exports it.

#![forbid(unsafe_code)]

mod builtin;
pub mod files;
mod graph;

pub use builtin::{Builtin, BuiltinError};
pub use graph::{
    AdapterId, BuildError, Cable, CableId, End, Host, Node, NodeId, SwitchId, Topology,
    TopologyBuilder,
};
