//! Judges routes, ours or someone else's: credit loops, unreachable pairs, balance and health.

mod credit_loop;
mod text;
mod unreachable;

use std::cmp::Reverse;

use pioneer_protocol::{Route, RouteTooLong};
use pioneer_topology::Planes;
use serde::Serialize;

pub use self::credit_loop::{CreditLoop, LoopHop};
pub use self::unreachable::UnreachablePair;
use crate::health::{self, ExpectedRate, Finding, SlowCable};
use crate::names::{NamedPort, Names};
use crate::routing::lids::Traffic;
use crate::words::listed;
use crate::{End, Engine, Progress, Routes, SwitchId, Topology};

/// How many of the busiest links a report names.
const BUSIEST: usize = 5;

/// What [`check`] found. It displays as text for people, and serialises for programs.
///
/// A *link* here is one direction of a cable between switches, a *pair* is ordered, and a *path*
/// is the route of one pair. Pairs are those of compute hosts in one plane: routers and aggregation
/// nodes are not counted.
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
    /// If there is none, one that routes to and from switches and aggregation nodes close.
    pub switch_cycle: Option<CreditLoop>,
    /// The pairs of different hosts.
    pub pairs: u64,
    /// The pairs that have no route.
    pub unreachable_pairs: u64,
    /// Some of those, each for a different cause.
    pub unreachable_examples: Vec<UnreachablePair>,
    /// The hosts that working cables do not connect to the largest group of their plane.
    pub hosts_cut_off: usize,
    /// Each of those.
    pub cut_off: Vec<NamedPort>,
    /// Each plane by itself. Most fabrics have one.
    pub planes: Vec<Plane>,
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
    /// The cables that run slower or narrower than their peers.
    pub slow_cables: Vec<SlowCable>,
    /// What is wrong with addresses and cables, by kind.
    pub health: Vec<Finding>,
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

/// One of a fabric's separate subnets.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Plane {
    /// Its switches.
    pub switches: usize,
    /// Its compute hosts.
    pub hosts: u64,
    /// Their pairs.
    pub pairs: u64,
    /// Those that have no route.
    pub unreachable_pairs: u64,
    /// Whether its routes can deadlock.
    pub credit_loop: bool,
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
    check_expecting(topology, routes, &[], progress)
}

/// [`check`], for a fabric whose cables are meant to have one of `rates`.
#[doc(hidden)]
pub fn check_expecting(
    topology: &Topology,
    routes: &Routes,
    rates: &[ExpectedRate],
    progress: &mut dyn FnMut(Progress),
) -> Report {
    assert!(
        routes.graph.is_part_of(topology),
        "the routes are for another fabric"
    );
    let names = Names::new(topology);
    let survey = routes.survey(progress);
    let planes = topology.planes();
    let mut by_plane = unreachable::count(topology, &planes, routes, survey);
    let [cycle, switch_cycle] = credit_loops(&names, &planes, routes, &mut by_plane);
    let unreachable_pairs = by_plane.iter().map(|plane| plane.unreachable_pairs).sum();
    let health = health::examine(&names, &planes, &routes.mismatches, rates);
    let cut_off = cut_off(&names, &planes, routes);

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
    if survey.all_pairs.max_length as usize > Route::MAX_HOPS {
        notes.push(format!(
            "some paths are too long for a Pioneer fabric, where {RouteTooLong}"
        ));
    }
    if planes.may_be_pieces() {
        notes.push(
            "the planes share no LID, so they may be one subnet that has come apart".to_owned(),
        );
    }
    let missed = unreachable::services(&names, &planes, &by_plane, survey);
    if unreachable_pairs == 0 && !missed.is_empty() {
        let missed = listed(missed.iter().map(NamedPort::node));
        notes.push(format!(
            "not every host reaches these routers and aggregation nodes: {missed}"
        ));
    }

    let paths = survey.compute_pairs;
    Report {
        engine: routes.engine(),
        lane_classes: routes.classes(),
        qos_levels: routes.qos_levels(),
        credit_loop: cycle.is_some(),
        cycle,
        switch_cycle,
        pairs: by_plane.iter().map(|plane| plane.pairs).sum(),
        unreachable_pairs,
        unreachable_examples: match unreachable_pairs {
            0 => Vec::new(),
            _ => unreachable::examples(&names, &planes, routes),
        },
        hosts_cut_off: cut_off.len(),
        cut_off,
        planes: by_plane,
        // A path has one cable more than it has switches.
        max_hops: paths.max_length + u32::from(paths.routed > 0),
        mean_hops: mean(paths.total_length + paths.routed, paths.routed),
        links: loads.len(),
        max_paths_per_link: survey.load.iter().copied().max().unwrap_or(0),
        mean_paths_per_link: mean(survey.load.iter().sum(), loads.len() as u64),
        min_paths_per_link: survey.load.iter().copied().min().unwrap_or(0),
        busiest: used.iter().take(BUSIEST).map(named).collect(),
        unused_links: unused.len(),
        unused: unused.iter().map(named).collect(),
        slow_cables: health.slow_cables,
        health: health.findings,
        notes,
        loads,
    }
}

/// A loop that can deadlock the data, or else one that takes the switches' own traffic too.
///
/// OpenSM's engines leave such loops in healthy fabrics, so they are only a warning. In tables
/// that we are about to write, any loop counts.
fn credit_loops(
    names: &Names,
    planes: &Planes,
    routes: &Routes,
    by_plane: &mut [Plane],
) -> [Option<CreditLoop>; 2] {
    let (topology, graph) = (names.topology, &routes.graph);
    let traffic = if routes.is_for_tables {
        Traffic::All
    } else {
        Traffic::Data
    };
    let waits = routes.waits_of(topology, traffic);
    let Some(cycle) = waits.cycle(graph, &routes.rule) else {
        let has_more = traffic == Traffic::Data
            && (!routes.further.is_empty() || graph.is_compute.contains(&false));
        let cycle = has_more
            .then(|| routes.cycle_of(topology, Traffic::All))
            .flatten();
        return [
            None,
            cycle.map(|cycle| credit_loop::describe(names, routes, Traffic::All, &cycle)),
        ];
    };
    for (number, plane) in by_plane.iter_mut().enumerate() {
        let is_here = |&link: &usize| planes.of(SwitchId(graph.links[link].from)) == number;
        plane.credit_loop = waits
            .lanes_on_a_cycle(graph, &routes.rule, is_here)
            .is_some();
    }
    [
        Some(credit_loop::describe(names, routes, traffic, &cycle)),
        None,
    ]
}

fn cut_off(names: &Names, planes: &Planes, routes: &Routes) -> Vec<NamedPort> {
    let (topology, graph) = (names.topology, &routes.graph);
    let parts = graph.parts(|_| true);
    let hosts = graph.compute_hosts_by_part(&parts);
    let mut largest = vec![(0, Reverse(0)); planes.count()];
    for switch in topology.switch_ids() {
        let largest = &mut largest[planes.of(switch)];
        *largest = (hosts[switch.index()], Reverse(switch.0)).max(*largest);
    }
    let is_cut_off = |&host: &_| {
        let is_in_largest = |(switch, _): (SwitchId, _)| {
            Reverse(parts[switch.index()]) == largest[planes.of(switch)].1
        };
        topology.is_compute_host(host) && !graph.attachment(host).is_some_and(is_in_largest)
    };
    topology
        .host_ids()
        .filter(is_cut_off)
        .map(|host| names.host(host))
        .collect()
}
