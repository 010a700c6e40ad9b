//! Every single failure of a fabric, ranked by the hosts that it cuts off and the load that it adds.
//!
//! The hosts are always exact. The load is exact for the failures that a fixed amount of work can
//! route again, which on a small fabric is all of them.

mod cuts;
mod estimate;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use pioneer_protocol::PortId;
use serde::Serialize;

use self::cuts::Cuts;
use self::estimate::Estimator;
use crate::names::{NamedPort, Names};
use crate::progress::Meter;
use crate::routing::work_of_a_pass;
use crate::words::{counted, section};
use crate::{CableId, End, Engine, Progress, RouteError, RouteOptions, Routes, Topology};

/// The work that routing again may take, in the units of [`work_of_a_pass`]: a few seconds. It is
/// no time, so that every machine gives the same figures.
const BUDGET: usize = 1_500_000_000;
/// How many lines of each half the text shows.
const SHOWN: usize = 8;

/// The ranking. It displays as text for people, in full with `{:#}`.
#[derive(Clone, Debug, Serialize)]
pub struct Failures {
    /// The engine that routes the whole fabric.
    pub engine: Option<Engine>,
    /// The most paths on one link of the whole fabric.
    pub max_paths_per_link: u64,
    /// Worst first.
    pub failures: Vec<Failure>,
}

/// What follows from the loss of one part.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    /// What kind of part fails.
    pub kind: PartKind,
    /// The part, as `check --without` takes it.
    pub fails: String,
    /// A cable's two ports, or a switch as its port 0.
    pub ports: Vec<NamedPort>,
    /// The compute hosts that are parted from the largest group that is left.
    pub hosts_cut_off: u64,
    /// The most paths on one link after routing again.
    pub max_paths_per_link: u64,
    /// Whether `max_paths_per_link` is an estimate.
    pub estimated: bool,
    /// What failures that can stand for each other have in common: the tiers and the first guess.
    #[serde(skip)]
    class: ([u32; 2], u64),
}

/// A kind of part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartKind {
    /// A switch, with all its cables.
    Switch,
    /// A cable between switches.
    Cable,
    /// The cable of a compute host.
    HostCable,
}

impl Failures {
    /// Ranks the failures of `topology`. Where the engine refuses what is left, `auto` takes over.
    ///
    /// # Errors
    ///
    /// If the whole fabric cannot be routed by `options`.
    pub fn new(
        topology: &Topology,
        options: &RouteOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self, RouteError> {
        let routes = Routes::compute_with_progress(topology, options, progress)?;
        let mut failures = first_guesses(&Names::new(topology), &routes);
        failures.sort_by_key(Failure::rank);
        refine(&mut failures, topology, &routes, options, progress)?;
        failures.sort_by_key(Failure::rank);
        Ok(Self {
            engine: routes.engine(),
            max_paths_per_link: peak(&routes),
            failures,
        })
    }
}

impl Failure {
    fn rank(&self) -> impl Ord + use<> {
        (
            Reverse((self.hosts_cut_off, self.max_paths_per_link)),
            self.kind,
            self.estimated,
        )
    }

    fn cables(&self, topology: &Topology) -> Vec<CableId> {
        let end = self.ports[0].end;
        match self.kind {
            PartKind::Switch => topology
                .node(end.node)
                .cables()
                .map(|(_, cable)| cable)
                .collect(),
            _ => topology.cable_at(end).into_iter().collect(),
        }
    }
}

fn peak(routes: &Routes) -> u64 {
    routes
        .survey(&mut |_| {})
        .load
        .iter()
        .copied()
        .max()
        .unwrap_or(0)
}

fn first_guesses(names: &Names, routes: &Routes) -> Vec<Failure> {
    let (topology, graph) = (names.topology, &routes.graph);
    let (cuts, estimator) = (
        Cuts::new(graph),
        Estimator::new(graph, &routes.survey(&mut |_| {}).load),
    );
    let failure = |kind, ports: Vec<NamedPort>, hosts_cut_off, paths| {
        let tier = |port: &NamedPort| {
            port.end
                .switch()
                .map_or(0, |switch| estimator.tiers[switch.index()])
        };
        let (a, b) = (tier(&ports[0]), tier(&ports[ports.len() - 1]));
        Failure {
            kind,
            fails: match kind {
                PartKind::Switch => ports[0].unique_name().to_owned(),
                _ => format!("{}:{}", ports[0].unique_name(), ports[0].port),
            },
            ports,
            hosts_cut_off,
            max_paths_per_link: paths,
            estimated: true,
            class: ([a.min(b), a.max(b)], paths),
        }
    };
    let switches = topology.switch_ids().map(|id| {
        let port = names.port(End::new(id, PortId(0)));
        failure(
            PartKind::Switch,
            vec![port],
            cuts.of_switch[id.index()],
            estimator.without_switch(id.index()),
        )
    });
    let links = graph
        .links
        .iter()
        .enumerate()
        .filter(|&(id, link)| id < link.reverse as usize);
    let cables = links.map(|(id, link)| {
        failure(
            PartKind::Cable,
            names.cable(link.cable).into(),
            cuts.of_link[id],
            estimator.without_cable(id),
        )
    });
    let whole = peak(routes);
    let hosts = topology
        .host_ids()
        .filter(|&host| topology.is_compute_host(host));
    let host_cables = hosts.map(|host| {
        failure(
            PartKind::HostCable,
            names.cable(topology.host(host).cable).into(),
            1,
            whole,
        )
    });
    switches.chain(cables).chain(host_cables).collect()
}

/// Routes again for as many failures as the budget allows. The first of each class goes first, the
/// most loaded before the rest, and lends its figure to the others.
fn refine(
    failures: &mut [Failure],
    topology: &Topology,
    whole: &Routes,
    options: &RouteOptions,
    progress: &mut dyn FnMut(Progress),
) -> Result<(), RouteError> {
    let key = |failure: &Failure| (failure.kind, failure.class, failure.hosts_cut_off);
    let mut first_of_class = HashMap::new();
    let mut order: Vec<_> = (failures.iter().enumerate())
        .map(|(place, failure)| {
            let is_first = *first_of_class.entry(key(failure)).or_insert(place) == place;
            (
                !is_first,
                failure.kind == PartKind::HostCable,
                Reverse(failure.max_paths_per_link),
                place,
            )
        })
        .collect();
    order.sort_unstable();

    let pass = work_of_a_pass(&whole.graph).max(topology.cables().len())
        + whole.graph.switches() * topology.hosts().len();
    let (mut spent, mut dearest) = (0, 4 * pass);
    let mut meter = Meter::new(progress, "rerouting", order.len());
    for (.., place) in order {
        if spent + dearest > BUDGET {
            break;
        }
        let (down, mut passes) = (failures[place].cables(topology), 1);
        let mut route = |options: &RouteOptions| {
            Routes::compute_without(topology, &down, options, &mut |step| {
                passes += usize::from(step.done == step.total)
            })
        };
        let fallback = RouteOptions {
            engine: Engine::Auto,
            ..options.clone()
        };
        let routes = route(options).or_else(|_| route(&fallback))?;
        (
            failures[place].max_paths_per_link,
            failures[place].estimated,
        ) = (peak(&routes), false);
        (spent, dearest) = (spent + passes * pass, dearest.max(passes * pass));
        meter.advance();
    }
    for place in 0..failures.len() {
        if failures[place].estimated {
            failures[place].max_paths_per_link =
                failures[first_of_class[&key(&failures[place])]].max_paths_per_link;
        }
    }
    Ok(())
}

impl Display for Failures {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (all, whole) = (&self.failures, self.max_paths_per_link);
        let engine = self.engine.unwrap_or_default();
        writeln!(f, "whole     {engine} puts at most {whole} paths on a link")?;
        let cutting = all.partition_point(|failure| failure.hosts_cut_off > 0);
        writeln!(
            f,
            "failures  {}, of which {cutting} cut off hosts",
            all.len()
        )?;
        if let estimates @ 1.. = all.iter().filter(|failure| failure.estimated).count() {
            writeln!(
                f,
                "estimates ~ marks the loads of the {estimates} that were not routed again; check --without is exact"
            )?;
        }
        let one_a_line = f.alternate();
        let are_alike = |a: &Failure, b: &Failure| {
            !one_a_line
                && (a.kind, a.hosts_cut_off, a.max_paths_per_link)
                    == (b.kind, b.hosts_cut_off, b.max_paths_per_link)
        };
        let (cutting, rest) = all.split_at(cutting);
        for (heading, half) in [("cut off hosts", cutting), ("cut off no host", rest)] {
            let lines: Vec<_> = half
                .chunk_by(are_alike)
                .map(|alike| self.line(alike))
                .collect();
            section(
                f,
                format!("failures that {heading}, with the most paths on a link afterwards"),
                &lines,
                SHOWN,
            )?;
        }
        Ok(())
    }
}

impl Failures {
    fn line(&self, alike: &[Failure]) -> String {
        let first = &alike[0];
        let mark = if alike.iter().any(|failure| failure.estimated) {
            "~"
        } else {
            ""
        };
        let paths = format!("{mark}{}", first.max_paths_per_link);
        let gain = 100.0 * (first.max_paths_per_link as f64 - self.max_paths_per_link as f64)
            / self.max_paths_per_link.max(1) as f64;
        let part = match &first.ports[..] {
            [a, b] => format!("{a} <-> {b}"),
            ports => format!("switch {}", ports[0].node()),
        };
        let others = match alike.len() - 1 {
            0 => String::new(),
            more => format!(", and {more} alike"),
        };
        let hosts = counted(first.hosts_cut_off as usize, "host ", "hosts");
        format!("{hosts:>10} {paths:>8} paths {gain:>+6.1}%  {part}{others}")
    }
}
