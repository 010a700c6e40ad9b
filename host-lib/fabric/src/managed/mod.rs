//! A network of real nodes under the fabric manager. Jobs, rigs and discovery all drive this.
//!
//! It does no I/O and reads no clock: its owner passes the time in, and carries the bytes of
//! switches that run on boards or on other machines.
//!
//! A pair of hosts is *direct* or *framed*. For a direct pair the network only opens and closes
//! channels, and tells its owner of the crosspoints that the data then follows. For a framed pair
//! it carries the data too, as a reliable byte stream.
//!
//! ```
//! use pioneer_fabric::Builtin;
//! use pioneer_fabric::managed::{Config, ManagedNetwork};
//! use pioneer_protocol::HostId;
//!
//! let mut config = Config::new("ring:5".parse::<Builtin>()?.build(None)?);
//! config.faults = vec!["loss=0.1".parse()?];
//! let mut network = ManagedNetwork::new(config)?;
//!
//! network.stream_write(HostId(0), HostId(2), b"hello");
//! while network.stream_peek(HostId(2), HostId(0)) != b"hello" {
//!     network.advance(network.next_deadline().unwrap());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod boards;
mod build;
mod config;
mod control;
mod error;
mod network;
mod nodes;
mod routing;
mod totals;

pub use config::{BOARD_LANES, BOARD_PORTS, Boards, Config, Placement};
pub use control::{ControlPlane, UNREACHABLE_AFTER, name_numbers};
pub use error::{Alert, Error};
pub use network::ManagedNetwork;
pub use pioneer_net::nodes::Output;
pub use pioneer_net::{HostStats, Impairment, LinkStats, Stats, SwitchStats};
pub use routing::{NewRoutes, RouteTask};
