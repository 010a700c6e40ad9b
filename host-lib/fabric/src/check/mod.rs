//! Judges routes, ours or someone else's: credit loops, unreachable pairs, balance and cabling.

mod credit_loop;
mod slow_cables;
mod text;
mod unreachable;

use std::cmp::Reverse;

use pioneer_protocol::{HostId, Route, RouteTooLong};
use serde::Serialize;

pub use self::credit_loop::{CreditLoop, LoopHop};
pub use self::slow_cables::SlowCable;
pub use self::unreachable::UnreachablePair;
use crate::{End, Engine, Progress, Routes, Topology};

/// How many of the busiest links a report names.
const BUSIEST: usize = 5;

/// What [`check`] found. It displays as text for people, and serialises for programs.
///
/// A *link* here is one direction of a cable between switches, a *pair* is ordered, and a *path*
/// is the route of one pair.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The engine that computed the routes, or `None` for someone's own tables.
    pub engine: Option<Engine>,
    /// The lane classes that one QoS level uses.
    pub lane_classes: usize,
    /// The QoS levels.
    pub qos_levels: usize,
    /// Whether the routes can deadlock.
    pub credit_loop: bool,
    /// One credit loop, if there is any.
    pub cycle: Option<CreditLoop>,
    /// The pairs of different hosts.
    pub pairs: u64,
    /// The pairs that have no route.
    pub unreachable_pairs: u64,
    /// Some of those, each for a different cause.
    pub unreachable_examples: Vec<UnreachablePair>,
    /// The most cables that a path crosses, with both host cables counted.
    pub max_hops: u32,
    /// The mean of the same.
    pub mean_hops: f64,
    /// The links.
    pub links: usize,
    /// The most paths on one link.
    pub max_paths_per_link: u64,
    /// The mean of the paths on a link.
    pub mean_paths_per_link: f64,
    /// The fewest paths on one link.
    pub min_paths_per_link: u64,
    /// The links with the most paths, busiest first.
    pub busiest: Vec<LinkLoad>,
    /// The links that no path covers.
    pub unused_links: usize,
    /// Each of those.
    pub unused: Vec<LinkLoad>,
    /// The cables that run slower or narrower than their neighbours.
    pub slow_cables: Vec<SlowCable>,
    /// What else is worth knowing, such as the shape that the engine found.
    pub notes: Vec<String>,
    #[serde(skip)]
    loads: Vec<(End, u64)>,
}

impl Report {
    /// Whether there is a credit loop or an unreachable pair. All else is a warning.
    pub fn has_findings(&self) -> bool {
        self.credit_loop || self.unreachable_pairs > 0
    }

    /// The port at which each link starts, and the paths on the link.
    pub fn link_loads(&self) -> impl Iterator<Item = (End, u64)> + '_ {
        self.loads.iter().copied()
    }
}

/// A port, as a report names it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NamedPort {
    /// The name of its switch or adapter.
    pub name: String,
    /// That node's GUID, in hexadecimal.
    pub guid: Option<String>,
    /// Its number.
    pub port: u8,
    /// Where it is in the topology.
    #[serde(skip)]
    pub end: End,
    /// Whether it takes the GUID to tell the node from others.
    #[serde(skip)]
    name_is_shared: bool,
}

/// A link and the paths on it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LinkLoad {
    /// Where it starts.
    pub from: NamedPort,
    /// Where it ends.
    pub to: NamedPort,
    /// The paths that cross it.
    pub paths: u64,
}

/// Follows the route of every pair of hosts, calling `progress` as it goes.
///
/// ```
/// use pioneer_fabric::{Builtin, Engine, RouteOptions, Routes, check};
///
/// let ring = "ring:5".parse::<Builtin>()?.build(None)?;
/// let routes = Routes::compute(&ring, &RouteOptions::new(Engine::MinHop, 1))?;
/// assert!(check(&ring, &routes, &mut |_| {}).credit_loop);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Panics
///
/// If `routes` were made for another topology.
pub fn check(topology: &Topology, routes: &Routes, progress: &mut dyn FnMut(Progress)) -> Report {
    assert!(
        routes.graph.is_part_of(topology),
        "the routes are for another fabric"
    );
    let names = Names::new(topology);
    let survey = routes.survey(progress);
    let cycle = credit_loop::find(&names, routes, survey);
    let (pairs, unreachable_pairs) = unreachable::count(topology, survey);

    let starts = routes.graph.links.iter().map(|link| link.start());
    let loads: Vec<(End, u64)> = starts.zip(survey.load.iter().copied()).collect();
    let named = |&(start, paths): &(End, u64)| {
        let (from, to) = names.link(start);
        LinkLoad { from, to, paths }
    };
    let (unused, mut used): (Vec<_>, Vec<_>) = loads.iter().partition(|&&(_, paths)| paths == 0);
    used.sort_by_key(|&(_, paths)| Reverse(paths));
    let mean = |total: u64, count: u64| total as f64 / count.max(1) as f64;

    let mut notes = routes.notes().to_vec();
    if survey.max_length as usize > Route::MAX_HOPS {
        notes.push(format!(
            "some paths are too long for a Pioneer fabric, where {RouteTooLong}"
        ));
    }

    Report {
        engine: routes.engine(),
        lane_classes: routes.classes(),
        qos_levels: routes.qos_levels(),
        credit_loop: cycle.is_some(),
        cycle,
        pairs,
        unreachable_pairs,
        unreachable_examples: match unreachable_pairs {
            0 => Vec::new(),
            _ => unreachable::examples(&names, routes),
        },
        // A path has one cable more than it has switches.
        max_hops: survey.max_length + u32::from(survey.routed_pairs > 0),
        mean_hops: mean(
            survey.total_length + survey.routed_pairs,
            survey.routed_pairs,
        ),
        links: loads.len(),
        max_paths_per_link: survey.load.iter().copied().max().unwrap_or(0),
        mean_paths_per_link: mean(survey.load.iter().sum(), loads.len() as u64),
        min_paths_per_link: survey.load.iter().copied().min().unwrap_or(0),
        busiest: used.iter().take(BUSIEST).map(named).collect(),
        unused_links: unused.len(),
        unused: unused.iter().map(named).collect(),
        slow_cables: slow_cables::find(&names),
        notes,
        loads,
    }
}

/// Names the ports of a topology.
struct Names<'a> {
    topology: &'a Topology,
    /// Every node's name, sorted.
    sorted: Vec<&'a str>,
}

impl<'a> Names<'a> {
    fn new(topology: &'a Topology) -> Self {
        let nodes = topology.switches().iter().chain(topology.adapters());
        let mut sorted: Vec<&str> = nodes.map(|node| node.name()).collect();
        sorted.sort_unstable();
        Self { topology, sorted }
    }

    fn port(&self, end: End) -> NamedPort {
        let node = self.topology.node(end.node);
        let first = self.sorted.partition_point(|&name| name < node.name());
        NamedPort {
            name: node.name().to_owned(),
            guid: node.guid().map(|guid| format!("{guid:#018x}")),
            port: end.port.0,
            end,
            name_is_shared: self.sorted.get(first + 1) == Some(&node.name()),
        }
    }

    fn link(&self, start: End) -> (NamedPort, NamedPort) {
        (
            self.port(start),
            self.port(self.topology.peer(start).expect("a link has a cable")),
        )
    }

    fn host(&self, host: HostId) -> NamedPort {
        let host = self.topology.host(host);
        self.port(End::new(host.adapter, host.adapter_port))
    }
}
