//! What a trace says of its job. Both are stored as JSON, so later releases may add keys.

use serde::{Deserialize, Serialize};

/// The first chunk of each machine's part.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// What tells this job's parts from those of another job. It may be empty.
    pub job: String,
    /// Which machine's part this is, from 0.
    pub machine: u32,
    /// How many machines the job had.
    pub machines: u32,
    /// How many cores this machine gave the job, or 0 if that is unknown.
    pub cores: u32,
    /// How many hosts had a NIC. Every rank is below this.
    pub hosts: u32,
    /// The topology as the user named it.
    pub topology_name: String,
    /// The topology, in Pioneer's TOML.
    pub topology: String,
    /// The routing engine's name.
    pub engine: String,
    /// The numbers of the switches that `--roots` named.
    pub roots: Vec<u32>,
    /// The text of a `torus-2QoS.conf`, if the job had one.
    pub torus_config: Option<String>,
    /// The lanes of a link.
    pub lanes: u8,
    /// What `--link-rate` said, if the links were slowed.
    pub link_rate: Option<String>,
}

/// The last chunk of a part whose recording was not cut short.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// The job's exit status on this machine.
    pub status: u8,
    /// The bytes that the fabric counted on each link that carried any. Cable `c` has the links
    /// `2c`, from its first end, and `2c + 1`.
    pub link_bytes: Vec<(u32, u64)>,
}
