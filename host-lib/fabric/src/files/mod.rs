//! Reading the files that a fabric's owner already has, and writing our own.
//!
//! [`load`] tells a topology's format from its content. Every reader takes files as people save
//! them: in any common encoding, with any line ending, and amid a terminal's prompts and warnings.

mod engine_files;
mod tables;

pub use pioneer_topology::files::{Error, LoadOptions, load, to_toml};

pub use self::engine_files::{read_roots, read_torus_config};
pub use self::tables::read_tables;
