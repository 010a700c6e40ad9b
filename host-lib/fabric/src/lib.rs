//! Topologies, routing, deadlock checking and simulation of cluster fabrics.

#![forbid(unsafe_code)]

mod fault;
mod topology;

pub use fault::{Fault, FaultError};
pub use topology::{
    AdapterId, BuildError, Builtin, BuiltinError, Cable, CableId, End, Host, Node, NodeId,
    SwitchId, Topology, TopologyBuilder,
};
