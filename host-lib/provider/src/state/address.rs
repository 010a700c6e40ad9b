//! The names of endpoints, and the tables that hold them.

use std::collections::BTreeSet;
use std::fmt;

use pioneer::{HostId, RECEIPT_SPACE};

use crate::abi::FI_EINVAL;
use crate::{Errno, Outcome};

/// Each libfabric endpoint has one of Pioneer's matching spaces for each kind of traffic.
#[derive(Clone, Copy)]
pub(super) enum Space {
    Tagged,
    Untagged,
    /// One-sided commands, to their target.
    Commands,
    /// The data and the replies that go with those.
    Transfers,
}

/// What an MPI passes round at start-up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Name {
    pub(super) host: HostId,
    first_space: u16,
}

impl Name {
    pub(crate) const SIZE: usize = 8;
    const SPACES: u16 = 4;
    /// How many endpoints a process can open in its life. Names are not used again, so a late
    /// message never reaches the wrong one.
    pub(crate) const PER_HOST: u16 = RECEIPT_SPACE / Self::SPACES;
    /// Tells our names from another provider's, and from those of another version of this one.
    const MARK: [u8; 2] = *b"P2";

    pub(super) fn new(host: HostId, number: u16) -> Option<Self> {
        (number < Self::PER_HOST).then(|| Self {
            host,
            first_space: number * Self::SPACES,
        })
    }

    #[inline]
    pub(super) fn space(self, space: Space) -> u16 {
        self.first_space + space as u16
    }

    pub(super) fn number(self) -> u16 {
        self.first_space / Self::SPACES
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::SIZE] {
        Self::encode(self.host, self.number())
    }

    /// The address of a host's NIC, which names none of its endpoints.
    pub(crate) fn of_nic(host: HostId) -> [u8; Self::SIZE] {
        Self::encode(host, u16::MAX)
    }

    fn encode(host: HostId, number: u16) -> [u8; Self::SIZE] {
        let [a, b, c, d] = host.0.to_le_bytes();
        let [e, f] = number.to_le_bytes();
        [a, b, c, d, e, f, Self::MARK[0], Self::MARK[1]]
    }

    pub(crate) fn from_bytes([a, b, c, d, e, f, mark @ ..]: [u8; Self::SIZE]) -> Option<Self> {
        let host = HostId(u32::from_le_bytes([a, b, c, d]));
        Self::new(host, u16::from_le_bytes([e, f])).filter(|_| mark == Self::MARK)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pioneer://{}/{}", self.host, self.number())
    }
}

/// Names by their order of insertion, which serves as both `FI_AV_TABLE` and `FI_AV_MAP`.
#[derive(Default)]
pub(crate) struct AddressVector {
    names: Vec<Option<Name>>,
    freed: BTreeSet<usize>,
}

impl AddressVector {
    /// Takes the lowest free address, as libfabric asks of a table.
    pub(crate) fn insert(&mut self, name: Name) -> u64 {
        let address = self.freed.pop_first().unwrap_or_else(|| {
            self.names.push(None);
            self.names.len() - 1
        });
        self.names[address] = Some(name);
        address as u64
    }

    pub(crate) fn remove(&mut self, address: u64) -> Outcome {
        self.get(address)?;
        self.names[address as usize] = None;
        self.freed.insert(address as usize);
        Ok(())
    }

    /// The names from address zero up to the first free one.
    pub(super) fn leading_names(&self) -> impl Iterator<Item = Name> {
        self.names.iter().map_while(|name| *name)
    }

    #[inline]
    pub(crate) fn get(&self, address: u64) -> Outcome<Name> {
        let name = self.names.get(address as usize).copied().flatten();
        name.ok_or(Errno(FI_EINVAL))
    }
}
