//! Topologies, routing, deadlock checking and simulation of cluster fabrics.

#![forbid(unsafe_code)]

mod check;
#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod discovery;
mod draw;
#[doc(hidden)]
pub mod failures;
pub mod files;
mod health;
mod lfts;
#[doc(hidden)]
pub mod managed;
mod manager;
mod names;
#[doc(hidden)]
pub mod predict;
mod progress;
mod rates;
mod routing;
pub mod sim;
#[doc(hidden)]
pub mod slurm;
mod tiers;
#[doc(hidden)]
pub mod words;

pub use check::{
    CreditLoop, LinkLoad, LoopHop, Plane, Report, UnreachablePair, check, check_expecting,
};
pub use draw::Drawing;
#[doc(hidden)]
pub use health::ExpectedRate;
pub use health::{Finding, FindingKind, SlowCable};
pub use lfts::{LftError, write_lfts};
pub use manager::Manager;
pub use names::NamedPort;
pub use pioneer_net::{Fault, FaultError};
pub use pioneer_topology::{
    AdapterId, BuildError, Builtin, BuiltinError, Cable, CableId, End, Host, Node, NodeId,
    SwitchId, Topology, TopologyBuilder,
};
pub use progress::Progress;
#[doc(hidden)]
pub use rates::Rates;
pub use routing::{Engine, NoRoute, RouteError, RouteOptions, Routes, TorusConfig, UnknownEngine};
