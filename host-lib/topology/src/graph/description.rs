//! What a node's description says by convention: its machine, its model and its job.

use std::collections::{HashMap, HashSet};

use super::{Node, Topology};

/// Words of the descriptions that adapters have until a machine sets its own.
const VENDOR_WORDS: [&str; 6] = [
    "Mellanox",
    "ConnectX",
    "InfiniHost",
    "QLogic",
    "InfiniPath",
    "BlueField",
];

/// How the names of devices begin. A machine with no name yet leaves only that in the description.
const DEVICE_PREFIXES: [&str; 7] = ["HCA-", "mlx4_", "mlx5_", "hfi1_", "mthca", "qib", "ibp"];

/// What a node is for. Routers and aggregation nodes have addresses and routes, but run no jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    /// A switch, or a computer's adapter.
    #[default]
    Ordinary,
    /// Leads to another subnet.
    Router,
    /// The part of a switch that computes collectives.
    AggregationNode,
}

impl Node {
    /// The name that people use: managed switches call themselves `MF0;NAME:MODEL/U1`, and the
    /// chips of a director `MF0;NAME:MODEL/L01/U1`, which gives `NAME/L01`.
    #[doc(hidden)]
    pub fn short_name(&self) -> String {
        let name = self.name.strip_suffix("/U1").unwrap_or(&self.name);
        match managed_name(name) {
            Some((host, model)) => {
                format!("{host}{}", model.find('/').map_or("", |at| &model[at..]))
            }
            None => name.to_owned(),
        }
    }

    /// What nodes that were bought together share: a managed switch's model, or else the first
    /// word of the name without its digits.
    #[doc(hidden)]
    pub fn family(&self) -> String {
        match managed_name(&self.name) {
            Some((_, model)) => model.split('/').next().unwrap_or(model).to_owned(),
            None => first_word(&self.name).replace(|c: char| c.is_ascii_digit(), ""),
        }
    }

    /// Its name without the `#2` by which our own format tells namesakes apart.
    fn description(&self) -> &str {
        let is_copy = |(_, number): &(&str, &str)| number.parse::<u32>().is_ok();
        let copy = self.name.rsplit_once('#').filter(is_copy);
        let original = copy
            .map(|(name, _)| name)
            .filter(|name| !name.ends_with(' '));
        original.unwrap_or(&self.name)
    }

    /// The host name in an adapter's description, which is `HOST` or `HOST DEVICE`.
    pub(super) fn host_name(&self) -> Option<&str> {
        let name = self
            .chassis
            .as_deref()
            .filter(|chassis| self.name.starts_with(chassis));
        let name = name.unwrap_or(self.description());
        let host = first_word(name);
        let device = name[host.len()..].trim_start();
        let is_host_name = host.starts_with(|c: char| c.is_ascii_alphanumeric())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && host.split('.').next() != Some("localhost")
            && !(device.is_empty() && is_device(host))
            // What ibnetdiscover calls an adapter that has no description.
            && !(host.len() == 18 && host.starts_with("H-0"));
        let is_named = is_host_name
            && !device.starts_with(|c: char| !c.is_alphabetic())
            && !VENDOR_WORDS.iter().any(|word| name.contains(word));
        (is_named && self.role == Role::Ordinary).then_some(host)
    }
}

impl Topology {
    /// How many adapters have `role`.
    #[doc(hidden)]
    pub fn count_with_role(&self, role: Role) -> usize {
        self.adapters
            .iter()
            .filter(|node| node.role == role)
            .count()
    }

    /// The host name of each adapter's machine, where its description gives one.
    ///
    /// No machine has two devices of one name, so two adapters called `ubuntu mlx5_0` show a name
    /// that was never set.
    #[doc(hidden)]
    pub fn host_names(&self) -> Vec<Option<&str>> {
        self.host_names_unless_shared(|description| description.contains(' '))
    }

    /// The same, for telling machines apart. Two adapters called `node` may be of one or of two.
    pub(super) fn machine_names(&self) -> Vec<Option<&str>> {
        self.host_names_unless_shared(|_| true)
    }

    /// Leaves out a host name altogether if two adapters share a description that `counts`.
    fn host_names_unless_shared(&self, counts: fn(&str) -> bool) -> Vec<Option<&str>> {
        let mut uses = HashMap::<&str, usize>::new();
        for description in self.adapters.iter().map(Node::description) {
            *uses.entry(description).or_default() += usize::from(counts(description));
        }
        let shared = (self.adapters.iter()).filter(|node| uses[node.description()] > 1);
        let unset: HashSet<_> = shared.filter_map(Node::host_name).collect();
        let names = self.adapters.iter().map(Node::host_name);
        names
            .map(|name| name.filter(|name| !unset.contains(name)))
            .collect()
    }
}

fn is_device(word: &str) -> bool {
    let mut rests = DEVICE_PREFIXES
        .iter()
        .filter_map(|prefix| word.strip_prefix(prefix));
    rests.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn managed_name(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("MF0;")?.split_once(':')
}

fn first_word(name: &str) -> &str {
    name.split(' ').next().unwrap_or(name)
}
