//! Tokens: the messages that open and close channels, one link at a time.
//!
//! A link delivers each token once and in order, or goes down. A token speaks of one channel by its
//! [`ChannelId`] on that link. *Downstream* is the way that the channel's data flows; the upstream
//! end of a link picks the lane and the generation.
//!
//! ```text
//! upstream                 downstream
//!    | ------ Pioneer -------> |
//!    | <-- Grant or Refuse --- |
//!    | ====== frames ========> |    only after Grant
//!    | <------ Revoke -------- |    only after Grant, and never to a NIC
//!    | <------ Closed -------- |    only after Grant
//!    | ------ Cancel --------> |    exactly one for each Pioneer, at any time
//!    | <----- Released ------- |    exactly one for each Cancel
//! ```
//!
//! # A sending NIC
//!
//! 1. It picks any free lane of its link, adds one to that lane's generation, and sends
//!    [`Token::Pioneer`]. With no lane free, it cancels one of its own channels first.
//! 2. After [`Token::Grant`] it sends frames on the lane.
//! 3. It sends [`Token::Cancel`] when it wants the lane back, and always in answer to
//!    [`Token::Refuse`] or [`Token::Closed`], unless it has sent one already. No frame follows.
//! 4. The lane is free again at [`Token::Released`]. Until then, a `Grant`, `Refuse` or `Closed` may
//!    still arrive that crossed the `Cancel`; it needs no answer.
//!
//! A NIC that is slow to answer holds only its own lane: the rest of the channel is already gone.
//!
//! # A receiving NIC
//!
//! 1. [`Token::Pioneer`], with an empty route, says whose frames will arrive on a lane. The last
//!    switch has granted the channel already, so it needs no answer.
//! 2. [`Token::Cancel`] follows the last frame. The NIC's port answers [`Token::Released`] at once,
//!    without the receiving process.
//!
//! When the link goes down, both forget every channel on it and send nothing.

use serde::{Deserialize, Serialize};

use crate::{Epoch, Generation, HostId, LaneId, Route, WireError, codec};

/// A channel's identity on one link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ChannelId {
    /// The lane that it holds.
    pub lane: LaneId,
    /// Which of that lane's successive channels it is.
    pub generation: Generation,
}

/// What a pioneer token asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Request {
    /// The sending host. Switches only carry it.
    pub source: HostId,
    /// The receiving host. Switches only carry it.
    pub destination: HostId,
    /// The route set that `route` is from.
    pub epoch: Epoch,
    /// How many lane classes that route set uses: lane `l` is in class `l % classes`.
    pub classes: u8,
    /// The hops still to take.
    pub route: Route,
}

/// Why a channel was refused or closed. It is never "busy": a token waits for a busy lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reason {
    /// Another token needed one of its lanes. Ask again when there is more to send.
    #[error("another channel needed the lane")]
    Revoked,
    /// The route names a port or class that does not exist, or does not end at a NIC.
    #[error("the route does not fit the fabric")]
    BadRoute,
    /// A link on the route is down.
    #[error("a link on the route is down")]
    DeadPort,
    /// A switch on the route knows a newer epoch.
    #[error("the route is from an old epoch")]
    StaleEpoch,
    /// No grant came within the ingress switch's set-up time-out.
    #[error("the channel was not granted in time")]
    TimedOut,
}

/// A message about one channel, between the two ends of one link.
///
/// Every end must act on every kind, so a new kind means a new protocol version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Token {
    /// Downstream: takes the lane, and asks for the rest of the route.
    Pioneer(ChannelId, Request),
    /// Upstream: the channel is open all the way.
    Grant(ChannelId),
    /// Upstream: the channel will not open.
    Refuse(ChannelId, Reason),
    /// Upstream: asks the ingress switch to close the channel.
    Revoke(ChannelId),
    /// Upstream: a granted channel has ended, and further frames are dropped.
    Closed {
        /// The channel.
        channel: ChannelId,
        /// Why it ended.
        reason: Reason,
        /// How many of its frames the switch took from this link, wrapping; 0 on a crosspoint.
        /// After [`Reason::Revoked`] those travel on, and a NIC resends from the next one.
        frames: u32,
    },
    /// Downstream: ends the channel, behind its last frame.
    Cancel(ChannelId),
    /// Upstream: the lane may be used again.
    Released(ChannelId),
}

impl Token {
    /// The most bytes that a token takes on the wire.
    pub const MAX_LEN: usize = 22 + 2 * Route::MAX_HOPS;

    /// The channel that the token is about.
    pub fn channel(&self) -> ChannelId {
        match *self {
            Self::Pioneer(channel, _)
            | Self::Grant(channel)
            | Self::Refuse(channel, _)
            | Self::Revoke(channel)
            | Self::Closed { channel, .. }
            | Self::Cancel(channel)
            | Self::Released(channel) => channel,
        }
    }

    /// Writes the token at the start of `buffer`, and returns its length.
    ///
    /// # Errors
    ///
    /// [`WireError::NoRoom`] if it does not fit. [`Self::MAX_LEN`] bytes are always enough.
    pub fn encode(&self, buffer: &mut [u8]) -> Result<usize, WireError> {
        codec::encode(self, buffer)
    }

    /// Reads a token that fills `bytes` exactly.
    ///
    /// # Errors
    ///
    /// [`WireError::Length`] if bytes are missing or left over, and [`WireError::Malformed`] if a
    /// field has an impossible value.
    pub fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        codec::decode(bytes)
    }
}

/// What is at one end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Role {
    /// A switch, which passes tokens on.
    Switch,
    /// A NIC, where channels start and end.
    Nic,
}
