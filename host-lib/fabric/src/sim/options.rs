//! What to simulate, and what cannot be.

use std::time::Duration;

use pioneer_net::Impairment;

use super::traffic::{Traffic, peer_groups};
use crate::{Fault, Topology};

/// Beyond this a link would give up and go down.
const MAX_ERROR_RATE: f64 = 0.99;

/// What to simulate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Who sends to whom. The default is uniform.
    pub traffic: Traffic,
    /// The messages that each host sends: 100 by default.
    pub messages: u32,
    /// The bytes in a message: 2,048 by default.
    pub size: u32,
    /// The messages that a host keeps under way: 8 by default.
    pub in_flight: u16,
    /// The lanes of a link in each direction: 8 by default.
    pub lanes: u8,
    /// The time to cross a cable and the port behind it: 100 ns by default.
    pub link_delay: Duration,
    /// What goes wrong.
    pub faults: Vec<Fault>,
    /// Decides the random traffic and the random faults.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            traffic: Traffic::Uniform,
            messages: 100,
            size: 2048,
            in_flight: 8,
            lanes: 8,
            link_delay: Duration::from_nanos(100),
            faults: Vec::new(),
            seed: 1,
        }
    }
}

/// Why a simulation cannot start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub(super) fn validate(
    topology: &Topology,
    classes: usize,
    options: &Options,
) -> Result<(), String> {
    let lanes = options.lanes;
    let is_pattern = !matches!(options.traffic, Traffic::Pairs(_));
    if topology.hosts().len() < 2 || is_pattern && peer_groups(topology).is_empty() {
        return Err("a simulation needs at least two hosts".to_owned());
    } else if classes.max(1) > lanes.into() {
        return Err(format!(
            "the routes need {} lanes, and links have {lanes}",
            classes.max(1)
        ));
    } else if options.size == 0 || options.in_flight == 0 {
        return Err("the message size and the messages in flight are at least 1".to_owned());
    } else if options.link_delay > Duration::from_millis(10) {
        return Err("the link delay is at most 10 ms".to_owned());
    }
    for (index, fault) in options.faults.iter().enumerate() {
        if Impairment::of(&options.faults[..=index]).error_rate() > MAX_ERROR_RATE {
            return Err(format!(
                "{fault}: a link needs at least 1 frame in 100 to arrive"
            ));
        }
    }
    match topology
        .switches()
        .iter()
        .find(|switch| switch.port_span() > u8::MAX.into())
    {
        Some(switch) => Err(format!(
            "\"{}\" uses port 255; the firmware's last is 254",
            pioneer_topology::printable(switch.name())
        )),
        None => options.traffic.validate(topology.hosts().len()),
    }
}
