//! The fabric manager: hears which cables work, and keeps loop-free routes over them.

use std::sync::Arc;

use pioneer_protocol::{Epoch, HostId, Route, RouteTooLong};

use crate::routing::engines;
use crate::routing::graph::Graph;
use crate::{CableId, Engine, RouteError, RouteOptions, Routes, SwitchId, Topology};

/// Keeps a fabric's routes. It does no I/O and reads no clock.
///
/// Report each cable that goes down or comes up, call [`reroute`](Self::reroute), and give the
/// new epoch to the switches. Managers that know the same cables compute the same routes.
///
/// ```
/// use pioneer_fabric::{Builtin, Manager, RouteOptions, SwitchId};
/// use pioneer_protocol::{Epoch, HostId};
///
/// let ring = "ring:5".parse::<Builtin>()?.build(None)?;
/// let cable = ring.cables_between(SwitchId(0), SwitchId(1)).next().unwrap();
/// let mut manager = Manager::new(ring, RouteOptions::default())?;
/// manager.set_cable_up(cable, false);
/// assert_eq!(manager.reroute(), Some(Epoch(1)));
/// assert_eq!(manager.routes().route(HostId(0), HostId(1))?.len(), 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Manager {
    topology: Arc<Topology>,
    options: RouteOptions,
    /// Whether each cable is up.
    up: Vec<bool>,
    /// What `up` was when the routes were installed.
    routed_for: Vec<bool>,
    routes: Routes,
    epoch: Epoch,
}

impl Manager {
    /// Routes the whole of `topology`, under epoch 0. Routes with a credit loop are refused.
    pub fn new(
        topology: impl Into<Arc<Topology>>,
        options: RouteOptions,
    ) -> Result<Self, RouteError> {
        let topology = topology.into();
        let graph = Graph::new(&topology, |_| true);
        // Routing a fabric that is far too wide would take minutes.
        refuse_length(graph.longest_shortest_path() as usize, " or more")?;
        let routes = engines::route(&topology, &graph, &options, &mut |_| {})?;
        refuse_loop(&topology, &routes)?;
        let needed = routes.survey(&mut |_| {}).all_pairs.max_length as usize;
        refuse_length(needed, "")?;
        Ok(Self::with_unchecked_routes(topology, options, routes))
    }

    /// Starts with `routes` under epoch 0, even if they can deadlock: for showing that they do.
    pub fn with_unchecked_routes(
        topology: impl Into<Arc<Topology>>,
        options: RouteOptions,
        routes: Routes,
    ) -> Self {
        let topology = topology.into();
        let up = vec![true; topology.cables().len()];
        Self {
            topology,
            options,
            routed_for: up.clone(),
            up,
            routes,
            epoch: Epoch(0),
        }
    }

    /// The fabric, with all of its cables.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The installed routes.
    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    /// The epoch of the installed routes.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether `cable` works, as last reported.
    pub fn is_cable_up(&self, cable: CableId) -> bool {
        self.up[cable.index()]
    }

    /// Notes that `cable` went down or came up. The routes change at the next `reroute`.
    pub fn set_cable_up(&mut self, cable: CableId, up: bool) {
        self.up[cable.index()] = up;
    }

    /// Routes what is left under a new epoch, unless the cables are as they were last routed.
    ///
    /// If the chosen engine refuses the damaged fabric or makes a credit loop on it, `auto` takes
    /// over for this epoch, and the routes' [`notes`](Routes::notes) say why.
    pub fn reroute(&mut self) -> Option<Epoch> {
        if self.up == self.routed_for {
            return None;
        }
        let graph = self.graph();
        let route = |options: &RouteOptions| {
            let routes = engines::route(&self.topology, &graph, options, &mut |_| {})?;
            refuse_loop(&self.topology, &routes).map(|()| routes)
        };
        let routes = route(&self.options).unwrap_or_else(|refusal| {
            let fallback = RouteOptions {
                engine: Engine::Auto,
                ..self.options.clone()
            };
            // `auto` fails only on options that `new` would have refused.
            let mut routes = route(&fallback).unwrap_or_else(|_| Routes::empty(&self.topology));
            routes.notes.push(refusal.to_string());
            routes
        });
        Some(self.install_unchecked(routes))
    }

    /// Installs routes of the caller's own under a new epoch, until the cables next change.
    ///
    /// They are refused if they have a credit loop, need more lanes than links have, use a cable
    /// that is down, or are for another fabric.
    pub fn install(&mut self, routes: Routes) -> Result<Epoch, RouteError> {
        let invalid = |cause: String| Err(RouteError::Invalid(format!("the routes {cause}")));
        if !routes.graph.is_part_of(&self.topology) {
            return invalid("are for another fabric".to_owned());
        }
        let (classes, lanes) = (routes.classes(), self.options.lanes);
        if classes > lanes {
            return invalid(format!("need {classes} lanes, and links have {lanes}"));
        }
        let survey = routes.survey(&mut |_| {});
        let mut links = routes.graph.links.iter().zip(&survey.is_used);
        if let Some((link, _)) =
            links.find(|&(link, &is_used)| is_used && !self.is_cable_up(link.cable))
        {
            let switch = self.topology.describe(SwitchId(link.from));
            return invalid(format!(
                "use port {} of {switch}, whose cable is down",
                link.port
            ));
        }
        refuse_loop(&self.topology, &routes)?;
        Ok(self.install_unchecked(routes))
    }

    fn install_unchecked(&mut self, routes: Routes) -> Epoch {
        self.routes = routes;
        self.routed_for.clone_from(&self.up);
        self.epoch = Epoch(self.epoch.0 + 1);
        self.epoch
    }

    /// The hosts that working cables do not connect to the largest group of hosts.
    pub fn unreachable_hosts(&self) -> Vec<HostId> {
        let graph = self.graph();
        let parts = graph.parts(|_| true);
        let hosts = graph.hosts_by_part(&parts);
        let largest = (0..hosts.len()).rev().max_by_key(|&part| hosts[part]);
        let part_of = |host| {
            graph
                .attachment(host)
                .map(|(switch, _)| parts[switch.index()] as usize)
        };
        self.topology
            .host_ids()
            .filter(|&host| part_of(host) != largest)
            .collect()
    }

    fn graph(&self) -> Graph {
        Graph::new(&self.topology, |cable| self.is_cable_up(cable))
    }
}

fn refuse_length(needed: usize, or_more: &str) -> Result<(), RouteError> {
    if needed > Route::MAX_HOPS {
        return Err(RouteError::Invalid(format!(
            "{RouteTooLong}; this fabric needs {needed}{or_more}"
        )));
    }
    Ok(())
}

fn refuse_loop(topology: &Topology, routes: &Routes) -> Result<(), RouteError> {
    let survey = routes.survey(&mut |_| {});
    let Some(cycle) = survey.dependencies.cycle(&routes.graph, &routes.rule) else {
        return Ok(());
    };
    let links = cycle.iter().map(|lanes| &routes.graph.links[lanes.link]);
    let ports: Vec<String> = links
        .map(|link| {
            format!(
                "{} port {}",
                topology.describe(SwitchId(link.from)),
                link.port
            )
        })
        .collect();
    Err(RouteError::CreditLoop {
        cycle: ports.join(" -> "),
    })
}
