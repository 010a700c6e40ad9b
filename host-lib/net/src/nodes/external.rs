//! The stand-in for a switch outside this process.

use std::collections::BTreeMap;

use pioneer_protocol::PortId;
use pioneer_protocol::management::{PortReport, RouterCounters};

/// A board, or a switch on another machine.
///
/// Its cables run on beyond the network, over serial ports or TCP. It only holds the bytes that
/// have reached it, until the owner of those streams takes them; so the network does no I/O, and
/// faults and pacing apply as to any other cable.
#[derive(Default)]
pub struct ExternalSwitch {
    /// The bytes that have reached each port, in the pieces in which they came.
    pub arrived: BTreeMap<PortId, Vec<Vec<u8>>>,
    /// What a board last told the manager of its router.
    pub counters: RouterCounters,
    /// What a board last told the manager of each port.
    pub ports: BTreeMap<PortId, PortReport>,
}
