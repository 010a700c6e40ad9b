//! The Pioneer NIC in software, behind its registers.
//!
//! The NIC's *engine* moves frames between the driver's queues and the rings to other NICs. Its
//! state lies in shared memory, so two processes can step it: the rank inside its library calls
//! ([`SoftNic`]), and the fabric's process when the rank makes none ([`Backplane`]). The NIC's
//! *port*, which speaks to the switch, is the crate `pioneer-nic` and always runs in the fabric.
//!
//! This crate serves the other Pioneer crates. Programs use `pioneer`.

mod attach;
mod backplane;
mod bridge;
mod engine;
mod pacer;
mod rank;
mod remote;
mod shared;

pub use attach::{AttachRequest, HostChoice, Stepping, refuse};
pub use backplane::{Backplane, Call, Received};
pub use bridge::{Bridge, BrokenRecord};
pub use engine::tcp::{TCP_MESSAGE_BYTES, TCP_RETAINED_BYTES};
pub use rank::SoftNic;
pub use remote::{Remote, Sent};
pub use shared::crosspoints::{Crosspoints, FarEnd, GlobalPort};
pub use shared::layout::PeerPath;
