//! The Pioneer NIC in software, behind its registers.
//!
//! A NIC has two halves. Its *engine* moves frames between the driver's queues and the wire; it
//! lives in shared memory and runs in the rank ([`Nic`]) or, while the rank is away, in the fabric
//! ([`Backplane`]). Its *port* speaks to the switch, and always runs in the fabric.
//!
//! This crate serves the other Pioneer crates. Programs use `pioneer`.

mod attach;
mod backplane;
mod bridge;
mod engine;
mod nic;
mod shared;

pub use attach::{AttachRequest, Stepping, refuse};
pub use backplane::{Backplane, Call, Received};
pub use bridge::{Bridge, BrokenRecord};
pub use nic::{Nic, Waker};
pub use shared::crosspoints::{Crosspoints, FarEnd, GlobalPort};
pub use shared::mapping::{payload_address, read_payload, write_payload};
