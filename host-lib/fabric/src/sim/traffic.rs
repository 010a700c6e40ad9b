//! Who sends to whom.

use std::rc::Rc;

use pioneer_protocol::HostId;

use crate::Topology;

/// A pattern of messages between hosts. All but `Pairs` keep to the compute hosts of each plane.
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

    /// The destinations of each host, or `None` for one that sends nothing.
    pub(super) fn destinations(&self, topology: &Topology, seed: u64) -> Vec<Option<Destinations>> {
        let mut all: Vec<_> = topology.host_ids().map(|_| None).collect();
        if let Self::Pairs(pairs) = self {
            for &(source, destination) in pairs {
                let list = all[source.index()].get_or_insert(Destinations::Listed(Vec::new()));
                if let Destinations::Listed(list) = list {
                    list.push(destination);
                }
            }
            return all;
        }
        let mut random = fastrand::Rng::with_seed(seed);
        for peers in peer_groups(topology) {
            for (place, host) in (0..).zip(peers.iter()) {
                all[host.index()] = Some(match self {
                    Self::Halo => Destinations::Listed(halo(place, &peers)),
                    Self::Uniform => Destinations::Ahead(peers.clone(), place, Some(random.fork())),
                    _ => Destinations::Ahead(peers.clone(), place, None),
                });
            }
        }
        all
    }
}

/// The compute hosts of each plane that has at least two.
pub(super) fn peer_groups(topology: &Topology) -> Vec<Rc<[HostId]>> {
    let planes = topology.planes();
    let mut groups = vec![Vec::new(); planes.count()];
    for host in topology
        .host_ids()
        .filter(|&host| topology.is_compute_host(host))
    {
        groups[planes.of(topology.host(host).switch)].push(host);
    }
    groups.retain(|hosts| hosts.len() > 1);
    groups.into_iter().map(Rc::from).collect()
}

fn halo(host: u32, peers: &[HostId]) -> Vec<HostId> {
    let hosts = peers.len() as u32;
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
        .map(|other| peers[other as usize])
        .collect()
}

pub(super) enum Destinations {
    /// Those after the source's place among its peers: at random, or else in turn.
    Ahead(Rc<[HostId]>, u32, Option<fastrand::Rng>),
    Listed(Vec<HostId>),
}

impl Destinations {
    /// Where message `number` goes.
    pub(super) fn pick(&mut self, number: u32) -> HostId {
        match self {
            Self::Listed(list) => list[number as usize % list.len()],
            Self::Ahead(peers, place, random) => {
                let hosts = peers.len() as u32;
                let ahead = (random.as_mut())
                    .map_or(1 + number % (hosts - 1), |random| random.u32(1..hosts));
                peers[((*place + ahead) % hosts) as usize]
            }
        }
    }
}
