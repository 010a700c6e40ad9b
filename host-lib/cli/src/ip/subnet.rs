//! Which host has which address.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use pioneer::communicator::Rank;

/// An IPv4 network, in which host r has the address r + 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subnet(Ipv4Net);

impl FromStr for Subnet {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // `Ipv4Net`'s own parser reads `010` as ten, which other tools take for octal.
        let net = (text.split_once('/'))
            .and_then(|(address, bits)| {
                Ipv4Net::new(address.parse().ok()?, bits.parse().ok()?).ok()
            })
            .filter(|net| (1..=30).contains(&net.prefix_len()))
            .context("give an IPv4 network of 1 to 30 bits, such as 10.77.0.0/16")?;
        let network = net.trunc();
        ensure!(
            net == network,
            "that is a host's address; its network is {network}"
        );
        Ok(Self(net))
    }
}

impl Subnet {
    pub(super) fn bits(self) -> u8 {
        self.0.prefix_len()
    }

    pub(super) fn address_of(self, rank: Rank, hosts: usize) -> Result<Ipv4Addr> {
        let room = self.0.hosts().count();
        let address = self.0.hosts().nth(rank).filter(|_| hosts <= room);
        address.with_context(|| {
            format!("the subnet has room for {room} hosts, not {hosts}; give a larger --subnet")
        })
    }

    /// The hosts that a packet is for: one, all, or none if it is not IPv4 or not for the subnet.
    pub(super) fn destinations(self, packet: &[u8], hosts: usize) -> Range<Rank> {
        const DESTINATION: Range<usize> = 16..20;
        let octets = packet.get(DESTINATION).filter(|_| packet[0] >> 4 == 4);
        let Some(octets) = octets.and_then(|octets| <[u8; 4]>::try_from(octets).ok()) else {
            return 0..0;
        };
        let address = Ipv4Addr::from(octets);
        if address == self.0.broadcast() || address.is_broadcast() || address.is_multicast() {
            return 0..hosts;
        }
        match address.to_bits().wrapping_sub(self.0.network().to_bits()) as usize {
            place @ 1.. if place <= hosts => place - 1..place,
            _ => 0..0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_go_to_one_host_to_all_or_to_none() {
        let subnet: Subnet = "10.77.0.0/16".parse().unwrap();
        let to = |address: [u8; 4]| subnet.destinations(&[&[0x45; 16][..], &address].concat(), 300);
        assert_eq!(
            subnet.address_of(299, 300).unwrap(),
            Ipv4Addr::new(10, 77, 1, 44)
        );
        assert_eq!(to([10, 77, 1, 44]), 299..300);
        assert_eq!(
            [[10, 77, 255, 255], [224, 0, 0, 1]].map(to),
            [0..300, 0..300]
        );
        assert_eq!(
            [[10, 77, 1, 45], [10, 77, 0, 0], [10, 76, 0, 1]].map(to),
            [0..0, 0..0, 0..0]
        );
        assert!(subnet.destinations(&[0x60; 40], 300).is_empty());
        assert!(subnet.destinations(&[], 300).is_empty());
    }

    #[test]
    fn bad_and_small_subnets_are_refused() {
        for text in [
            "10.77.0.0",
            "10.77.0.1/16",
            "10.0.0.0/31",
            "010.0.0.0/8",
            "fd00::/64",
        ] {
            assert!(text.parse::<Subnet>().is_err(), "{text}");
        }
        let small: Subnet = "10.0.0.0/30".parse().unwrap();
        assert!(small.address_of(0, 2).is_ok() && small.address_of(0, 3).is_err());
    }
}
