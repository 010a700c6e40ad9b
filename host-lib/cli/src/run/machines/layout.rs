//! Which switches and ranks are on which machine. Every machine works out the same answer.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use pioneer_fabric::{End, SwitchId, Topology, TopologyBuilder};
use pioneer_protocol::PortId;
use pioneer_runtime::{Key, Machine, Machines};

use crate::run::options::FabricOptions;

const DEFAULT_PORT: u16 = 7460;

/// A machine as `--machines` spells it: `HOST`, `HOST:PORT` or `[IPV6]:PORT`.
#[derive(Clone, PartialEq, Eq)]
pub(in crate::run) struct Address {
    host: String,
    port: u16,
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                let port = port.parse().ok().filter(|&port| port != 0);
                (host, port.context("the port is a number from 1 to 65535")?)
            }
            _ => (text, DEFAULT_PORT),
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        ensure!(!host.is_empty(), "a machine is HOST or HOST:PORT");
        Ok(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Address {
    /// The same machine, this many ports further on.
    pub(in crate::run) fn ports_on(mut self, count: usize) -> Result<Self> {
        let port = u16::try_from(usize::from(self.port) + count);
        self.port = port.with_context(|| format!("there is no port after {self}"))?;
        Ok(self)
    }

    fn resolve(&self) -> Result<SocketAddr> {
        let found = (self.host.as_str(), self.port).to_socket_addrs();
        // The least, IPv4 first, so that all machines pick the same of several addresses.
        let address = found.ok().and_then(Iterator::min);
        address.with_context(|| format!("cannot find the address of machine {}", self.host))
    }
}

pub(super) struct Layout<'a> {
    addresses: &'a [Address],
    pub(super) topology: Topology,
    /// The ranks of each machine.
    ranks: Vec<Range<usize>>,
}

impl<'a> Layout<'a> {
    /// Shares out the switches evenly and in order. Ranks go where their switches are.
    pub(super) fn new(
        addresses: &'a [Address],
        options: &FabricOptions,
        ranks: usize,
    ) -> Result<Self> {
        let machines = addresses.len();
        for (at, address) in addresses.iter().enumerate() {
            ensure!(
                !addresses[..at].contains(address),
                "machine {address} is listed twice"
            );
        }
        let topology = match options.topology.as_deref() {
            Some(name) if name == Path::new("-") => {
                bail!("every machine reads the topology, so it cannot come from standard input")
            }
            Some(_) => options.load_topology(Some(ranks))?,
            None => mesh(machines, ranks, options.hosts_per_switch, &options.shares)?,
        };
        let switches = topology.switches().len();
        ensure!(
            switches >= machines,
            "{machines} machines need a switch each, and the topology has {switches}"
        );
        let hosts = &topology.hosts()[..ranks];
        let first_rank = |machine| {
            hosts.partition_point(|host| machine_of(host.switch, switches, machines) < machine)
        };
        let ranks: Vec<_> = (0..machines)
            .map(|at| first_rank(at)..first_rank(at + 1))
            .collect();
        if let Some(idle) = ranks.iter().position(Range::is_empty) {
            bail!(
                "machine {} would have no rank; raise -n, or name fewer machines",
                addresses[idle]
            );
        }
        let shares: Vec<_> = ranks.iter().map(Range::len).collect();
        ensure!(
            options.shares.is_empty() || options.shares == shares,
            "the topology puts {shares:?} ranks on the machines, but the procgroup file {:?}",
            options.shares
        );
        Ok(Self {
            addresses,
            topology,
            ranks,
        })
    }

    /// Each machine's name, and how many ranks it takes.
    pub(super) fn slots(&self) -> Vec<(&str, usize)> {
        let hosts = self.addresses.iter().map(|address| address.host.as_str());
        hosts.zip(self.ranks.iter().map(Range::len)).collect()
    }

    /// The machine of `rank`, which must be this one, and all of that machine's ranks.
    pub(super) fn locate(&self, rank: usize) -> Result<(usize, Range<usize>)> {
        let machine = self.ranks.iter().position(|ranks| ranks.contains(&rank));
        let machine = machine.with_context(|| format!("-n leaves no room for rank {rank}"))?;
        let address = &self.addresses[machine];
        // Only a machine's own addresses can be bound.
        if UdpSocket::bind((address.resolve()?.ip(), 0)).is_err() {
            let slots: Vec<_> = self
                .slots()
                .iter()
                .map(|(host, n)| format!("{host}:{n}"))
                .collect();
            bail!(
                "rank {rank} belongs on {}, but was started elsewhere; place the ranks as {}",
                address.host,
                slots.join(",")
            );
        }
        Ok((machine, self.ranks[machine].clone()))
    }

    pub(super) fn machines(&self, this: usize, key: Key) -> Result<Machines> {
        let resolved: Vec<_> = self
            .addresses
            .iter()
            .map(Address::resolve)
            .collect::<Result<_>>()?;
        let is_loopback = |address: &SocketAddr| address.ip().is_loopback();
        ensure!(
            !is_loopback(&resolved[this]) || resolved.iter().all(is_loopback),
            "{} is {} here, which other machines cannot reach; list it by its network address",
            self.addresses[this].host,
            resolved[this].ip()
        );
        let (switches, machines) = (self.topology.switches().len(), resolved.len());
        let all = resolved.into_iter().enumerate().map(|(at, address)| {
            let is_here = |&switch: &SwitchId| machine_of(switch, switches, machines) == at;
            Machine::new(
                address,
                self.topology.switch_ids().filter(is_here).collect(),
            )
        });
        Ok(Machines::new(all.collect(), this, key)?)
    }
}

fn machine_of(switch: SwitchId, switches: usize, machines: usize) -> usize {
    switch.index() * machines / switches
}

/// One switch for each machine, with a cable to every other, and the ranks spread evenly unless
/// `shares` says otherwise.
fn mesh(
    machines: usize,
    ranks: usize,
    per_switch: Option<usize>,
    shares: &[usize],
) -> Result<Topology> {
    let even = |at| ranks / machines + usize::from(at < ranks % machines);
    let hosts_on = |at: usize| per_switch.or(shares.get(at).copied()).unwrap_or(even(at));
    let ports = (0..machines)
        .map(hosts_on)
        .fold(0, usize::max)
        .saturating_add(machines - 1);
    ensure!(
        ports <= u8::MAX.into(),
        "each switch would need {ports} ports; give a --topology"
    );
    let room: usize = (0..machines).map(hosts_on).sum();
    ensure!(
        room >= ranks,
        "{machines} machines have {room} hosts; raise --hosts-per-switch"
    );

    let mut builder = TopologyBuilder::new();
    let switches: Vec<_> = (0..machines)
        .map(|at| builder.add_switch(format!("s{at}")))
        .collect();
    let mut used = vec![0; machines];
    let mut next_port = |at: usize| {
        used[at] += 1;
        End::new(switches[at], PortId(used[at] - 1))
    };
    let places = (0..machines).flat_map(|at| std::iter::repeat_n(at, hosts_on(at)));
    for (host, at) in places.enumerate() {
        let adapter = builder.add_adapter(format!("h{host}"));
        builder.connect(next_port(at), End::new(adapter, PortId(0)), None)?;
    }
    for (a, b) in (0..machines).flat_map(|b| (0..b).map(move |a| (a, b))) {
        builder.connect(next_port(a), next_port(b), None)?;
    }
    Ok(builder.build())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_the_default_port_unless_they_name_one() {
        let spelled = |text: &str| {
            text.parse()
                .map(|address: Address| address.to_string())
                .ok()
        };
        assert_eq!(spelled("node1").unwrap(), "node1:7460");
        assert_eq!(spelled("node1:9").unwrap(), "node1:9");
        assert_eq!(spelled("fd00::1").unwrap(), "[fd00::1]:7460");
        assert_eq!(spelled("[fd00::1]:9").unwrap(), "[fd00::1]:9");
        assert_eq!(
            ["", ":9", "node1:0", "node1:x"].map(spelled),
            [None, None, None, None]
        );
    }

    #[test]
    fn mesh_spreads_ranks_evenly_and_cables_every_pair() {
        let mesh = mesh(4, 6, None, &[]).unwrap();
        let hosts: Vec<_> = mesh
            .switch_ids()
            .map(|switch| mesh.hosts_on(switch).len())
            .collect();
        assert_eq!(hosts, [2, 2, 1, 1]);
        assert_eq!(mesh.cables().len(), 6 + 6);
    }
}
