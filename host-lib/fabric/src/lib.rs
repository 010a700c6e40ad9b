//! Topologies, routing, deadlock checking and simulation of cluster fabrics.

#![forbid(unsafe_code)]

mod check;
#[doc(hidden)]
pub mod discovery;
mod draw;
pub mod files;
mod lfts;
#[doc(hidden)]
pub mod managed;
mod manager;
mod progress;
mod routing;
pub mod sim;

pub use check::{
    CreditLoop, LinkLoad, LoopHop, NamedPort, Report, SlowCable, UnreachablePair, check,
};
pub use draw::Drawing;
pub use lfts::{LftError, write_lfts};
pub use manager::Manager;
pub use pioneer_net::{Fault, FaultError};
pub use pioneer_topology::{
    AdapterId, BuildError, Builtin, BuiltinError, Cable, CableId, End, Host, Node, NodeId,
    SwitchId, Topology, TopologyBuilder,
};
pub use progress::Progress;
pub use routing::{Engine, NoRoute, RouteError, RouteOptions, Routes, TorusConfig, UnknownEngine};
