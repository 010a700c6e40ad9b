//! Mapping unknown cabling with management datagrams alone, as Myrinet's mapper did.
//!
//! The mapper asks its neighbour who it is and which of its ports lead to switches, then asks
//! those in turn. Names prove nothing, so it leaves a mark on each switch and knows it by that
//! when a loop leads back to it.

mod map;
mod mapper;

pub use map::{Map, MappedSwitch};
pub use mapper::{DiscoveryError, Nics, discover, discover_settled};
