//! Gathers what is known of the cables, here and on other machines, and has the manager route them.
//!
//! Each machine keeps one [`Report`] of the cables that it sees down, and passes on every report
//! that it knows. The epoch is the sum of the reports' change counts, so machines that know the
//! same reports agree on the epoch and the routes with no leader.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use pioneer_nic::Routing;
use pioneer_protocol::token::Request;
use pioneer_protocol::{Epoch, HostId, Instant, Route};
use serde::{Deserialize, Serialize};

use super::config::{Boards, Config, Placement};
use super::error::{Alert, Error};
use super::routing::{NewRoutes, RouteTask, Routed, Site};
use crate::{CableId, End, Manager, RouteOptions, SwitchId, Topology};

/// How long hosts may be cut off before [`Alert::Unreachable`].
pub const UNREACHABLE_AFTER: Duration = Duration::from_secs(10);
const MOST_STALE_RESULTS: u8 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Report {
    changes: u32,
    down: BTreeSet<u32>,
    /// Its ranks have all ended, so nobody needs to reach them.
    is_finished: bool,
    /// Its hosts whose ranks have ended, and whose last messages are on their connections.
    exited: BTreeSet<u32>,
}

/// Where the computation of new routes stands.
enum Computation {
    Idle,
    Wanted(RouteTask),
    /// The owner has the task.
    Running,
    Done(Box<NewRoutes>),
}

/// One machine's view of the cables, and the routes that follow from it.
pub struct ControlPlane {
    site: Arc<Site>,
    routed: Arc<Routed>,
    computation: Computation,
    hands_out_routing: bool,
    /// How many results in a row were for cables that had changed meanwhile.
    stale_results: u8,
    reports: Vec<Report>,
    /// Cables that have yet to come up. They count as working until `starting_until`, so that
    /// routes do not depend on the order in which boards and machines start.
    starting: BTreeSet<CableId>,
    starting_until: Instant,
    downs: Vec<u64>,
    /// This machine's report has changed since the last epoch.
    has_changed: bool,
    /// Other machines may not know all of `reports`.
    has_updates: bool,
    new_exits: Vec<HostId>,
    epoch: Epoch,
    reroutes: u64,
    split_deadline: Option<Instant>,
    outage_ends: Instant,
    /// The hosts from this number on are still spare.
    pub(super) hosts_in_use: usize,
}

impl ControlPlane {
    pub(super) fn new(config: &Config, topology: Arc<Topology>, lanes: u8) -> Result<Self, Error> {
        let mut options = RouteOptions::new(config.engine, lanes.into());
        options.roots.clone_from(&config.roots);
        options.torus_config.clone_from(&config.torus_config);
        if let Some(Placement { of_switch, .. }) = &config.placement {
            options.machines = of_switch.iter().map(|&machine| machine as u32).collect();
        }
        let placement = config.placement.clone().unwrap_or_else(|| Placement {
            of_switch: vec![0; topology.switches().len()],
            machines: 1,
            this: 0,
        });
        let manager = match config.unchecked_routes.clone() {
            Some(routes) => Manager::with_unchecked_routes(topology.clone(), options, routes),
            None => Manager::new(topology.clone(), options).map_err(Error::new)?,
        };
        let mut site = Site {
            topology,
            hosts: config.hosts,
            placement,
            has_crosspoints: config.boards == Boards::Crosspoint,
            detours: BTreeSet::new(),
        };
        site.detours = site.pairs_that_leave(&manager).collect();
        let control = Self {
            downs: vec![0; site.topology.cables().len()],
            reports: vec![Report::default(); site.placement.machines],
            routed: Arc::new(Routed::survey(&site, manager, BTreeSet::new())),
            site: Arc::new(site),
            computation: Computation::Idle,
            hands_out_routing: false,
            stale_results: 0,
            starting: BTreeSet::new(),
            starting_until: Instant::ZERO,
            has_changed: false,
            has_updates: true,
            new_exits: Vec::new(),
            epoch: Epoch(0),
            reroutes: 0,
            split_deadline: None,
            outage_ends: Instant::ZERO,
            hosts_in_use: config.hosts - config.spare_hosts,
        };
        match control.split().filter(|_| config.is_cabling_known) {
            Some((_, message)) => Err(Error::new(format!(
                "the topology is not connected: {message}"
            ))),
            None => Ok(control),
        }
    }

    /// Notes that a process has `host`, which may have been spare.
    pub fn use_host(&mut self, host: HostId) {
        self.hosts_in_use = self.hosts_in_use.max(host.index() + 1);
    }

    /// Whether the installed routes lead from one host to the other.
    pub fn are_joined(&self, a: HostId, b: HostId) -> bool {
        self.routed.manager.routes().route(a, b).is_ok()
    }

    /// The epoch of the installed routes.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(super) fn reroutes(&self) -> u64 {
        self.reroutes
    }

    /// The machine that runs `switch`.
    pub fn machine_of(&self, switch: SwitchId) -> usize {
        self.site.placement.of_switch[switch.index()]
    }

    /// Whether `switch` is this machine's.
    pub fn runs(&self, switch: SwitchId) -> bool {
        self.site.runs(switch)
    }

    /// Whether `host` has a NIC on this machine.
    pub fn is_local(&self, host: HostId) -> bool {
        self.site.is_local(host)
    }

    /// Whether the data of two hosts goes past the firmware, and not by streams. It never changes,
    /// and is the same in both directions.
    pub fn is_direct(&self, a: HostId, b: HostId) -> bool {
        self.site.shares_memory(a, b) || self.is_remote_pair(a, b)
    }

    pub(super) fn has_direct_pairs(&self) -> bool {
        self.site.has_crosspoints
    }

    /// Whether two hosts are a direct pair of which just one is on this machine.
    pub fn is_remote_pair(&self, a: HostId, b: HostId) -> bool {
        self.site.has_crosspoints
            && a.max(b).index() < self.site.hosts
            && self.is_local(a) != self.is_local(b)
    }

    /// Whether `cable` has come up and not gone down since.
    pub(super) fn is_up(&self, cable: CableId) -> bool {
        !self.starting.contains(&cable)
            && !self.reports[self.site.placement.this]
                .down
                .contains(&cable.0)
    }

    /// Whether every cable that ends on this machine is up.
    pub fn all_up(&self) -> bool {
        self.starting.is_empty() && self.reports[self.site.placement.this].down.is_empty()
    }

    pub(super) fn downs(&self, cable: CableId) -> u64 {
        self.downs[cable.index()]
    }

    /// Gives `cable` until `limit` after the start to come up.
    pub(super) fn await_cable(&mut self, cable: CableId, limit: Duration) {
        self.starting.insert(cable);
        self.starting_until = self.starting_until.max(Instant::ZERO + limit);
    }

    /// Notes how an end of `cable` stands.
    pub(super) fn observe(&mut self, cable: CableId, is_up: bool) {
        // Machines that leave at the end of a job are no fault.
        if self.all_finished() {
            return;
        }
        let down = &mut self.reports[self.site.placement.this].down;
        if is_up {
            self.starting.remove(&cable);
            self.has_changed |= down.remove(&cable.0);
        } else if !self.starting.contains(&cable) && down.insert(cable.0) {
            self.downs[cable.index()] += 1;
            self.has_changed = true;
        }
    }

    /// Notes that `cable` is dead, even if it never came up.
    pub(super) fn give_up_on(&mut self, cable: CableId) {
        self.starting.remove(&cable);
        self.observe(cable, false);
    }

    /// A board remembers `epoch`, perhaps from an earlier job, and refuses anything older.
    pub fn rise_above(&mut self, epoch: Epoch) {
        if epoch > self.epoch {
            self.reports[self.site.placement.this].changes = epoch.0.saturating_add(1);
        }
    }

    /// A board is about to restart on purpose, so the fabric may be split until `end`.
    pub fn allow_outage(&mut self, end: Instant) {
        self.outage_ends = end;
    }

    /// Tells the other machines that this one's ranks have ended, so that losing it is no fault.
    pub fn finish(&mut self) {
        self.reports[self.site.placement.this].is_finished = true;
        self.has_updates = true;
    }

    /// Whether every machine has called [`finish`](Self::finish). Until then, others may need this
    /// one's switches and acks.
    pub fn all_finished(&self) -> bool {
        self.reports.iter().all(|report| report.is_finished)
    }

    /// Whether `machine` has called [`finish`](Self::finish).
    pub fn has_finished(&self, machine: usize) -> bool {
        self.reports[machine].is_finished
    }

    /// Tells the other machines that the rank of `host` has ended.
    pub fn announce_exit(&mut self, host: HostId) {
        if self.reports[self.site.placement.this].exited.insert(host.0) {
            self.new_exits.push(host);
            self.has_updates = true;
        }
    }

    /// Whether the rank of `host` is known to have ended.
    pub fn has_exited(&self, host: HostId) -> bool {
        let machine = self.machine_of(self.site.topology.host(host).switch);
        self.reports[machine].exited.contains(&host.0)
    }

    /// The hosts whose exits have become known since the last call.
    pub fn take_exits(&mut self) -> Vec<HostId> {
        std::mem::take(&mut self.new_exits)
    }

    /// Takes in the reports that another machine knows.
    pub fn merge(&mut self, bytes: &[u8]) {
        let heard: Vec<Report> = postcard::from_bytes(bytes).unwrap_or_default();
        for (known, heard) in self.reports.iter_mut().zip(heard) {
            let version =
                |report: &Report| (report.changes, report.is_finished, report.exited.len());
            if version(&heard) > version(known) {
                let exits = heard.exited.difference(&known.exited);
                self.new_exits.extend(exits.copied().map(HostId));
                *known = heard;
                self.has_updates = true;
            }
        }
    }

    /// The reports, if other machines may not know them yet.
    pub fn take_updates(&mut self) -> Option<Vec<u8>> {
        std::mem::take(&mut self.has_updates)
            .then(|| postcard::to_extend(&self.reports, Vec::new()).ok())?
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let has_routes = matches!(self.computation, Computation::Done(_));
        if has_routes || self.has_changed || (self.has_updates && self.reports.len() > 1) {
            return Some(Instant::ZERO);
        }
        let starting = (!self.starting.is_empty()).then_some(self.starting_until);
        let split = self.split_deadline.filter(|_| !self.is_routing());
        starting.into_iter().chain(split).min()
    }

    /// Gives up on the cables whose time to come up is over, and warns of them.
    pub(super) fn end_start(&mut self, now: Instant) -> Option<Alert> {
        let &first = self
            .starting
            .first()
            .filter(|_| now >= self.starting_until)?;
        let more = match self.starting.len() - 1 {
            0 => String::new(),
            count => format!(", nor have {count} more"),
        };
        for cable in std::mem::take(&mut self.starting) {
            self.give_up_on(cable);
        }
        let [a, b] = self
            .site
            .topology
            .cable(first)
            .ends()
            .map(|end| self.site.topology.describe(end.node));
        let seconds = (self.starting_until - Instant::ZERO).as_secs();
        Some(Alert::Warning(format!(
            "the cable from {a} to {b} has not come up in {seconds} s{more}"
        )))
    }

    /// From now on the owner computes the routes, so that the network need not stand still for
    /// that: it [takes](Self::take_route_task) each task and [installs](Self::install) the result.
    /// Until then the old routes stay, and tokens that meet a dead cable are refused and sent again.
    pub fn hand_out_routing(&mut self) {
        self.hands_out_routing = true;
    }

    /// The routes to compute. There is no next task until this one's result is installed.
    pub fn take_route_task(&mut self) -> Option<RouteTask> {
        match std::mem::replace(&mut self.computation, Computation::Running) {
            Computation::Wanted(task) => Some(task),
            other => {
                self.computation = other;
                None
            }
        }
    }

    /// Takes the result of the last task. The network's next advance gives every node its epoch.
    pub fn install(&mut self, routes: NewRoutes) {
        self.computation = Computation::Done(Box::new(routes));
    }

    fn is_routing(&self) -> bool {
        !matches!(self.computation, Computation::Idle)
    }

    /// Has what is left routed if anything has changed, and gives the epoch once there is a new one.
    pub(super) fn reroute(&mut self, now: Instant) -> Option<Epoch> {
        if std::mem::take(&mut self.has_changed) {
            let changes = &mut self.reports[self.site.placement.this].changes;
            *changes = changes.saturating_add(1);
            self.has_updates = true;
        }
        let before = self.epoch;
        match std::mem::replace(&mut self.computation, Computation::Idle) {
            // Another machine may have computed other routes for that epoch. Cables that keep
            // changing must still get routes, though.
            Computation::Done(routes)
                if routes.routed.down != self.down() && self.stale_results < MOST_STALE_RESULTS =>
            {
                self.stale_results += 1;
            }
            Computation::Done(routes) => self.adopt(*routes),
            other => self.computation = other,
        }
        if !self.is_routing() {
            self.follow_reports();
        }
        if self.epoch == before {
            return None;
        }
        let deadline = self.split_deadline.unwrap_or(now + UNREACHABLE_AFTER);
        self.split_deadline = self.split().map(|_| deadline.max(self.outage_ends));
        Some(self.epoch)
    }

    fn follow_reports(&mut self) {
        let epoch = Epoch(
            self.reports
                .iter()
                .map(|report| report.changes)
                .fold(0, u32::saturating_add),
        );
        if epoch == self.epoch {
            return;
        }
        let task = RouteTask {
            site: self.site.clone(),
            installed: self.routed.clone(),
            down: self.down(),
            epoch,
        };
        if task.down == self.routed.down {
            // Both machines at a cable report it.
            self.epoch = epoch;
        } else if self.hands_out_routing {
            self.computation = Computation::Wanted(task);
        } else {
            self.adopt(task.run());
        }
    }

    fn down(&self) -> BTreeSet<u32> {
        (self.reports.iter().flat_map(|report| &report.down).copied()).collect()
    }

    fn adopt(&mut self, routes: NewRoutes) {
        (self.routed, self.epoch) = (Arc::new(routes.routed), routes.epoch);
        self.reroutes += 1;
        self.stale_results = 0;
    }

    /// The alert for a fabric that has stayed split too long.
    pub(super) fn take_split_alert(&mut self, now: Instant) -> Option<Alert> {
        // The routes that are on their way may be those of a repair.
        let is_routing = self.is_routing();
        (self.split_deadline).take_if(|deadline| *deadline <= now && !is_routing)?;
        let (hosts, cause) = self.split()?;
        let seconds = UNREACHABLE_AFTER.as_secs();
        Some(Alert::Unreachable {
            hosts,
            message: format!("the fabric has been split for {seconds} s: {cause}"),
        })
    }

    /// The ports by which `route` leaves each switch, starting from `source`.
    pub(super) fn exits<'a>(
        &'a self,
        source: HostId,
        route: &'a Route,
    ) -> impl Iterator<Item = End> + 'a {
        self.site.exits(source, route)
    }

    /// The hosts of the job that are cut off from its largest group, and a phrase that says so.
    fn split(&self) -> Option<(Vec<HostId>, String)> {
        // Our own hosts always count, or we would wait for ever for a machine that has died.
        let is_working = |&host: &HostId| {
            let machine = self.machine_of(self.site.topology.host(host).switch);
            host.index() < self.hosts_in_use
                && (machine == self.site.placement.this || !self.reports[machine].is_finished)
        };
        let working = |group: &Vec<HostId>| group.iter().copied().filter(is_working).collect();
        let mut groups: Vec<Vec<HostId>> = self.routed.groups.iter().map(working).collect();
        groups.retain(|group| !group.is_empty());
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        if let (1, Some((a, b))) = (groups.len(), self.routed.stranded) {
            groups = vec![vec![a], vec![b]];
        }
        let (largest, rest) = groups.split_first().filter(|(_, rest)| !rest.is_empty())?;
        let mut lost = rest.concat();
        lost.sort();
        let verb = if lost.len() == 1 { "is" } else { "are" };
        let phrase = format!(
            "{} {verb} unreachable from {}",
            name_hosts(&lost),
            name_hosts(largest)
        );
        Some((lost, phrase))
    }
}

impl Routing for ControlPlane {
    fn request(&self, source: HostId, destination: HostId) -> Option<Request> {
        let routes = self.routed.manager.routes();
        let route = routes.route(source, destination).ok()?;
        if self.site.shares_memory(source, destination) && self.site.leaves_machine(source, &route)
        {
            return None;
        }
        Some(Request {
            source,
            destination,
            epoch: self.epoch,
            classes: routes.classes() as u8,
            route,
        })
    }
}

fn name_hosts(hosts: &[HostId]) -> String {
    let numbers: Vec<_> = hosts.iter().map(|host| host.index()).collect();
    name_numbers("host", &numbers)
}

/// Rising `numbers` after their noun: `host 3`, or `hosts 0-2, 5`.
pub fn name_numbers(noun: &str, numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => run
            .iter()
            .map(usize::to_string)
            .collect::<Vec<_>>()
            .join(", "),
    });
    let plural = if numbers.len() == 1 { "" } else { "s" };
    format!("{noun}{plural} {}", runs.collect::<Vec<_>>().join(", "))
}
