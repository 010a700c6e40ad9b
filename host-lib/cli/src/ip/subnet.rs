//! Which host has which address.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use pioneer::communicator::Rank;

/// An IPv4 network, in which host r has the address r + 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subnet {
    network: u32,
    bits: u8,
}

impl FromStr for Subnet {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(address, bits): (&str, &str)| {
            let bits = bits.parse().ok().filter(|bits| (1..=30).contains(bits))?;
            let network = address.parse::<Ipv4Addr>().ok()?.to_bits();
            Some(Self { network, bits })
        };
        let subnet = text.split_once('/').and_then(parse);
        let subnet =
            subnet.context("give an IPv4 network of 1 to 30 bits, such as 10.77.0.0/16")?;
        let start = Ipv4Addr::from_bits(subnet.network & !subnet.last());
        ensure!(
            start.to_bits() == subnet.network,
            "that is a host's address; its network is {start}/{}",
            subnet.bits
        );
        Ok(subnet)
    }
}

impl Subnet {
    pub(super) fn bits(self) -> u8 {
        self.bits
    }

    /// How far the broadcast address lies from the network's.
    fn last(self) -> u32 {
        u32::MAX >> self.bits
    }

    pub(super) fn address_of(self, rank: Rank, hosts: usize) -> Result<Ipv4Addr> {
        let room = self.last() as usize - 1;
        ensure!(
            hosts <= room,
            "the subnet has room for {room} hosts, not {hosts}; give a larger --subnet"
        );
        Ok(Ipv4Addr::from_bits(self.network + rank as u32 + 1))
    }

    /// The hosts that a packet is for: one, all, or none if it is not IPv4 or not for the subnet.
    pub(super) fn destinations(self, packet: &[u8], hosts: usize) -> Range<Rank> {
        const DESTINATION: Range<usize> = 16..20;
        let octets = packet.get(DESTINATION).filter(|_| packet[0] >> 4 == 4);
        let Some(octets) = octets.and_then(|octets| <[u8; 4]>::try_from(octets).ok()) else {
            return 0..0;
        };
        let address = Ipv4Addr::from(octets);
        let place = address.to_bits().wrapping_sub(self.network);
        if place == self.last() || address.is_broadcast() || address.is_multicast() {
            return 0..hosts;
        }
        match place as usize {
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
        for text in ["10.77.0.0", "10.77.0.1/16", "10.0.0.0/31", "fd00::/64"] {
            assert!(text.parse::<Subnet>().is_err(), "{text}");
        }
        let small: Subnet = "10.0.0.0/30".parse().unwrap();
        assert!(small.address_of(0, 2).is_ok() && small.address_of(0, 3).is_err());
    }
}
