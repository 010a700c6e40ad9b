//! A fabric's counters, as `--stats` writes them and `pioneer top` shows them.

use serde::{Deserialize, Serialize};

/// What a fabric has done so far. Later releases only add keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// The version of this format.
    pub version: u32,
    /// Seconds since the fabric started.
    pub seconds: f64,
    /// Message bytes delivered, each counted once.
    pub payload_bytes: u64,
    /// Data frames that the hosts sent.
    pub frames: u64,
    /// Channels granted.
    pub channels_opened: u64,
    /// Channels that a switch took back for a waiting token.
    pub channels_revoked: u64,
    /// Frames sent again, by a link or from end to end.
    pub retransmits: u64,
    /// Route epochs after the first.
    pub reroutes: u64,
    /// Tokens that waited so long that a switch gave up on them. Zero without faults.
    pub setup_timeouts: u64,
    /// Frames that a NIC refused for their address, CRC or layout.
    pub rejected_frames: u64,
    /// TCP connections that were turned away.
    pub turned_away: u64,
    /// The most shared memory that the NICs and crosspoints have touched.
    pub shared_memory_bytes: u64,
    /// The current route epoch.
    pub epoch: u32,
    /// This machine's switches.
    pub switches: Vec<SwitchStats>,
    /// Each direction of each cable in use that starts on this machine.
    pub links: Vec<LinkStats>,
    /// This machine's hosts.
    pub hosts: Vec<HostStats>,
}

impl Stats {
    #[doc(hidden)]
    pub const VERSION: u32 = 1;

    /// Sets the totals from the detail. Call it after adding to `hosts`.
    pub fn sum(&mut self) {
        let of_hosts = |count: fn(&HostStats) -> u64| self.hosts.iter().map(count).sum::<u64>();
        let link_retransmits: u64 = self.links.iter().map(|link| link.retransmits).sum();
        self.payload_bytes = of_hosts(|host| host.payload_bytes);
        self.frames = of_hosts(|host| host.frames);
        self.channels_opened = of_hosts(|host| host.channels_opened);
        self.channels_revoked = of_hosts(|host| host.channels_revoked);
        self.rejected_frames = of_hosts(|host| host.rejected_frames);
        self.retransmits = of_hosts(|host| host.retransmits) + link_retransmits;
        self.setup_timeouts = self
            .switches
            .iter()
            .map(|switch| switch.setup_timeouts)
            .sum();
    }
}

/// One switch. The counts of an external board are those it last reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SwitchStats {
    /// Its name in the topology.
    pub name: String,
    /// False while it reboots.
    pub up: bool,
    /// Channels that cross it now.
    pub channels: u64,
    /// Tokens that wait for a lane now.
    pub waiting: u64,
    /// Tokens of every kind that it has taken.
    pub tokens: u64,
    /// Tokens that found no free lane.
    pub waits: u64,
    /// Channels of its own hosts that it revoked.
    pub revocations: u64,
    /// Tokens that it refused.
    pub refusals: u64,
    /// Tokens that it gave up on.
    pub setup_timeouts: u64,
    /// Messages for a channel that was already gone.
    pub stale_messages: u64,
    /// Times it has rebooted.
    pub reboots: u64,
}

/// One direction of a cable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LinkStats {
    /// The sending switch or host.
    pub from: String,
    /// The sender's port.
    pub from_port: u8,
    /// The receiving switch or host.
    pub to: String,
    /// The receiver's port.
    pub to_port: u8,
    /// What carries it: `crosspoint`, `bytes`, `wire` (between two real boards) or `tcp`.
    pub medium: String,
    /// Whether the link works now.
    pub up: bool,
    /// Lanes that channels hold now.
    pub channels: u64,
    /// Tokens that wait for one of its lanes now.
    pub waiting: u64,
    /// Data frames carried.
    pub frames: u64,
    /// Bytes carried: payload on a crosspoint, and everything on a byte link.
    pub bytes: u64,
    /// Frames that the link layer sent again.
    pub retransmits: u64,
    /// Frames that injected faults dropped or damaged.
    pub errors: u64,
    /// Times the link went down.
    pub downs: u64,
}

/// One host's NIC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HostStats {
    /// Its number, which is the rank that sits on it.
    pub host: u32,
    /// Its name in the topology.
    pub name: String,
    /// Message bytes delivered to it.
    pub payload_bytes: u64,
    /// Data frames that it sent.
    pub frames: u64,
    /// Lanes that its channels hold now.
    pub channels: u64,
    /// Peers that it wants a channel to now.
    pub waiting: u64,
    /// Channels granted to it.
    pub channels_opened: u64,
    /// Channels that a switch took back from it.
    pub channels_revoked: u64,
    /// Its tokens that were refused.
    pub refusals: u64,
    /// Frames that it sent again from end to end.
    pub retransmits: u64,
    /// Frames that it refused.
    pub rejected_frames: u64,
}
