//! A machine's name, and the network address behind it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::{hostlist, slurm};

/// A machine as `--machines` spells it: `HOST`, `HOST:PORT` or `[IPV6]:PORT`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::run) struct Address {
    pub(super) host: String,
    /// Without one, the job finds a free port.
    pub(super) port: Option<u16>,
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                let port = port.parse().ok().filter(|&port| port != 0);
                let port = port.context("the port is a number from 1 to 65535")?;
                (host, Some(port))
            }
            _ => (text, None),
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        ensure!(!host.is_empty(), "a machine is HOST or HOST:PORT");
        // The name goes on a launcher's command line, and from there perhaps to a shell.
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-_.:%".contains(c);
        ensure!(
            host.chars().all(is_in_name) && !host.starts_with('-'),
            "{host:?} is not a host's name"
        );
        Ok(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]", self.host)?,
            false => f.write_str(&self.host)?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Address {
    /// The machines of a host list such as `n[1-3],m:7000`.
    pub(super) fn list(text: &str) -> Result<Vec<Self>> {
        let names = hostlist::expand(text)?;
        names.iter().map(|name| name.parse()).collect()
    }

    /// The same machine, this many ports further on if it names a port.
    pub(in crate::run) fn ports_on(mut self, count: usize) -> Result<Self> {
        let later = (self.port).map(|port| u16::try_from(usize::from(port) + count));
        self.port =
            (later.transpose()).with_context(|| format!("there is no port after {self}"))?;
        Ok(self)
    }

    /// Its network address, with port 0 if it names none. Fails if the name is unknown.
    pub(super) fn resolve(&self) -> Result<SocketAddr> {
        // The least, IPv4 first, so that all machines pick the same of several addresses.
        let look_up = |host: &str| (host, self.port.unwrap_or(0)).to_socket_addrs().ok()?.min();
        look_up(&self.host)
            .or_else(|| look_up(&slurm::node_address(&self.host)?))
            .with_context(|| format!("cannot find the address of machine {}", self.host))
    }
}

/// The list that [`Address::list`] reads back.
pub(super) fn spell(addresses: &[Address]) -> String {
    let names: Vec<_> = addresses.iter().map(Address::to_string).collect();
    names.join(",")
}

/// Only a machine's own addresses can be bound.
pub(super) fn is_own(mut address: SocketAddr) -> bool {
    address.set_port(0);
    UdpSocket::bind(address).is_ok()
}

/// The network address of every machine, as machine number `this` has to use them.
///
/// Fails if a name is unknown, or if the others could not reach this machine.
pub(super) fn resolve_all(addresses: &[Address], this: usize) -> Result<Vec<SocketAddr>> {
    let resolved = addresses.iter().map(Address::resolve);
    let mut resolved = resolved.collect::<Result<Vec<_>>>()?;
    let other = resolved.iter().find(|address| !address.ip().is_loopback());
    if let (own, Some(&other)) = (resolved[this].ip(), other)
        && own.is_loopback()
    {
        // Debian gives a machine's own name a loopback address, which only that machine sees.
        let host = &addresses[this].host;
        let is_own_name = host != "localhost" && host.parse::<IpAddr>().is_err();
        let outward = source_towards(other).filter(|_| is_own_name).with_context(|| {
            format!(
                "{host} is {own} here, which other machines cannot reach; list it by its network \
                 address"
            )
        })?;
        let same = resolved.iter_mut().filter(|address| address.ip() == own);
        same.for_each(|address| address.set_ip(outward));
    }
    Ok(resolved)
}

/// The address that this machine would send from. Connecting a UDP socket sends nothing.
fn source_towards(other: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr = match other {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((other.ip(), 1)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_spelled_back_with_a_port_only_if_they_name_one() {
        let spelled = |text: &str| Address::list(text).map(|list| spell(&list)).ok();
        let list = "node1,node1:9,[fd00::1],[fd00::1]:9";
        assert_eq!(spelled(list).unwrap(), list);
        assert_eq!(spelled("fd00::1,n[1-2]:9").unwrap(), "[fd00::1],n1:9,n2:9");
        for wrong in ["", ":9", "node1:0", "node1:x", "a b", "-x", "a;b"] {
            assert_eq!(spelled(wrong), None, "{wrong}");
        }
    }
}
