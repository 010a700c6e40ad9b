//! The fabric process of a job: it runs the network in real time, between the NICs of its ranks and
//! the cables to other machines.
//!
//! This crate serves the other Pioneer crates. Programs use `pioneer`.

#![forbid(unsafe_code)]

mod crosspoints;
mod fabric;
mod jobs;
mod machines;
mod nics;
mod pacing;
mod ranks;
mod router;
mod server;
mod streams;
mod traffic;
mod waiting;

pub use fabric::Fabric;
pub use machines::{Key, Machine, Machines, spare_ports};
pub use pioneer_fabric::managed::{Boards, Config};
pub use waiting::{Reminder, name_ranks};
