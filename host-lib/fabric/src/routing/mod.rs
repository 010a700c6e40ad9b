//! Routes: computing them, looking them up, and proving them free of credit loops.
//!
//! | Module | Job |
//! |---|---|
//! | `classes` | the rule that makes routes loop-free: stages, back turns and datelines |
//! | `updown`, `fat_tree`, `torus` | read the fabric's shape, and give each link its stage |
//! | `paths`, `choices` | the links that a switch may use toward a destination |
//! | `balance`, `equal_links`, `improve` | pick among them |
//! | `survey`, `dependencies` | follow any tables, ours or not, and look for a cycle |
//! | `side_by_side` | looks up many routes at once |
//! | `lids` | routes to switches and to further LIDs, for InfiniBand tables |
//! | `damage` | routes once some cables are gone |

mod balance;
mod choices;
pub(crate) mod classes;
mod damage;
pub(crate) mod dependencies;
pub(crate) mod engines;
mod equal_links;
pub(crate) mod fat_tree;
pub(crate) mod graph;
mod improve;
pub(crate) mod lids;
mod options;
mod paths;
mod side_by_side;
pub(crate) mod survey;
pub(crate) mod table;
pub(crate) mod torus;
mod updown;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use pioneer_protocol::{Hop, HostId, LaneClass, PortId, Route};
use pioneer_topology::files::{Mismatches, Owner};

pub(crate) use self::balance::work_of_a_pass;
use self::classes::ClassRule;
use self::dependencies::Lanes;
use self::graph::Graph;
use self::lids::Lid;
pub use self::options::{Engine, NoRoute, RouteError, RouteOptions, UnknownEngine};
use self::paths::Policy;
use self::survey::Survey;
use self::table::{Entry, Table};
pub use self::torus::TorusConfig;
use crate::progress::OnProgress;
use crate::{Progress, SwitchId, Topology};

/// The routes between all hosts of a fabric, kept as a table for each destination.
///
/// ```
/// use pioneer_fabric::{Builtin, RouteOptions, Routes};
/// use pioneer_protocol::HostId;
///
/// let ring = "ring:5".parse::<Builtin>()?.build(None)?;
/// let routes = Routes::compute(&ring, &RouteOptions::default())?;
/// assert_eq!(routes.route(HostId(0), HostId(2))?.len(), 3);
/// assert_eq!(routes.classes(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Routes {
    pub(crate) graph: Graph,
    pub(crate) table: Table,
    /// Each switch's entry for the LIDs of switches, and for those beyond a host's first.
    pub(crate) further: BTreeMap<Lid, Vec<Entry>>,
    /// Whether they were completed to be written as tables.
    pub(crate) is_for_tables: bool,
    /// What shows that tables from a file were made for other hardware.
    pub(crate) mismatches: Mismatches,
    pub(crate) rule: ClassRule,
    policy: Policy,
    /// Made when first needed, and dropped when a table changes.
    survey: OnceLock<Survey>,
    engine: Option<Engine>,
    classes: usize,
    qos_levels: usize,
    pub(crate) notes: Vec<String>,
    torus_config: Option<TorusConfig>,
}

/// Leaves out the tables, which can run to megabytes.
impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Routes");
        fields
            .field("engine", &self.engine)
            .field("classes", &self.classes);
        fields.field("notes", &self.notes).finish_non_exhaustive()
    }
}

impl Routes {
    fn new(graph: Graph, table: Table, rule: ClassRule, policy: Policy) -> Self {
        Self {
            graph,
            table,
            further: BTreeMap::new(),
            is_for_tables: false,
            mismatches: Mismatches::default(),
            rule,
            policy,
            survey: OnceLock::new(),
            engine: None,
            classes: 1,
            qos_levels: 1,
            notes: Vec::new(),
            torus_config: None,
        }
    }

    /// Routes `topology`. The same input gives the same routes on every machine.
    ///
    /// Every engine but `minhop` gives loop-free routes between all hosts that cables connect.
    ///
    /// # Errors
    ///
    /// [`RouteError::Invalid`] if `options` do not fit the fabric or it is too large, and
    /// [`RouteError::Refused`] if the engine does not suit its shape or its lanes.
    pub fn compute(topology: &Topology, options: &RouteOptions) -> Result<Self, RouteError> {
        Self::compute_with_progress(topology, options, &mut |_| {})
    }

    /// [`compute`](Self::compute), calling `progress` as it goes. It fails in the same ways.
    pub fn compute_with_progress(
        topology: &Topology,
        options: &RouteOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self, RouteError> {
        let graph = Graph::new(topology, |_| true);
        engines::route(topology, &graph, options, progress)
    }

    /// Blank tables in one lane class, to fill with [`set_port`](Self::set_port).
    pub fn empty(topology: &Topology) -> Self {
        let graph = Graph::new(topology, |_| true);
        let (table, rule) = (Table::new(&graph), ClassRule::single(graph.links.len()));
        let policy = Policy::shortest(rule.stage.clone(), 0);
        Self::new(graph, table, rule, policy)
    }

    /// Has `switch` send what is meant for `destination` out of `port`.
    ///
    /// A port that leads to neither a switch nor the destination leaves the switch with no route.
    /// Routes that an engine computed become plain tables in one lane class.
    ///
    /// # Panics
    ///
    /// If the fabric has no such switch or host.
    pub fn set_port(&mut self, switch: SwitchId, destination: HostId, port: PortId) {
        if self.engine.take().is_some() {
            self.rule = ClassRule::single(self.graph.links.len());
            (self.classes, self.qos_levels, self.torus_config) = (1, 1, None);
            self.notes.clear();
        }
        self.survey.take();
        let entry = self.entry_for(switch, Owner::Host(destination), port);
        self.table.toward_mut(destination)[switch.index()] = entry;
    }

    fn entry_for(&self, switch: SwitchId, destination: Owner, port: PortId) -> Entry {
        match self.graph.link_at(switch.index(), port) {
            _ if self.last_port(destination) == Some((switch, port)) => Entry::DELIVER,
            Some(link) => Entry::forward(&self.graph, switch.index(), link),
            None => Entry::NONE,
        }
    }

    /// The switch and the port that deliver to `destination`, unless its cable is down.
    fn last_port(&self, destination: Owner) -> Option<(SwitchId, PortId)> {
        match destination {
            Owner::Host(host) => self.graph.attachment(host),
            Owner::Switch(switch) => Some((switch, PortId(0))),
        }
    }

    /// The port by which `switch` sends what is meant for `destination`.
    pub fn port(&self, switch: SwitchId, destination: HostId) -> Option<PortId> {
        self.graph.attachment(destination)?;
        self.port_in(
            self.table.toward(destination),
            switch,
            Owner::Host(destination),
        )
    }

    /// The port of `switch` in the `entries` for one LID of `destination`.
    pub(crate) fn port_in(
        &self,
        entries: &[Entry],
        switch: SwitchId,
        destination: Owner,
    ) -> Option<PortId> {
        match *entries.get(switch.index())? {
            Entry::DELIVER => self.last_port(destination).map(|(_, port)| port),
            entry => Some(self.graph.links[entry.link(&self.graph, switch.index())?].port),
        }
    }

    /// The port and lane class at each switch from `source` to `destination`.
    ///
    /// # Errors
    ///
    /// If either host is unknown, the tables do not join them, or the route is too long for a token.
    pub fn route(&self, source: HostId, destination: HostId) -> Result<Route, NoRoute> {
        self.route_at_level(source, destination, 0)
    }

    /// [`route`](Self::route) at a QoS level. Levels take the same links but share no lane class:
    /// level 1 has the [`classes`](Self::classes) above those of level 0.
    ///
    /// # Errors
    ///
    /// As [`route`](Self::route), or if the routes have no such level.
    pub fn route_at_level(
        &self,
        source: HostId,
        destination: HostId,
        level: usize,
    ) -> Result<Route, NoRoute> {
        if level >= self.qos_levels {
            return Err(NoRoute::NoSuchLevel);
        }
        let ends = self
            .graph
            .attachment(source)
            .zip(self.graph.attachment(destination));
        let ((first, _), (_, port)) = ends.ok_or(NoRoute::Unreachable)?;
        let entries = self.table.toward(destination);
        let first_class = (level * self.classes) as u8;
        let hop = |port, class: u8| Hop {
            port,
            class: LaneClass(first_class + class),
        };
        let (mut route, mut end) = (Route::new(), first.index());
        for Lanes { link, class } in self.lanes(first.index(), entries) {
            let link = &self.graph.links[link];
            // A full route is refused below, unless it leads nowhere.
            _ = route.push(hop(link.port, class));
            end = link.to as usize;
        }
        if entries[end] != Entry::DELIVER {
            return Err(NoRoute::Unreachable);
        }
        route.push(hop(port, 0))?;
        Ok(route)
    }

    /// Whether one destination's `entries` lead there from `switch`.
    pub(crate) fn arrives(&self, switch: usize, entries: &[Entry]) -> bool {
        let last = self.lanes(switch, entries).last();
        let end = last.map_or(switch, |lanes| self.graph.far_end(lanes.link));
        entries[end] == Entry::DELIVER
    }

    /// The lanes that a route takes from `switch` on. A forwarding loop is cut short.
    #[inline]
    pub(crate) fn lanes(&self, switch: usize, entries: &[Entry]) -> impl Iterator<Item = Lanes> {
        let (mut at, mut held) = (switch, None);
        (0..self.graph.switches()).map_while(move |_| {
            let link = entries[at].link(&self.graph, at)?;
            (at, held) = (self.graph.far_end(link), Some(self.onto(held, link)));
            held
        })
    }

    /// The lanes that a route takes on `link`, after those that it `held`.
    #[inline]
    fn onto(&self, held: Option<Lanes>, link: usize) -> Lanes {
        let class = match held {
            Some(Lanes { link: from, class }) => self.rule.next(class, from, link),
            None => self.rule.first(link),
        };
        Lanes { link, class }
    }

    pub(crate) fn survey(&self, progress: OnProgress) -> &Survey {
        self.survey
            .get_or_init(|| Survey::new(&self.graph, &self.table, &self.rule, progress))
    }

    /// How many lane classes the routes of one QoS level use.
    pub fn classes(&self) -> usize {
        self.classes
    }

    /// How many QoS levels there are: two from `torus` if the lanes suffice, and otherwise one.
    pub fn qos_levels(&self) -> usize {
        self.qos_levels
    }

    /// The engine that computed the routes, which is never `auto`. `None` for someone's own tables.
    pub fn engine(&self) -> Option<Engine> {
        self.engine
    }

    /// What the engine found or decided that its user should hear of, a sentence each.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The torus that `torus` routed, as OpenSM's torus-2QoS needs it described.
    pub fn torus_config(&self) -> Option<&TorusConfig> {
        self.torus_config.as_ref()
    }
}
