//! Topologies, routing, deadlock checking and simulation of cluster fabrics.

#![forbid(unsafe_code)]

mod fault;
pub mod files;
mod manager;
mod progress;
mod routing;
mod topology;

pub use fault::{Fault, FaultError};
pub use manager::Manager;
pub use progress::Progress;
pub use routing::{
    Engine, NoRoute, RouteError, RouteOptions, Routes, SeedLink, TorusConfig, TorusSeed,
    UnknownEngine,
};
pub use topology::{
    AdapterId, BuildError, Builtin, BuiltinError, Cable, CableId, End, Host, Node, NodeId,
    SwitchId, Topology, TopologyBuilder,
};
