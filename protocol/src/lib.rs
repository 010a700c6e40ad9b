//! The wire formats and NIC registers of the Pioneer interconnect.

#![no_std]
#![forbid(unsafe_code)]

mod ids;
mod rate;

pub use ids::{Epoch, Generation, HostId, LaneClass, LaneId, PortId};
pub use rate::{LinkRate, UnknownLinkRate};
