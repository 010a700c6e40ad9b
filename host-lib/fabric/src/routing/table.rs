//! Forwarding tables: one entry for each switch and destination host.

use pioneer_net::cache;
use pioneer_protocol::HostId;

use super::graph::Graph;
use crate::Topology;

/// What a switch does for one destination: the rank of a link among its own, or a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry(u16);

impl Entry {
    /// The switch has no route.
    pub(crate) const NONE: Self = Self(u16::MAX);
    /// The destination is on this switch.
    pub(crate) const DELIVER: Self = Self(u16::MAX - 1);

    #[inline]
    pub(crate) fn forward(graph: &Graph, switch: usize, link: usize) -> Self {
        Self::of_rank(link - graph.links_from(switch).start)
    }

    #[inline]
    pub(crate) fn of_rank(rank: usize) -> Self {
        Self(rank as u16)
    }

    /// The link that `switch` forwards on, if it does.
    #[inline]
    pub(crate) fn link(self, graph: &Graph, switch: usize) -> Option<usize> {
        (self.0 < Self::DELIVER.0).then(|| graph.links_from(switch).start + usize::from(self.0))
    }
}

/// Every switch's table, stored by destination, since all work goes one destination at a time.
#[derive(Clone, Debug)]
pub(crate) struct Table {
    switches: usize,
    entries: cache::Table<Entry>,
}

impl Table {
    /// The most entries that are computed or read: 1 GiB of them.
    const MAX_ENTRIES: usize = 1 << 29;
    /// Each of the check's two threads keeps four bytes for each way through a switch.
    const MAX_TURNS: usize = 1 << 28;

    /// Refuses a fabric whose tables would be over the limit.
    pub(crate) fn check_size(topology: &Topology) -> Result<(), String> {
        Self::check_entries(topology, topology.hosts().len(), "hosts")?;
        let turns = topology
            .switches()
            .iter()
            .map(|switch| switch.ports().len().pow(2));
        if turns.sum::<usize>() > Self::MAX_TURNS {
            return Err(format!(
                "the switches' pairs of ports are over the limit of {}",
                Self::MAX_TURNS
            ));
        }
        Ok(())
    }

    /// The same for tables with this many destinations, which are `what`.
    pub(crate) fn check_entries(
        topology: &Topology,
        destinations: usize,
        what: &str,
    ) -> Result<(), String> {
        let switches = topology.switches().len();
        if switches * destinations > Self::MAX_ENTRIES {
            return Err(format!(
                "{switches} switches times {destinations} {what} is over the limit of {} table entries",
                Self::MAX_ENTRIES
            ));
        }
        Ok(())
    }

    pub(crate) fn new(graph: &Graph) -> Self {
        let switches = graph.switches();
        Self {
            switches,
            entries: cache::table(switches * graph.attachments.len(), || Entry::NONE),
        }
    }

    /// Each switch's entry for `destination`.
    pub(crate) fn toward(&self, destination: HostId) -> &[Entry] {
        &self.entries[destination.index() * self.switches..][..self.switches]
    }

    #[inline]
    pub(crate) fn set(&mut self, switch: usize, destination: HostId, entry: Entry) {
        self.entries[destination.index() * self.switches + switch] = entry;
    }

    pub(crate) fn toward_mut(&mut self, destination: HostId) -> &mut [Entry] {
        &mut self.entries[destination.index() * self.switches..][..self.switches]
    }
}
