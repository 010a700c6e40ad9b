//! The wire formats and NIC registers of the Pioneer interconnect.
//!
//! A [`token`] opens a channel, each [`frame`] crosses one, and a [`datagram`] needs none. The
//! [`link`] layer carries all three over a UART or a socket. `docs/wire.md` specifies their bytes.

#![no_std]
#![forbid(unsafe_code)]

mod codec;
mod config;
pub mod datagram;
pub mod frame;
mod ids;
pub mod link;
pub mod management;
#[cfg(target_has_atomic = "64")]
pub mod nic;
#[cfg(target_has_atomic = "64")]
#[doc(hidden)]
pub mod pci;
mod rate;
mod route;
pub mod service;
mod time;
pub mod token;
mod uncompared;

pub use codec::WireError;
pub use config::{BoardConfig, ConfigError};
pub use datagram::Datagram;
pub use frame::Frame;
pub use ids::{Epoch, Generation, HostId, LaneClass, LaneId, PortId};
pub use rate::{LinkRate, UnknownLinkRate};
pub use route::{Hop, Route, RouteTooLong};
// For `pioneer-firmware` alone: it may change in any release.
pub use time::Instant;
pub use token::Token;
#[doc(hidden)]
pub use uncompared::Uncompared;

/// The version of the wire formats. A link comes up only between equal versions.
pub const VERSION: u8 = 1;
