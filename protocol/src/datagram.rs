//! Datagrams: small connectionless messages that carry their own path and need no channel.
//!
//! A switch drops a datagram when the next link is down or has no room for it, so a datagram never
//! waits and can take no part in a deadlock. Every message is cumulative or safe to repeat.

use serde::{Deserialize, Serialize};

use crate::management::{Query, Reply};
use crate::{HostId, PortId, Route, RouteTooLong, WireError, codec};

/// A source route that records its own way back.
///
/// It lists the port by which to leave each switch. Each switch writes the port of arrival over the
/// entry that it uses. The datagram is for whoever gets it with no entry left, so an empty path
/// leads to the sender's neighbour.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Path {
    ports: heapless::Vec<PortId, { Route::MAX_HOPS }, u8>,
    taken: u8,
}

impl Path {
    /// The path that leaves successive switches by `ports`.
    ///
    /// # Errors
    ///
    /// If there are more than [`Route::MAX_HOPS`] ports.
    pub fn new(ports: impl IntoIterator<Item = PortId>) -> Result<Self, RouteTooLong> {
        let mut path = Self::default();
        for port in ports {
            path.ports.push(port).map_err(|_| RouteTooLong)?;
        }
        Ok(path)
    }

    /// Whether no hop is left.
    pub fn has_arrived(&self) -> bool {
        usize::from(self.taken) >= self.ports.len()
    }

    /// Takes one hop at a switch: notes the port of arrival, and gives the port to leave by.
    pub fn advance(&mut self, arrival: PortId) -> Option<PortId> {
        let entry = self.ports.get_mut(usize::from(self.taken))?;
        self.taken += 1;
        Some(core::mem::replace(entry, arrival))
    }

    /// The way back to the sender, for a datagram that leaves by the port where this one came in.
    pub fn reversed(&self) -> Self {
        let mut ports = self.ports.clone();
        ports.truncate(self.taken.into());
        ports.reverse();
        Self { ports, taken: 0 }
    }
}

impl From<&Route> for Path {
    fn from(route: &Route) -> Self {
        Self {
            ports: route.iter().map(|hop| hop.port).collect(),
            taken: 0,
        }
    }
}

/// What a datagram says.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Message {
    /// From the receiver of a byte stream to its sender: the acknowledgement and the credit. Both
    /// numbers only grow.
    Ack {
        /// The host that sends this datagram, and receives the stream.
        source: HostId,
        /// The host that sends the stream.
        destination: HostId,
        /// The offset of the first byte that has not arrived.
        received: u64,
        /// The offset of the first byte for which there is no room.
        limit: u64,
    },
    /// From a stalled sender of a byte stream: asks for a [`Message::Ack`].
    Probe {
        /// The host that sends this datagram, and the stream.
        source: HostId,
        /// The host that receives the stream.
        destination: HostId,
    },
    /// A management query, with a number of the asker's choosing.
    Query(u32, Query),
    /// An answer, with the number of its query.
    Reply(u32, Reply),
}

/// A message and its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Datagram {
    /// Where it goes, and where it has been.
    pub path: Path,
    /// What it says.
    pub message: Message,
}

impl Datagram {
    /// The most bytes that a datagram takes on the wire.
    pub const MAX_LEN: usize = 224;

    /// A datagram that takes `message` back to this one's sender.
    pub fn reply(&self, message: Message) -> Self {
        Self {
            path: self.path.reversed(),
            message,
        }
    }

    /// Writes the datagram at the start of `buffer`, and returns its length.
    ///
    /// # Errors
    ///
    /// [`WireError::NoRoom`] if it does not fit. [`Self::MAX_LEN`] bytes are always enough.
    pub fn encode(&self, buffer: &mut [u8]) -> Result<usize, WireError> {
        codec::encode(self, buffer)
    }

    /// Reads a datagram that fills `bytes` exactly.
    ///
    /// # Errors
    ///
    /// [`WireError::Length`] if bytes are missing or left over, and [`WireError::Malformed`] if a
    /// field has an impossible value.
    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let datagram: Self = codec::decode(bytes)?;
        if usize::from(datagram.path.taken) > datagram.path.ports.len() {
            return Err(WireError::Malformed);
        }
        Ok(datagram)
    }
}
