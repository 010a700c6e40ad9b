//! The link side of a NIC, with no heap, I/O or clock.
//!
//! [`Channels`] gets lanes for the peers that a NIC wants, and is all that a NIC on a crosspoint
//! needs. [`Port`] adds a byte link, and over it a reliable byte stream to each peer.
//!
//! The owner picks their [`Storage`]. On a host it grows, and the `heap` module has both types ready
//! made. On a chip it is [`Fixed`], and a NIC that is full refuses new work and keeps what it has.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod channels;
mod fixed;
#[cfg(feature = "alloc")]
pub mod heap;
mod peers;
mod port;
mod queue;
mod rtt;
mod storage;
mod stream;

use pioneer_protocol::HostId;
use pioneer_protocol::token::Request;

pub use channels::{Channels, Step};
pub use fixed::Fixed;
pub use port::{Notice, Port};
pub use storage::{Full, List, Queue, Storage};

/// The routes that the fabric manager has installed.
pub trait Routing {
    /// What a pioneer token from `source` to `destination` asks for, if there is a route.
    fn request(&self, source: HostId, destination: HostId) -> Option<Request>;
}

/// What the link side of a NIC has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Channels granted.
    pub channels_opened: u64,
    /// Channels that the switch took back.
    pub channels_revoked: u64,
    /// Pioneer tokens refused.
    pub refusals: u64,
    /// Frames of its streams that it sent, repeats included.
    pub frames: u64,
    /// The repeats among them.
    pub retransmits: u64,
    /// Frames that came with a bad CRC or layout, with the wrong addresses, or from a peer for whom
    /// fixed storage has no room.
    pub rejected_frames: u64,
}
