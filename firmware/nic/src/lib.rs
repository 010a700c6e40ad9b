//! The link side of a NIC, with no I/O and no clock.
//!
//! [`Channels`] gets lanes for the peers that a NIC wants, and is all that a NIC on a crosspoint
//! needs. [`Port`] adds a byte link, and over it a reliable byte stream to each peer.

#![forbid(unsafe_code)]

mod channels;
mod framed;
mod queue;
mod stream;

use pioneer_protocol::HostId;
use pioneer_protocol::token::Request;

pub use channels::{Channels, Step};
pub use framed::{Notice, Port};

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
    /// Frames that came with a bad CRC or layout, or the wrong addresses.
    pub rejected_frames: u64,
}
