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
mod ranks;
mod server;
mod streams;
mod traffic;

pub use fabric::Fabric;
pub use machines::{Key, Machine, Machines};
pub use pioneer_fabric::managed::{Boards, Config};
