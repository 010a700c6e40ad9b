//! The part of a topology that works, laid out for routing.

use std::collections::BTreeMap;
use std::ops::Range;

use pioneer_protocol::{HostId, PortId};

use crate::{CableId, End, SwitchId, Topology};

/// The distance to a switch that cannot be reached.
pub(crate) const UNREACHED: u32 = u32::MAX;
/// With fewer links, starting a second thread costs more than it saves.
const LINKS_FOR_A_THREAD: usize = 8192;

/// One direction of a cable between switches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub(crate) from: u32,
    pub(crate) to: u32,
    pub(crate) port: PortId,
    pub(crate) cable: CableId,
    /// The link that runs the other way in the same cable.
    pub(crate) reverse: u32,
    /// What a path weighs here: 1 at the fabric's usual data rate, 2 at half of it.
    pub(crate) slowness: f32,
}

impl Link {
    pub(crate) fn start(&self) -> End {
        End::new(SwitchId(self.from), self.port)
    }
}

/// Switches, the links between them and the hosts on them, less the cables that are down.
#[derive(Clone, Debug)]
pub(crate) struct Graph {
    /// Sorted by the switch that they leave, then by port.
    pub(crate) links: Vec<Link>,
    first_link: Vec<usize>,
    /// Each link's `to` again. Following routes reads nothing else, and this fits the cache.
    far_ends: Vec<u32>,
    /// Each host's switch and port, whether or not its cable is up.
    pub(crate) attachments: Vec<(SwitchId, PortId)>,
    /// Whether each host's cable is up.
    is_attached: Vec<bool>,
    /// Each switch's hosts whose cables are up.
    pub(crate) hosts_on: Vec<Vec<HostId>>,
    /// Whether each host is a computer's. Routers and aggregation nodes get routes, but count for
    /// nothing in the shape or the load.
    pub(crate) is_compute: Vec<bool>,
    /// How many of each switch's `hosts_on` are.
    pub(crate) compute_hosts: Vec<u64>,
}

impl Graph {
    pub(crate) fn new(topology: &Topology, is_up: impl Fn(CableId) -> bool) -> Self {
        let usual_rate = usual_rate(topology);
        let mut graph = Self {
            links: Vec::new(),
            first_link: vec![0],
            far_ends: Vec::new(),
            attachments: topology
                .hosts()
                .iter()
                .map(|host| (host.switch, host.port))
                .collect(),
            is_attached: topology
                .hosts()
                .iter()
                .map(|host| is_up(host.cable))
                .collect(),
            hosts_on: Vec::new(),
            is_compute: topology
                .host_ids()
                .map(|host| topology.is_compute_host(host))
                .collect(),
            compute_hosts: Vec::new(),
        };
        let mut first_direction = vec![None; topology.cables().len()];
        for switch in topology.switch_ids() {
            for (port, cable) in topology
                .node(switch)
                .cables()
                .filter(|&(_, cable)| is_up(cable))
            {
                let Some(peer) = topology.peer(End::new(switch, port)).and_then(End::switch) else {
                    continue;
                };
                let id = graph.links.len() as u32;
                let reverse = *first_direction[cable.index()].get_or_insert(id);
                let rate = topology
                    .cable(cable)
                    .rate()
                    .map_or(usual_rate, |r| r.bits_per_second());
                let slowness = usual_rate as f32 / rate as f32;
                graph.links.push(Link {
                    from: switch.0,
                    to: peer.0,
                    port,
                    cable,
                    reverse,
                    slowness,
                });
                graph.far_ends.push(peer.0);
                graph.links[reverse as usize].reverse = id;
            }
            graph.first_link.push(graph.links.len());
            let hosts = topology
                .hosts_on(switch)
                .filter(|&host| is_up(topology.host(host).cable));
            let hosts: Vec<HostId> = hosts.collect();
            let compute = hosts.iter().filter(|host| graph.is_compute[host.index()]);
            graph.compute_hosts.push(compute.count() as u64);
            graph.hosts_on.push(hosts);
        }
        graph
    }

    pub(crate) fn without(topology: &Topology, down: &[CableId]) -> Self {
        let mut is_up = vec![true; topology.cables().len()];
        down.iter().for_each(|cable| is_up[cable.index()] = false);
        Self::new(topology, |cable| is_up[cable.index()])
    }

    /// Whether this is `topology`, whole or with some cables down.
    pub(crate) fn is_part_of(&self, topology: &Topology) -> bool {
        let attachments = topology.hosts().iter().map(|host| (host.switch, host.port));
        self.switches() == topology.switches().len()
            && attachments.eq(self.attachments.iter().copied())
            && self.links.iter().all(|link| {
                topology.cable_at(link.start()) == Some(link.cable)
                    && topology.peer(link.start())
                        == Some(self.links[link.reverse as usize].start())
            })
    }

    pub(crate) fn switches(&self) -> usize {
        self.hosts_on.len()
    }

    /// Whether work on all its routes takes long enough to share with a second thread.
    pub(crate) fn is_worth_a_thread(&self) -> bool {
        self.links.len() >= LINKS_FOR_A_THREAD
    }

    /// The ids of the links that leave `switch`.
    #[inline]
    pub(crate) fn links_from(&self, switch: usize) -> Range<usize> {
        self.first_link[switch]..self.first_link[switch + 1]
    }

    /// The switch that `link` leads to.
    #[inline]
    pub(crate) fn far_end(&self, link: usize) -> usize {
        self.far_ends[link] as usize
    }

    /// The link that leaves `switch` by `port`.
    pub(crate) fn link_at(&self, switch: usize, port: PortId) -> Option<usize> {
        let links = self.links_from(switch);
        let rank = self.links[links.clone()].binary_search_by_key(&port, |link| link.port);
        Some(links.start + rank.ok()?)
    }

    /// The switch at the far end of each link of `switch`.
    pub(crate) fn neighbours(&self, switch: usize) -> impl Iterator<Item = usize> + '_ {
        self.links[self.links_from(switch)]
            .iter()
            .map(|link| link.to as usize)
    }

    /// A host's switch and port, if the fabric has the host and its cable is up.
    pub(crate) fn attachment(&self, host: HostId) -> Option<(SwitchId, PortId)> {
        let &(switch, port) = self.attachments.get(host.index())?;
        self.is_attached[host.index()].then_some((switch, port))
    }

    /// The switches that have hosts.
    pub(crate) fn edge_switches(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.switches()).filter(|&switch| !self.hosts_on[switch].is_empty())
    }

    /// The switches that have compute hosts.
    pub(crate) fn compute_switches(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.switches()).filter(|&switch| self.compute_hosts[switch] > 0)
    }

    /// How many links each switch is from the nearest of `sources`.
    pub(crate) fn distances(&self, sources: impl IntoIterator<Item = usize>) -> Vec<u32> {
        let mut distance = vec![UNREACHED; self.switches()];
        let mut queue: Vec<usize> = sources.into_iter().collect();
        queue.iter().for_each(|&source| distance[source] = 0);
        let mut done = 0;
        while let Some(&switch) = queue.get(done) {
            done += 1;
            for next in self.neighbours(switch) {
                if distance[next] == UNREACHED {
                    distance[next] = distance[switch] + 1;
                    queue.push(next);
                }
            }
        }
        distance
    }

    /// The switches on the shortest path between two hosts that are far apart. Two searches find
    /// the farthest pair of a tree or a torus, and in other fabrics one that is nearly as far.
    pub(crate) fn longest_shortest_path(&self) -> u32 {
        let farthest = |from: usize| {
            let distance = self.distances([from]);
            let reached = self.edge_switches().filter(|&to| distance[to] != UNREACHED);
            reached.map(|to| (distance[to], to)).max()
        };
        let first = self.edge_switches().next().and_then(farthest);
        (first.and_then(|(_, end)| farthest(end))).map_or(0, |(links, _)| links + 1)
    }

    /// How many hosts each connected part has, indexed by its label among `parts`.
    pub(crate) fn hosts_by_part(&self, parts: &[u32]) -> Vec<u64> {
        let mut hosts = vec![0; self.switches()];
        for (&part, on_switch) in parts.iter().zip(&self.hosts_on) {
            hosts[part as usize] += on_switch.len() as u64;
        }
        hosts
    }

    /// The same for compute hosts.
    pub(crate) fn compute_hosts_by_part(&self, parts: &[u32]) -> Vec<u64> {
        let mut hosts = vec![0; self.switches()];
        for (&part, on_switch) in parts.iter().zip(&self.compute_hosts) {
            hosts[part as usize] += on_switch;
        }
        hosts
    }

    /// The ordered pairs of different hosts that cables connect.
    pub(crate) fn connected_pairs(&self) -> u64 {
        let parts = self.hosts_by_part(&self.parts(|_| true));
        parts
            .into_iter()
            .map(|hosts| hosts * hosts.saturating_sub(1))
            .sum()
    }

    /// Labels each switch with the lowest one that it reaches over links that `join` accepts.
    pub(crate) fn parts(&self, join: impl Fn(&Link) -> bool) -> Vec<u32> {
        let mut part = vec![UNREACHED; self.switches()];
        let mut stack = Vec::new();
        for first in 0..self.switches() {
            stack.push(first);
            while let Some(switch) = stack.pop() {
                if part[switch] == UNREACHED {
                    part[switch] = first as u32;
                    let links = self.links[self.links_from(switch)].iter();
                    stack.extend(links.filter(|link| join(link)).map(|link| link.to as usize));
                }
            }
        }
        part
    }
}

/// The commonest data rate, which also stands in for unknown ones.
fn usual_rate(topology: &Topology) -> u64 {
    let mut counts = BTreeMap::<u64, usize>::new();
    for rate in topology.cables().iter().filter_map(|cable| cable.rate()) {
        *counts.entry(rate.bits_per_second()).or_default() += 1;
    }
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .map_or(1, |(rate, _)| rate)
}
