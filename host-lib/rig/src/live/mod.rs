//! A managed network on the real clock, with its boards and its capture file.

mod capture;
mod mapping;
mod network;
mod streams;

pub use mapping::RigMapper;
pub use network::LiveNetwork;
pub use streams::write_some;
