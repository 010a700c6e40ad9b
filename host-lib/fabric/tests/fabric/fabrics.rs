//! Fabrics for the routing tests, and a judge of routes that shares no code with the checker.

use std::collections::{BTreeMap, BTreeSet};

use pioneer_fabric::{
    Builtin, CableId, End, Engine, NodeId, Report, RouteOptions, Routes, SwitchId, Topology,
    TopologyBuilder, check,
};
use pioneer_protocol::{HostId, LinkRate, PortId};

pub(crate) fn builtin(spec: &str) -> Topology {
    spec.parse::<Builtin>().unwrap().build(None).unwrap()
}

pub(crate) fn routes(topology: &Topology, engine: Engine, lanes: usize) -> Routes {
    Routes::compute(topology, &RouteOptions::new(engine, lanes)).unwrap()
}

pub(crate) fn report(topology: &Topology, routes: &Routes) -> Report {
    check(topology, routes, &mut |_| {})
}

pub(crate) fn cable(topology: &Topology, a: u32, b: u32) -> CableId {
    topology
        .cables_between(SwitchId(a), SwitchId(b))
        .next()
        .unwrap()
}

/// A fabric that is easy to damage: the hosts on each switch, and the pairs of cabled switches.
#[derive(Clone, Default)]
pub(crate) struct Sketch {
    pub(crate) hosts: Vec<usize>,
    pub(crate) cables: Vec<(usize, usize)>,
    pub(crate) rates: BTreeMap<usize, LinkRate>,
    pub(crate) chassis: BTreeMap<usize, String>,
}

impl Sketch {
    pub(crate) fn new(hosts: &[usize], cables: &[(usize, usize)]) -> Self {
        Self {
            hosts: hosts.to_vec(),
            cables: cables.to_vec(),
            ..Self::default()
        }
    }

    pub(crate) fn of(spec: &str) -> Self {
        let topology = builtin(spec);
        let hosts: Vec<_> = topology
            .switch_ids()
            .map(|s| topology.hosts_on(s).len())
            .collect();
        let ends = topology
            .cables()
            .iter()
            .map(|cable| cable.ends().map(End::switch));
        let cables: Vec<_> = ends
            .filter_map(|[a, b]| Some((a?.index(), b?.index())))
            .collect();
        Self::new(&hosts, &cables)
    }

    /// Any graph: perhaps split, with parallel cables, loopbacks, empty switches and mixed rates.
    pub(crate) fn random(rng: &mut fastrand::Rng) -> Self {
        let switches = rng.usize(1..16);
        let hosts: Vec<_> = (0..switches).map(|_| rng.usize(0..3)).collect();
        let mut sketch = Self::new(&hosts, &[]);
        for switch in 1..switches {
            if rng.u8(..30) > 0 {
                sketch
                    .cables
                    .push((switch, rng.usize(switch.saturating_sub(3)..switch)));
            }
        }
        for _ in 0..rng.usize(..=switches) {
            let rate = ["4xQDR", "4xEDR"][rng.usize(..2)].parse().unwrap();
            sketch.rates.insert(sketch.cables.len(), rate);
            sketch
                .cables
                .push((rng.usize(..switches), rng.usize(..switches)));
        }
        sketch
    }

    pub(crate) fn cut(mut self, a: usize, b: usize) -> Self {
        let found = self
            .cables
            .iter()
            .position(|&ends| ends == (a, b) || ends == (b, a));
        self.cables.remove(found.unwrap());
        self
    }

    /// Leaves `switch` with no cables and no hosts.
    pub(crate) fn kill(mut self, switch: usize) -> Self {
        self.cables.retain(|&(a, b)| a != switch && b != switch);
        self.hosts[switch] = 0;
        self
    }

    /// Renumbers switches and ports, so that only the cabling tells the shape.
    pub(crate) fn shuffled(mut self, rng: &mut fastrand::Rng) -> Self {
        let mut number: Vec<usize> = (0..self.hosts.len()).collect();
        rng.shuffle(&mut number);
        rng.shuffle(&mut self.cables);
        let mut hosts = self.hosts.clone();
        number
            .iter()
            .zip(&self.hosts)
            .for_each(|(&new, &count)| hosts[new] = count);
        let cables: Vec<_> = self
            .cables
            .iter()
            .map(|&(a, b)| (number[a], number[b]))
            .collect();
        Self::new(&hosts, &cables)
    }

    /// Switch N is `sN`, with GUID 0x100 + N. Ports count from 1, hosts last.
    pub(crate) fn build(&self) -> Topology {
        let mut builder = TopologyBuilder::new();
        for index in 0..self.hosts.len() {
            let switch = builder.add_switch(format!("s{index}"));
            builder.set_guid(switch, 0x100 + index as u64);
            if let Some(chassis) = self.chassis.get(&index) {
                builder.set_chassis(switch, chassis);
            }
        }
        let mut used = vec![0; self.hosts.len()];
        let mut port = |switch: usize| {
            used[switch] += 1;
            End::new(SwitchId(switch as u32), PortId(used[switch]))
        };
        for (index, &(a, b)) in self.cables.iter().enumerate() {
            builder
                .connect(port(a), port(b), self.rates.get(&index).copied())
                .unwrap();
        }
        let homes = self
            .hosts
            .iter()
            .enumerate()
            .flat_map(|(switch, &n)| vec![switch; n]);
        for (host, switch) in homes.enumerate() {
            let adapter = builder.add_adapter(format!("h{host}"));
            builder
                .connect(port(switch), End::new(adapter, PortId(1)), None)
                .unwrap();
        }
        builder.build()
    }
}

/// The ports that a pair's route leaves by, with its classes. It must end at the right host.
pub(crate) fn walk(
    topology: &Topology,
    routes: &Routes,
    source: HostId,
    destination: HostId,
) -> Option<Vec<(End, u8)>> {
    let mut at = End::new(topology.host(source).switch, PortId(0));
    let mut exits = Vec::new();
    for hop in routes.route(source, destination).ok()?.iter() {
        assert!(matches!(at.node, NodeId::Switch(_)) && hop.class.index() < routes.classes());
        exits.push((End::new(at.node, hop.port), hop.class.0));
        at = topology.peer(End::new(at.node, hop.port)).unwrap();
    }
    let host = topology.host(destination);
    assert_eq!(at, End::new(host.adapter, host.adapter_port));
    Some(exits)
}

/// What walking each pair's route, one by one, shows.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Verdict {
    pub(crate) credit_loop: bool,
    pub(crate) unreachable_pairs: u64,
    pub(crate) max_hops: u32,
    pub(crate) loads: BTreeMap<End, u64>,
}

/// Judges `routes` the slow way, and asserts that the checker agrees.
pub(crate) fn judge(topology: &Topology, routes: &Routes) -> Verdict {
    let mut verdict = Verdict::default();
    let mut waits = BTreeSet::new();
    for source in topology.host_ids() {
        for destination in topology.host_ids().filter(|&host| host != source) {
            let Some(exits) = walk(topology, routes, source, destination) else {
                verdict.unreachable_pairs += 1;
                continue;
            };
            verdict.max_hops = verdict.max_hops.max(exits.len() as u32 + 1);
            for turn in exits.windows(2) {
                *verdict.loads.entry(turn[0].0).or_default() += 1;
                waits.insert((turn[0], turn[1]));
            }
        }
    }
    // A wait for lanes that wait for nothing ends. What never ends is a loop.
    loop {
        let waiting: BTreeSet<_> = waits.iter().map(|&(held, _)| held).collect();
        let before = waits.len();
        waits.retain(|(_, awaited)| waiting.contains(awaited));
        if waits.len() == before {
            break;
        }
    }
    verdict.credit_loop = !waits.is_empty();

    let report = report(topology, routes);
    let checked = Verdict {
        credit_loop: report.credit_loop,
        unreachable_pairs: report.unreachable_pairs,
        max_hops: report.max_hops,
        loads: report
            .link_loads()
            .filter(|&(_, paths)| paths > 0)
            .collect(),
    };
    assert_eq!(checked, verdict);
    verdict
}

/// Asserts that `routes` are loop-free and reach every host, and returns the busiest link's paths.
pub(crate) fn assert_sound(topology: &Topology, routes: &Routes) -> u64 {
    let verdict = judge(topology, routes);
    assert_eq!((verdict.credit_loop, verdict.unreachable_pairs), (false, 0));
    verdict.loads.into_values().max().unwrap_or(0)
}
