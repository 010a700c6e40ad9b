//! The rest of an InfiniBand table: routes to the switches, and to each host's further LIDs.

use std::borrow::Cow;

use pioneer_protocol::{HostId, PortId};
use pioneer_topology::Role;
use pioneer_topology::files::Owner;

use super::classes::ClassRule;
use super::dependencies::{Dependencies, Lanes};
use super::paths::Paths;
use super::survey::Tree;
use super::table::{Entry, Table};
use super::{Engine, RouteError, RouteOptions, Routes};
use crate::{Progress, SwitchId, Topology};

/// One of the LIDs of a host or a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lid {
    pub(crate) owner: Owner,
    /// From its base LID.
    pub(crate) offset: u16,
}

impl Lid {
    pub(crate) fn first(owner: Owner) -> Self {
        Self { owner, offset: 0 }
    }
}

/// Whose routes are followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Traffic {
    /// Those between hosts and routers, which carry the data.
    Data,
    /// Those to and from switches and aggregation nodes too.
    All,
}

impl Routes {
    /// Routes `topology` for forwarding tables: to every LID of every host and switch.
    ///
    /// `auto` routes for one lane, and as `updown` if its first choice would then have a loop.
    ///
    /// # Errors
    ///
    /// As [`compute`](Self::compute).
    #[doc(hidden)]
    pub fn for_tables(
        topology: &Topology,
        options: &RouteOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self, RouteError> {
        let mut options = options.clone();
        let mut route = |options: &RouteOptions| {
            Self::compute_with_progress(topology, options, progress)?.with_every_lid(topology)
        };
        if options.engine != Engine::Auto {
            return route(&options);
        }
        options.lanes = 1;
        let routes = route(&options)?;
        if routes.cycle_of(topology, Traffic::All).is_none() {
            return Ok(routes);
        }
        options.engine = Engine::UpDown;
        route(&options)
    }

    /// Adds routes to the switches and to every further LID, unless they are there already.
    ///
    /// # Errors
    ///
    /// If the tables would be too large to hold.
    #[doc(hidden)]
    pub fn with_every_lid(mut self, topology: &Topology) -> Result<Self, RouteError> {
        let lids = owners(topology).map(|owner| lid_count(topology, owner));
        Table::check_entries(topology, lids.map(usize::from).sum(), "LIDs")
            .map_err(RouteError::Invalid)?;
        // Tables have one class, even for routes that no host takes and the rule would move up.
        if self.classes == 1 {
            self.rule = ClassRule::single(self.graph.links.len());
        }
        let mut further = std::mem::take(&mut self.further);
        let graph = &self.graph;
        let one_machine = graph.parts(|_| true);
        let mut paths = Paths::new(graph, &self.policy, &one_machine);
        // Up and down, any of the choices is safe. Other routes may be loop-free by luck, and a
        // copy of them adds no wait.
        let may_spread = matches!(self.engine, Some(Engine::UpDown | Engine::FatTree));
        for home in topology.switch_ids() {
            let hosts = &graph.hosts_on[home.index()];
            paths.aim_at(home.index());
            for &host in hosts {
                let (owner, base) = (Owner::Host(host), self.table.toward(host));
                for offset in 1..lid_count(topology, owner) {
                    further
                        .entry(Lid { owner, offset })
                        .or_insert_with(|| match may_spread {
                            true => self.rotated(&paths, Some(base), offset.into()),
                            false => base.to_vec(),
                        });
                }
            }
            let owner = Owner::Switch(home);
            for offset in 0..lid_count(topology, owner) {
                further
                    .entry(Lid { owner, offset })
                    .or_insert_with(|| match hosts.first() {
                        Some(&host) => self.table.toward(host).to_vec(),
                        None => self.rotated(&paths, None, 0),
                    });
            }
        }
        (self.further, self.is_for_tables) = (further, true);
        Ok(self)
    }

    /// These routes if they have every LID, and otherwise a copy that has.
    pub(crate) fn completed(&self, topology: &Topology) -> Result<Cow<'_, Self>, RouteError> {
        Ok(match self.is_for_tables {
            true => Cow::Borrowed(self),
            false => Cow::Owned(self.clone().with_every_lid(topology)?),
        })
    }

    /// Has each switch take the choice that comes `steps` after the one in `base`, or its first.
    fn rotated(&self, paths: &Paths, base: Option<&[Entry]>, steps: usize) -> Vec<Entry> {
        let graph = &self.graph;
        let mut entries = vec![Entry::NONE; graph.switches()];
        paths.pick(&mut entries, |switch, choices| {
            let taken = base.and_then(|base| base[switch].link(graph, switch));
            let rank = choices
                .iter()
                .position(|&link| Some(link as usize) == taken);
            (rank.unwrap_or(0) + steps) % choices.len()
        });
        entries
    }

    /// Sets the routes toward a LID, from each switch's port.
    pub(crate) fn set_ports(&mut self, lid: Lid, ports: impl Iterator<Item = (SwitchId, PortId)>) {
        let mut entries = vec![Entry::NONE; self.graph.switches()];
        for (switch, port) in ports {
            entries[switch.index()] = self.entry_for(switch, lid.owner, port);
        }
        match (lid.owner, lid.offset) {
            (Owner::Host(host), 0) => self.table.toward_mut(host).copy_from_slice(&entries),
            _ => _ = self.further.insert(lid, entries),
        }
        self.survey.take();
    }

    /// Every LID that the routes know, with each switch's entry for it.
    pub(crate) fn lids(&self) -> impl Iterator<Item = (Lid, &[Entry])> + Clone {
        let hosts = (0..self.graph.attachments.len() as u32).map(HostId);
        let first = hosts.map(|host| (Lid::first(Owner::Host(host)), self.table.toward(host)));
        first.chain(
            self.further
                .iter()
                .map(|(&lid, entries)| (lid, &entries[..])),
        )
    }

    /// The waits of some traffic. They are the survey's unless the routes or the fabric have more.
    pub(crate) fn waits_of(&self, topology: &Topology, traffic: Traffic) -> Cow<'_, Dependencies> {
        let is_plain = match traffic {
            Traffic::Data => topology
                .host_ids()
                .all(|host| traffic.has(topology, Owner::Host(host))),
            Traffic::All => true,
        };
        if is_plain
            && !self
                .further
                .keys()
                .any(|lid| traffic.has(topology, lid.owner))
        {
            return Cow::Borrowed(&self.survey(&mut |_| {}).dependencies);
        }
        let mut dependencies = Dependencies::new(&self.graph);
        let senders = self.senders(topology, traffic);
        let mut tree = Tree::new(&self.graph, senders.map(|(switch, _)| switch));
        for (_, entries) in self
            .lids()
            .filter(|(lid, _)| traffic.has(topology, lid.owner))
        {
            tree.follow(entries);
            tree.add_waits(&self.rule, &mut dependencies, |_, _| {});
        }
        Cow::Owned(dependencies)
    }

    /// A credit loop of some traffic.
    pub(crate) fn cycle_of(&self, topology: &Topology, traffic: Traffic) -> Option<Vec<Lanes>> {
        self.waits_of(topology, traffic)
            .cycle(&self.graph, &self.rule)
    }

    /// Each switch where routes of some traffic start, and one of its senders.
    pub(crate) fn senders(
        &self,
        topology: &Topology,
        traffic: Traffic,
    ) -> impl Iterator<Item = (usize, Owner)> {
        topology.switch_ids().filter_map(move |switch| {
            let hosts = self.graph.hosts_on[switch.index()]
                .iter()
                .copied()
                .map(Owner::Host);
            let mut senders = hosts.chain([Owner::Switch(switch)]);
            Some((
                switch.index(),
                senders.find(|&sender| traffic.has(topology, sender))?,
            ))
        })
    }
}

impl Traffic {
    pub(crate) fn has(self, topology: &Topology, owner: Owner) -> bool {
        let role = |host| topology.node(topology.host(host).adapter).role();
        self == Self::All
            || matches!(owner, Owner::Host(host) if role(host) != Role::AggregationNode)
    }
}

/// Every switch, and then every host.
pub(crate) fn owners(topology: &Topology) -> impl Iterator<Item = Owner> + Clone + use<> {
    let [switches, hosts] =
        [topology.switches().len(), topology.hosts().len()].map(|count| 0..count as u32);
    switches
        .map(|n| Owner::Switch(SwitchId(n)))
        .chain(hosts.map(|n| Owner::Host(HostId(n))))
}

/// How many LIDs the topology gives a host or a switch.
pub(crate) fn lid_count(topology: &Topology, owner: Owner) -> u16 {
    1 << owner.address(topology).lmc.unwrap_or(0)
}
