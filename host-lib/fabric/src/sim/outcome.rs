//! What a simulation found.

use std::fmt;
use std::time::Duration;

use pioneer_topology::printable;
use serde::Serialize;

const WAITING_LINKS_SHOWN: usize = 10;

/// The result of a simulation. It prints as a report, and serializes with these field names.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The messages that the traffic asked for.
    pub messages_planned: u64,
    /// Those that hosts got as far as posting.
    pub messages_sent: u64,
    /// Those that arrived whole.
    pub messages_delivered: u64,
    /// Those that were given up because no route led to their destination.
    pub messages_unreachable: u64,
    /// Whether it ended with pioneer tokens waiting for each other's lanes.
    pub deadlocked: bool,
    /// In a deadlock, the links that tokens wait for.
    pub blocked_links: Vec<LinkUse>,
    /// The simulated time until the last delivery.
    pub elapsed_ns: u64,
    /// The message bytes delivered in that time, over the whole fabric.
    pub bytes_per_second: f64,
    /// From posting a message to the arrival of its last byte; `None` if none arrived.
    pub latency_ns: Option<Latency>,
    /// The busiest links, busiest first.
    pub hottest_links: Vec<LinkUse>,
    /// Channels granted.
    pub channels_opened: u64,
    /// Channels that a switch closed to free a lane.
    pub channels_revoked: u64,
    /// Frames that were on a host's cable as their channel was closed, and had to wait for the next.
    pub frames_turned_back: u64,
    /// Frames and tokens that a fault destroyed, and that a link or a NIC sent again.
    pub retransmits: u64,
    /// The epochs after the first.
    pub reroutes: u32,
    /// The faults whose time had not come when the traffic ended.
    pub faults_not_reached: Vec<String>,
}

/// Percentiles of latency, in nanoseconds. Above 65 µs they are rounded down by up to 0.003%.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The shortest.
    pub min: u64,
    /// The median.
    pub p50: u64,
    /// The 90th percentile.
    pub p90: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The longest.
    pub max: u64,
}

/// One direction of a cable, and what it carried.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LinkUse {
    /// The name of the node that it leaves.
    pub from: String,
    /// The port that it leaves by.
    pub port: u8,
    /// The name of the node that it leads to.
    pub to: String,
    /// The bytes of its frames and tokens.
    pub bytes: u64,
    /// The share of the time that it was sending, from 0 to 1.
    pub utilisation: f64,
}

impl fmt::Display for LinkUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "\"{}\" port {} -> \"{}\"",
            printable(&self.from),
            self.port,
            printable(&self.to)
        )
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = Duration::from_nanos;
        let (delivered, planned) = (self.messages_delivered, self.messages_planned);
        writeln!(
            f,
            "delivered    {delivered} of {planned} messages in {:.2?}",
            time(self.elapsed_ns)
        )?;
        if self.messages_unreachable > 0 {
            writeln!(
                f,
                "unreachable  {} messages had no route",
                self.messages_unreachable
            )?;
        }
        writeln!(
            f,
            "throughput   {:.3} GB/s in all",
            self.bytes_per_second / 1e9
        )?;
        if let Some(Latency {
            min,
            p50,
            p90,
            p99,
            p999,
            max,
        }) = self.latency_ns
        {
            let [min, p50, p90, p99, p999, max] = [min, p50, p90, p99, p999, max].map(time);
            writeln!(
                f,
                "latency      min {min:.2?}, p50 {p50:.2?}, p90 {p90:.2?}, p99 {p99:.2?}, p99.9 {p999:.2?}, max {max:.2?}"
            )?;
        }
        writeln!(
            f,
            "channels     {} opened, {} revoked",
            self.channels_opened, self.channels_revoked
        )?;
        if self.frames_turned_back > 0 {
            writeln!(
                f,
                "             {} frames reached a channel just closed, and took the next",
                self.frames_turned_back
            )?;
        }
        writeln!(
            f,
            "recovery     {} retransmits, {} reroutes",
            self.retransmits, self.reroutes
        )?;
        for (rank, link) in self.hottest_links.iter().enumerate() {
            let heading = if rank == 0 { "hottest" } else { "" };
            writeln!(f, "{heading:12} {:5.1}%  {link}", 100.0 * link.utilisation)?;
        }
        for fault in &self.faults_not_reached {
            writeln!(
                f,
                "warning      the traffic ended before {fault}: give an earlier time"
            )?;
        }
        if self.deadlocked {
            writeln!(
                f,
                "DEADLOCK     pioneer tokens wait for ever for lanes of these links:"
            )?;
            for link in self.blocked_links.iter().take(WAITING_LINKS_SHOWN) {
                writeln!(f, "             {link}")?;
            }
            if let more @ 1.. = self.blocked_links.len().saturating_sub(WAITING_LINKS_SHOWN) {
                writeln!(f, "             and {more} more")?;
            }
        } else if delivered + self.messages_unreachable < planned {
            writeln!(
                f,
                "STALLED      switches keep refusing the routes of the other messages"
            )?;
        }
        Ok(())
    }
}
