//! A discrete-event simulation of a fabric, with the real firmware's router in every switch and
//! the soft NIC's channel logic in every host.
//!
//! Switches store and forward whole frames. A link sends one frame or token at a time at its data
//! rate, gives its lanes turns, and puts tokens ahead of frames that have not started.
//!
//! ```
//! use pioneer_fabric::sim::{Options, simulate};
//! use pioneer_fabric::{Builtin, Manager, RouteOptions};
//!
//! let ring = "ring:5".parse::<Builtin>()?.build(None)?;
//! let mut manager = Manager::new(ring.clone(), RouteOptions::default())?;
//! let outcome = simulate(&ring, &mut manager, &Options::default(), &mut |_| {})?;
//! assert_eq!((outcome.messages_delivered, outcome.deadlocked), (500, false));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod agenda;
mod faults;
mod hosts;
mod links;
mod outcome;
mod switches;
mod traffic;
mod world;

use std::time::Duration;

use pioneer_protocol::{HostId, Route};

pub use self::outcome::{Latency, LinkUse, Outcome};
pub use self::traffic::Traffic;
use self::world::World;
use crate::{CableId, Fault, Manager, Progress, Routes, Topology};

/// Where a simulation gets its routes: a [`Manager`], fixed [`Routes`], or a scheme of one's own.
pub trait Routing {
    /// The route for a new channel, or `None` if there is no way. It may differ from call to call.
    fn route(&self, source: HostId, destination: HostId) -> Option<Route>;

    /// How many lane classes the routes use.
    fn classes(&self) -> usize {
        1
    }

    /// Cables have gone down or come up; `is_up` is indexed by [`CableId`]. The routes given after
    /// this call belong to a new epoch.
    fn cables_changed(&mut self, is_up: &[bool]) {
        let _ = is_up;
    }
}

/// Routes that take no notice of faults.
impl Routing for Routes {
    fn route(&self, source: HostId, destination: HostId) -> Option<Route> {
        Routes::route(self, source, destination).ok()
    }

    fn classes(&self) -> usize {
        Routes::classes(self)
    }
}

impl Routing for Manager {
    fn route(&self, source: HostId, destination: HostId) -> Option<Route> {
        self.routes().route(source, destination).ok()
    }

    fn classes(&self) -> usize {
        self.routes().classes()
    }

    fn cables_changed(&mut self, is_up: &[bool]) {
        for (cable, &up) in (0..).map(CableId).zip(is_up) {
            self.set_cable_up(cable, up);
        }
        self.reroute();
    }
}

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
pub struct Error(String);

/// Runs until every message is delivered, or nothing more can be. The same input always gives the
/// same outcome.
pub fn simulate(
    topology: &Topology,
    routing: &mut dyn Routing,
    options: &Options,
    progress: &mut dyn FnMut(Progress),
) -> Result<Outcome, Error> {
    validate(topology, routing, options).map_err(Error)?;
    Ok(World::new(topology, routing, options)?.run(progress))
}

fn validate(topology: &Topology, routing: &dyn Routing, options: &Options) -> Result<(), String> {
    let (classes, lanes) = (routing.classes(), options.lanes);
    if topology.hosts().len() < 2 {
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
    match topology
        .switches()
        .iter()
        .find(|switch| switch.port_span() > u8::MAX.into())
    {
        Some(switch) => Err(format!(
            "\"{}\" uses port 255; the firmware's last is 254",
            switch.name()
        )),
        None => options.traffic.validate(topology.hosts().len()),
    }
}
