//! Reading the files that a fabric's owner already has, and writing our own.
//!
//! [`load`] tells a topology's format from its content. Every reader takes files as people save
//! them: in any common encoding, with any line ending, and amid a terminal's prompts and warnings.

mod db_csv;
mod decode;
mod error;
mod ibdm;
mod iblinkinfo;
mod ibnetdiscover;
mod link_list;
mod links;
mod load;
mod net_dump;
mod netlist;
mod roots;
mod scan;
mod tables;
mod text;
mod toml;
pub mod torus;

pub use self::decode::read_to_string;
pub use self::error::Error;
pub use self::load::{LoadOptions, from_toml, load};
pub use self::roots::read_roots;
pub use self::tables::{Mismatches, Owner, RoutedLid, Tables};
pub use self::text::clean;
pub use self::toml::to_toml;

/// The device ID of a Mellanox switch's aggregation node.
const AGGREGATION_DEVICE: u16 = 0xcf09;
