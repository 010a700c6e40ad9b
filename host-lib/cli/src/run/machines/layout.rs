//! Which switches and ranks are on which machine. Every machine works out the same answer.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pioneer_fabric::{Builtin, SwitchId, Topology};
use pioneer_protocol::nic::MAX_HOSTS;
use pioneer_runtime::Machine;

use super::address::{self, Address};
use super::cabling;
use crate::run::options::{self, FabricOptions, MOST_PORTS};

/// The machine of each rank, if each machine in turn takes as many as it has `slots`.
pub(super) fn fill_slots(slots: &[usize], ranks: usize) -> Result<Vec<usize>> {
    check_size(ranks)?;
    let round = (0..).zip(slots);
    let round = round.flat_map(|(machine, &count)| std::iter::repeat_n(machine, count));
    Ok(round.cycle().take(ranks).collect())
}

pub(in crate::run) fn check_size(ranks: usize) -> Result<()> {
    ensure!(
        ranks <= MAX_HOSTS,
        "a job has at most {MAX_HOSTS} ranks, not {ranks}"
    );
    Ok(())
}

pub(super) struct Layout<'a> {
    addresses: &'a [Address],
    pub(super) topology: Topology,
    /// The machine of each rank, and of each switch.
    of_rank: Vec<usize>,
    of_switch: Vec<usize>,
    /// Leaf switches had to be added, for the ranks to be where they are.
    pub(super) has_leaves: bool,
}

impl<'a> Layout<'a> {
    /// With the machine of each rank in `placement`, switches go where their ranks are. Without,
    /// switches are shared out evenly and in order, and ranks go where their switches are.
    ///
    /// Fails if a machine is listed twice or gets no rank, or if the topology does not fit.
    pub(super) fn new(
        addresses: &'a [Address],
        options: &FabricOptions,
        ranks: usize,
        mut placement: Option<Vec<usize>>,
    ) -> Result<Self> {
        check_size(ranks)?;
        let (machines, mut seen) = (addresses.len(), HashSet::new());
        // A placement may come back to a machine, whose second fabric then finds a port of its own.
        let may_repeat = |address: &Address| placement.is_some() && address.port.is_none();
        if let Some(twice) = (addresses.iter()).find(|&a| !seen.insert(a) && !may_repeat(a)) {
            bail!("machine {twice} is listed twice");
        }
        if let Some(idle) = addresses.get(ranks) {
            bail!(no_rank(idle));
        }
        let count =
            |of_rank: &[usize], at| of_rank.iter().filter(|&&machine| machine == at).count();
        let most_ranks = match &placement {
            Some(of_rank) => (0..machines)
                .map(|at| count(of_rank, at))
                .fold(0, usize::max),
            None => ranks.div_ceil(machines),
        };
        let mut is_mesh = options.topology.is_none();
        let topology = match (&options.topology, &placement) {
            (Some(_), _) => load_topology(options, ranks)?,
            // A switch for each machine would need too many ports.
            (None, _)
                if options.hosts_per_switch.is_none() && most_ranks + machines - 1 > MOST_PORTS =>
            {
                is_mesh = false;
                let radix = options::fat_tree_radix(ranks).max(machines.next_multiple_of(2));
                let leaves: Builtin = format!("fattree:{radix}x2").parse()?;
                placement.get_or_insert_with(|| {
                    (0..ranks).map(|rank| rank * machines / ranks).collect()
                });
                leaves.build(Some(ranks.div_ceil(radix)))?
            }
            (None, Some(of_rank)) => {
                let counts: Vec<_> = (0..machines).map(|at| count(of_rank, at)).collect();
                cabling::mesh(&counts)?
            }
            (None, None) => even_mesh(machines, ranks, options.hosts_per_switch)?,
        };
        let switches = topology.switches().len();
        let of_switch: Vec<_> = (0..switches).map(|at| at * machines / switches).collect();
        let hosts = &topology.hosts()[..ranks];
        let mut layout = Self {
            addresses,
            of_rank: (hosts.iter().map(|host| of_switch[host.switch.index()])).collect(),
            of_switch,
            topology,
            has_leaves: false,
        };
        match placement {
            Some(of_rank) => layout.follow(of_rank, is_mesh)?,
            None => ensure!(
                switches >= machines,
                "{machines} machines need a switch each, and the topology has {switches}"
            ),
        }
        if let Some(idle) = (0..machines).find(|machine| !layout.of_rank.contains(machine)) {
            bail!(no_rank(&addresses[idle]));
        }
        Ok(layout)
    }

    /// Moves each switch to the machine of its first rank, and adds leaves if that is not enough.
    fn follow(&mut self, of_rank: Vec<usize>, is_mesh: bool) -> Result<()> {
        let hosts = self.topology.hosts();
        let place = |(rank, &machine): (usize, &usize)| match is_mesh {
            true => (SwitchId(machine as u32), machine),
            false => (hosts[rank].switch, machine),
        };
        let places: Vec<_> = of_rank.iter().enumerate().map(place).collect();
        for &(switch, machine) in places.iter().rev() {
            self.of_switch[switch.index()] = machine;
        }
        self.has_leaves = places.iter().zip(hosts).any(|(&(switch, machine), host)| {
            host.switch != switch || self.of_switch[switch.index()] != machine
        });
        if self.has_leaves {
            let runs = places.chunk_by(PartialEq::eq);
            self.of_switch.extend(runs.clone().map(|run| run[0].1));
            let runs: Vec<_> = runs.map(|run| (run[0].0, run.len())).collect();
            self.topology = cabling::with_leaves(&self.topology, &runs)?;
        }
        self.of_rank = of_rank;
        Ok(())
    }

    /// The host of each rank.
    pub(super) fn hosts(&self) -> Vec<&str> {
        let host = |&machine: &usize| self.addresses[machine].host.as_str();
        self.of_rank.iter().map(host).collect()
    }

    pub(super) fn ranks_on(&self, machine: usize) -> Vec<usize> {
        let ranks = 0..self.of_rank.len();
        ranks.filter(|&at| self.of_rank[at] == machine).collect()
    }

    /// The machine of `rank`. Fails unless it is this one.
    pub(super) fn locate(&self, rank: usize) -> Result<usize> {
        let machine = self.of_rank.get(rank);
        let &machine = machine.with_context(|| format!("-n leaves no room for rank {rank}"))?;
        let address = &self.addresses[machine];
        ensure!(
            address::is_own(address.resolve()?),
            "rank {rank} belongs on {}, but was started elsewhere; place the ranks as {}, or say \
             with --slots where they are",
            address.host,
            crate::mpi::host_slots(&self.hosts())
        );
        Ok(machine)
    }

    /// Every machine with its switches, as machine number `this` reaches it.
    pub(super) fn machines(&self, this: usize) -> Result<Vec<Machine>> {
        let resolved = address::resolve_all(self.addresses, this)?;
        let all = resolved.into_iter().enumerate().map(|(at, address)| {
            let is_here = |switch: &SwitchId| self.of_switch[switch.index()] == at;
            let switches = self.topology.switch_ids().filter(is_here).collect();
            Machine::new(address, switches).named(self.addresses[at].to_string())
        });
        Ok(all.collect())
    }
}

pub(super) fn load_topology(options: &FabricOptions, ranks: usize) -> Result<Topology> {
    ensure!(
        options.topology.as_deref() != Some(Path::new("-")),
        "every machine reads the topology, so it cannot come from standard input"
    );
    options.load_topology(Some(ranks))
}

fn no_rank(machine: &Address) -> String {
    format!("machine {machine} would have no rank; raise -n, or name fewer machines")
}

fn even_mesh(machines: usize, ranks: usize, per_switch: Option<usize>) -> Result<Topology> {
    let even = |at| per_switch.unwrap_or(ranks / machines + usize::from(at < ranks % machines));
    let mesh = cabling::mesh(&(0..machines).map(even).collect::<Vec<_>>())?;
    let room = mesh.hosts().len();
    ensure!(
        room >= ranks,
        "{machines} machines have {room} hosts; raise --hosts-per-switch"
    );
    Ok(mesh)
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use pioneer_fabric::managed::{ManagedNetwork, Placement};
    use pioneer_protocol::HostId;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    #[derive(Parser)]
    struct Options {
        #[command(flatten)]
        fabric: FabricOptions,
    }

    fn options(words: &str) -> FabricOptions {
        Options::parse_from(["test"].into_iter().chain(words.split_whitespace())).fabric
    }

    #[test]
    fn mesh_spreads_ranks_evenly_and_cables_every_pair() {
        let addresses = Address::list("n[1-4]").unwrap();
        let layout = Layout::new(&addresses, &options(""), 6, None).unwrap();
        assert_eq!(layout.hosts(), ["n1", "n1", "n2", "n2", "n3", "n4"]);
        assert_eq!(layout.topology.cables().len(), 6 + 6);
    }

    #[test]
    fn machines_with_more_ranks_than_a_switch_has_ports_get_a_fat_tree() {
        let addresses = Address::list("n[1-2]").unwrap();
        for (slots, on_first) in [(None, 512), (Some([1000, 24]), 1000)] {
            let placement = slots.map(|slots| fill_slots(&slots, 1024).unwrap());
            let layout = Layout::new(&addresses, &options(""), 1024, placement).unwrap();
            assert_eq!(layout.ranks_on(0), Vec::from_iter(0..on_first));
            for (rank, host) in layout.topology.hosts()[..1024].iter().enumerate() {
                assert_eq!(layout.of_switch[host.switch.index()], layout.of_rank[rank]);
            }
        }
    }

    #[test]
    fn slots_are_filled_in_turn_and_then_again() {
        assert_eq!(fill_slots(&[2, 1], 7).unwrap(), [0, 0, 1, 0, 0, 1, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn any_placement_gives_each_rank_a_host_on_its_machine(
            of_rank in vec(0..3_usize, 0..12)
                .prop_map(|more| [vec![0, 1, 2], more].concat())
                .prop_shuffle(),
            words in select(&["", "--topology ring:4", "--topology fattree:4x3"][..]),
        ) {
            let (addresses, options) = (Address::list("n[1-3]").unwrap(), options(words));
            let ranks = of_rank.len();
            let layout = Layout::new(&addresses, &options, ranks, Some(of_rank.clone())).unwrap();
            let mut config = options.config(layout.topology, Some(ranks)).unwrap();
            config.placement = Some(Placement { of_switch: layout.of_switch, machines: 3, this: 1 });
            let network = ManagedNetwork::new(config).unwrap();
            for (host, &machine) in (0..).map(HostId).zip(&of_rank) {
                prop_assert_eq!(network.control().is_local(host), machine == 1);
            }
        }
    }
}
