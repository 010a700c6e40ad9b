//! A fabric as Slurm's `topology.conf`, for its plugin `topology/tree`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

use crate::names::Names;
use crate::routing::graph::Graph;
use crate::tiers::tiers;
use crate::words::{counted, listed, natural_order};
use crate::{SwitchId, Topology};

/// The switches as Slurm should see them. It displays as the text of a `topology.conf`.
///
/// Slurm needs only to know which hosts are near each other, and slows down with every switch. So
/// switches that have the same hosts, or the same switches below them, are listed once.
#[derive(Clone, Debug, Default)]
pub struct TopologyConf {
    /// Each comes after those below it.
    switches: Vec<Switch>,
    /// What the file leaves out or simplifies.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
struct Switch {
    name: String,
    below: Below,
}

/// Slurm lets a switch have one or the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Below {
    Hosts(Vec<String>),
    Switches(BTreeSet<usize>),
}

/// No adapter of the fabric has a host name.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "no adapter's description starts with a host name, as in \"node01 mlx5_0\"; rdma-ndd sets them"
)]
pub struct NoHostNames;

#[derive(Default)]
struct Builder {
    conf: TopologyConf,
    known: HashMap<Below, usize>,
    /// How often each name has been asked for.
    uses: HashMap<String, usize>,
    /// The leaves that each listed switch reaches downward.
    leaves: Vec<BTreeSet<usize>>,
}

impl TopologyConf {
    /// Lists the compute hosts of `topology` by their host names.
    ///
    /// # Errors
    ///
    /// If none has one.
    pub fn new(topology: &Topology) -> Result<Self, NoHostNames> {
        let graph = Graph::new(topology, |_| true);
        let found = tiers(&graph);
        let is_tree = found.is_some();
        let tiers = found.unwrap_or_else(|| vec![0; graph.switches()]);
        let mut order: Vec<_> = (0..graph.switches())
            .map(|id| (id, topology.switches()[id].short_name()))
            .collect();
        order.sort_by(|(a, a_name), (b, b_name)| {
            tiers[*a]
                .cmp(&tiers[*b])
                .then(natural_order(a_name, b_name))
        });

        let (host_names, mut builder) = (topology.host_names(), Builder::default());
        let mut listed_as = vec![None; graph.switches()];
        for (switch, name) in order {
            let name_of = |&host| host_names[topology.host(host).adapter.index()];
            let mut hosts: Vec<_> = graph.hosts_on[switch]
                .iter()
                .filter_map(name_of)
                .map(str::to_owned)
                .collect();
            hosts.sort_by(|a, b| natural_order(a, b));
            hosts.dedup();
            let lower = graph
                .neighbours(switch)
                .filter(|&next| tiers[next] < tiers[switch]);
            let mut below: BTreeSet<usize> = lower.filter_map(|next| listed_as[next]).collect();
            listed_as[switch] = match (hosts.is_empty(), below.is_empty()) {
                (true, true) => None,
                (false, true) => Some(builder.add(&name, Below::Hosts(hosts))),
                (has_no_hosts, false) => {
                    below.extend(
                        (!has_no_hosts)
                            .then(|| builder.add(&format!("{name}-hosts"), Below::Hosts(hosts))),
                    );
                    Some(builder.add(&name, Below::Switches(below)))
                }
            };
        }
        if builder.conf.switches.is_empty() {
            return Err(NoHostNames);
        }
        builder.join_parts(&graph.parts(|_| true), &listed_as);

        let mut conf = builder.conf;
        conf.warnings.extend(unnamed(topology, &host_names));
        if !is_tree {
            conf.warnings
                .push("the fabric is no tree, so its switches are all put under one".to_owned());
        }
        Ok(conf)
    }
}

fn unnamed(topology: &Topology, host_names: &[Option<&str>]) -> Option<String> {
    let names = Names::new(topology);
    let hosts = topology
        .host_ids()
        .filter(|&host| topology.is_compute_host(host));
    let hosts = hosts
        .map(|host| *topology.host(host))
        .filter(|host| host_names[host.adapter.index()].is_none());
    let places: Vec<(_, SwitchId)> = hosts.map(|host| (host.adapter, host.switch)).collect();
    let examples = places
        .iter()
        .map(|&(adapter, switch)| format!("{} on {}", names.node(adapter), names.node(switch)));
    let count = counted(
        places.len(),
        "adapter has no host name of its own, and is",
        "adapters have no host name of their own, and are",
    );
    (!places.is_empty()).then(|| format!("{count} left out: {}", listed(examples)))
}

impl Builder {
    /// Lists a switch, unless one with the same things below it is there. Returns its place.
    fn add(&mut self, name: &str, below: Below) -> usize {
        if let Some(&place) = self.known.get(&below) {
            return place;
        }
        let place = self.conf.switches.len();
        self.leaves.push(match &below {
            Below::Hosts(_) => BTreeSet::from([place]),
            Below::Switches(lower) => lower
                .iter()
                .flat_map(|&lower| &self.leaves[lower])
                .copied()
                .collect(),
        });
        let name = self.free_name(name);
        self.known.insert(below.clone(), place);
        self.conf.switches.push(Switch { name, below });
        place
    }

    /// `name` in characters that mean nothing to Slurm, with a number if it is taken.
    fn free_name(&mut self, name: &str) -> String {
        let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let mut name = if words.is_empty() {
            "switch".to_owned()
        } else {
            words.join("_")
        };
        loop {
            let uses = self.uses.entry(name.clone()).or_default();
            *uses += 1;
            if *uses == 1 {
                return name;
            }
            name += &format!("_{uses}");
        }
    }

    /// Slurm spreads a job only over hosts below one switch. So each connected part that has no
    /// switch above all its leaves gets one.
    fn join_parts(&mut self, parts: &[u32], listed_as: &[Option<usize>]) {
        let mut members = std::collections::BTreeMap::<u32, BTreeSet<usize>>::new();
        for (&part, &place) in parts.iter().zip(listed_as) {
            members.entry(part).or_default().extend(place);
        }
        for mut places in members.into_values() {
            let all: HashSet<_> = places
                .iter()
                .flat_map(|&place| &self.leaves[place])
                .collect();
            if all.is_empty()
                || places
                    .iter()
                    .any(|&place| self.leaves[place].len() == all.len())
            {
                continue;
            }
            for place in places.clone() {
                if let Below::Switches(lower) = &self.conf.switches[place].below {
                    lower.iter().for_each(|lower| _ = places.remove(lower));
                }
            }
            self.add("fabric", Below::Switches(places));
        }
    }
}

impl Display for TopologyConf {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "# For TopologyPlugin=topology/tree. Switches with the same things below them are listed once."
        )?;
        for Switch { name, below } in &self.switches {
            let (key, names): (_, Vec<&str>) = match below {
                Below::Hosts(hosts) => ("Nodes", hosts.iter().map(String::as_str).collect()),
                Below::Switches(lower) => (
                    "Switches",
                    lower
                        .iter()
                        .map(|&place| &*self.switches[place].name)
                        .collect(),
                ),
            };
            writeln!(f, "SwitchName={name} {key}={}", names.join(","))?;
        }
        Ok(())
    }
}
