//! Who sends to whom.

use pioneer_protocol::HostId;

/// A pattern of messages between hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Traffic {
    /// Each message goes to another host, chosen at random.
    Uniform,
    /// The hosts form a periodic grid, as nearly square as their number allows, and each sends to
    /// its four neighbours in turn, as a weather model does.
    Halo,
    /// Host `h` sends to `h + 1`, then `h + 2`, and so on around.
    AllToAll,
    /// Each source sends to its destinations in turn. A host that is no source sends nothing.
    Pairs(Vec<(HostId, HostId)>),
}

impl Traffic {
    pub(super) fn validate(&self, hosts: usize) -> Result<(), String> {
        let Self::Pairs(pairs) = self else {
            return Ok(());
        };
        match pairs
            .iter()
            .map(|&(a, b)| a.max(b))
            .find(|host| host.index() >= hosts)
        {
            Some(host) => Err(format!(
                "the traffic names host {host}, and the last is {}",
                hosts - 1
            )),
            None => Ok(()),
        }
    }

    /// The destinations of each of at least two hosts, or `None` for one that sends nothing.
    pub(super) fn destinations(&self, hosts: u32, seed: u64) -> Vec<Option<Destinations>> {
        let mut random = fastrand::Rng::with_seed(seed);
        let sources = 0..hosts;
        match self {
            Self::Uniform => sources
                .map(|_| Some(Destinations::Random(random.fork())))
                .collect(),
            Self::AllToAll => sources.map(|_| Some(Destinations::Around)).collect(),
            Self::Halo => sources
                .map(|host| Some(Destinations::Listed(halo(host, hosts))))
                .collect(),
            Self::Pairs(pairs) => {
                let mut lists = vec![Vec::new(); hosts as usize];
                for &(source, destination) in pairs {
                    lists[source.index()].push(destination);
                }
                let listed =
                    |list: Vec<_>| (!list.is_empty()).then_some(Destinations::Listed(list));
                lists.into_iter().map(listed).collect()
            }
        }
    }
}

fn halo(host: u32, hosts: u32) -> Vec<HostId> {
    let rows = (1..=hosts.isqrt())
        .rfind(|&rows| hosts.is_multiple_of(rows))
        .unwrap_or(1);
    let columns = hosts / rows;
    let (row, column) = (host / columns, host % columns);
    let steps = [(0, 1), (0, columns - 1), (1, 0), (rows - 1, 0)];
    let neighbours =
        steps.map(|(down, right)| (row + down) % rows * columns + (column + right) % columns);
    neighbours
        .into_iter()
        .filter(|&other| other != host)
        .map(HostId)
        .collect()
}

pub(super) enum Destinations {
    Random(fastrand::Rng),
    Around,
    Listed(Vec<HostId>),
}

impl Destinations {
    /// Where message `number` of `source` goes.
    pub(super) fn pick(&mut self, source: HostId, number: u32, hosts: u32) -> HostId {
        let ahead = match self {
            Self::Listed(list) => return list[number as usize % list.len()],
            Self::Random(random) => random.u32(1..hosts),
            Self::Around => 1 + number % (hosts - 1),
        };
        HostId((source.0 + ahead) % hosts)
    }
}
