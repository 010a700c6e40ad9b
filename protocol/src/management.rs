//! Management: asking a switch or NIC who it is and how it fares, and telling it the epoch.
//!
//! A [`Query`] travels in a [`Datagram`](crate::Datagram) and is answered where its path ends. The
//! [`Reply`] retraces the path, so a mapper needs to know nothing of the cabling beforehand. Either
//! may be dropped; every query is safe to repeat.

use core::fmt;
use core::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::service::{BoardQuery, BoardReply};
use crate::token::Role;
use crate::{Epoch, PortId};

/// The name of a switch or NIC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Name(heapless::String<{ Name::MAX_LEN }>);

impl Name {
    /// The longest name, in bytes.
    pub const MAX_LEN: usize = 32;

    /// As many whole characters of `text` as fit.
    pub fn new(text: &str) -> Self {
        // Slicing would link its panic message, which takes 5 KiB of a chip's flash.
        let fitting = text.get(..text.floor_char_boundary(Self::MAX_LEN));
        Self(fitting.unwrap_or_default().try_into().unwrap_or_default())
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

/// What a manager asks. A NIC answers only [`Query::Identify`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Query {
    /// Asks for [`Reply::Identity`].
    Identify,
    /// Sets [`Identity::mark`], by which a mapper tells apart switches of the same name. The answer
    /// is [`Reply::Identity`].
    Mark(u32),
    /// Announces an epoch, which the switch adopts if it is newer. The answer is
    /// [`Reply::Identity`].
    SetEpoch(Epoch),
    /// Asks for a [`Reply::LinkChanged`] whenever a link goes up or down, in place of any earlier
    /// watcher. The first answer is [`Reply::Identity`].
    Watch,
    /// Asks for [`Reply::Port`].
    Port(PortId),
    /// Asks for [`Reply::Counters`].
    Counters,
    /// Asks the board that runs the switch for [`Reply::Board`].
    Board(BoardQuery),
}

/// What a switch or NIC answers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reply {
    /// It has no such port, or does not answer such queries.
    Unsupported,
    /// Who it is.
    Identity(Identity),
    /// A link has gone up or down.
    LinkChanged {
        /// The port whose link changed.
        port: PortId,
        /// Every port whose link is up now, which makes up for reports that were dropped.
        up: PortSet,
    },
    /// How one port stands.
    Port(PortReport),
    /// What the switch has done since it started.
    Counters(RouterCounters, RelayCounters),
    /// What the board that runs the switch answers.
    Board(BoardReply),
}

/// Who answered, and where the query came in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Identity {
    /// Whether it is a switch or a NIC.
    pub role: Role,
    /// The name that it was given.
    pub name: Name,
    /// The release of its firmware.
    pub firmware: Release,
    /// How many ports it has, numbered from 0.
    pub ports: u8,
    /// The most lanes that it offers a link.
    pub lanes: u8,
    /// The port by which the query arrived.
    pub arrival: PortId,
    /// The ports whose links are up.
    pub up: PortSet,
    /// The newest epoch that it knows.
    pub epoch: Epoch,
    /// The last [`Query::Mark`]; 0 after a restart.
    pub mark: u32,
}

/// A release number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Release(pub u16, pub u16, pub u16);

impl Release {
    /// The release of this build.
    pub const CURRENT: Self = Self(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
        number(env!("CARGO_PKG_VERSION_PATCH")),
    );
}

const fn number(digits: &str) -> u16 {
    match u16::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("each part of the version must fit in 16 bits"),
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// Some of a switch's ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PortSet([u32; 8]);

impl PortSet {
    /// Whether `port` is in the set.
    pub fn contains(&self, port: PortId) -> bool {
        self.0[port.index() / 32] & (1 << (port.0 % 32)) != 0
    }

    /// Adds `port`.
    pub fn insert(&mut self, port: PortId) {
        self.0[port.index() / 32] |= 1 << (port.0 % 32);
    }

    /// Takes `port` out.
    pub fn remove(&mut self, port: PortId) {
        self.0[port.index() / 32] &= !(1 << (port.0 % 32));
    }

    /// The ports, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = PortId> + use<> {
        let mut rest = *self;
        core::iter::from_fn(move || {
            let (word, bits) = rest
                .0
                .into_iter()
                .enumerate()
                .find(|&(_, bits)| bits != 0)?;
            let port = PortId(word as u8 * 32 + bits.trailing_zeros() as u8);
            rest.remove(port);
            Some(port)
        })
    }
}

impl FromIterator<PortId> for PortSet {
    fn from_iter<I: IntoIterator<Item = PortId>>(ports: I) -> Self {
        let mut set = Self::default();
        ports.into_iter().for_each(|port| set.insert(port));
        set
    }
}

/// How one port of a switch stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PortReport {
    /// The port.
    pub port: PortId,
    /// What is at the far end, while the link is up.
    pub peer: Option<Role>,
    /// The lanes agreed for the link.
    pub lanes: u8,
    /// The largest frame payload agreed for the link, in bytes; 0 unless a byte link is up.
    pub payload: u16,
    /// Incoming lanes that are not free.
    pub incoming: u8,
    /// Outgoing lanes that are not free.
    pub outgoing: u8,
    /// Tokens that wait for an outgoing lane.
    pub waiting: u16,
    /// What its byte link has done.
    pub link: LinkCounters,
}

/// What one end of a byte link has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct LinkCounters {
    /// Bytes put on the wire, with all overhead.
    pub bytes_sent: u64,
    /// Bytes taken off the wire, good or not.
    pub bytes_received: u64,
    /// Frames sent, each counted once.
    pub frames_sent: u64,
    /// Frames received in order.
    pub frames_received: u64,
    /// Packets sent again because the peer missed one.
    pub retransmits: u64,
    /// Runs of bytes that were no packet: a bad CRC, bad COBS, or too long.
    pub damaged: u64,
    /// Good packets ignored as out of order, or as belonging to another session.
    pub ignored: u64,
    /// Times that the link went down.
    pub downs: u64,
    /// Greetings from a peer of another protocol version.
    pub wrong_version: u64,
    /// Times that the link was restarted because one end broke the protocol.
    pub violations: u64,
}

/// What a token router has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct RouterCounters {
    /// Tokens received, of every kind.
    pub tokens: u64,
    /// Channels that it granted as their last switch. The sum over a fabric counts each once.
    pub granted: u64,
    /// Channels that it closed by revocation as their ingress. The sum counts each once.
    pub revoked: u64,
    /// Pioneer tokens that it was the first to refuse.
    pub refused: u64,
    /// Pioneer tokens that had to wait for a lane.
    pub waited: u64,
    /// Waiting tokens that a new epoch flushed.
    pub flushed: u64,
    /// Tokens ignored because their channel had moved on, as when a grant crosses a cancel.
    pub stale: u64,
    /// Set-up time-outs. A healthy fabric has none.
    pub setup_timeouts: u64,
    /// Revocations that gave up waiting for a first frame.
    pub holds_expired: u64,
}

/// What a switch has done with frames and datagrams since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct RelayCounters {
    /// Frames passed on.
    pub frames: u64,
    /// Frames dropped because their channel had closed.
    pub frames_dropped: u64,
    /// Frames dropped because they were too long for the next link.
    pub frames_too_long: u64,
    /// Datagrams passed on or answered.
    pub datagrams: u64,
    /// Datagrams dropped: their next link was down or full, or they were for a NIC.
    pub datagrams_dropped: u64,
}
