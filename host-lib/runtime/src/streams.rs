//! Moves frames between the engines' rings and the ports' byte streams, for framed pairs.

use std::collections::HashMap;

use pioneer_fabric::managed::ManagedNetwork;
use pioneer_protocol::HostId;
use pioneer_soft_nic::{Bridge, BrokenRecord};

/// The parts of records that are between a ring and a stream, by sender and receiver.
#[derive(Default)]
pub(crate) struct Streams {
    leaving: HashMap<(HostId, HostId), Vec<u8>>,
    arriving: HashMap<(HostId, HostId), Vec<u8>>,
}

impl Streams {
    /// Gives the stream from `from` to `to` as much as it has room for.
    pub(crate) fn send(
        &mut self,
        network: &mut ManagedNetwork,
        bridge: Bridge<'_>,
        from: HostId,
        to: HostId,
    ) {
        let leaving = self.leaving.entry((from, to)).or_default();
        let room = network.stream_room(from, to);
        while leaving.len() < room && bridge.depart(from, to, leaving) {}
        let count = room.min(leaving.len());
        if count > 0 {
            network.stream_write(from, to, &leaving[..count]);
            leaving.drain(..count);
        }
    }

    /// Gives `to`'s engine the records that have come from `from`; with no bridge, drops them.
    pub(crate) fn receive(
        &mut self,
        network: &mut ManagedNetwork,
        bridge: Option<Bridge<'_>>,
        from: HostId,
        to: HostId,
    ) -> Result<(), BrokenRecord> {
        let record = self.arriving.entry((from, to)).or_default();
        loop {
            let missing = Bridge::record_length(record)? - record.len();
            if missing == 0 {
                if bridge.is_some_and(|bridge| !bridge.arrive(from, to, record)) {
                    return Ok(());
                }
                record.clear();
                continue;
            }
            let bytes = network.stream_peek(to, from);
            let count = missing.min(bytes.len());
            if count == 0 {
                return Ok(());
            }
            record.extend_from_slice(&bytes[..count]);
            network.stream_consume(to, from, count);
        }
    }

    /// Ends the stream to another machine with the news that `from` has exited.
    pub(crate) fn say_farewell(&mut self, from: HostId, to: HostId) {
        Bridge::append_farewell(to, self.leaving.entry((from, to)).or_default());
    }

    /// The pairs that have sent anything.
    pub(crate) fn pairs(&self) -> Vec<(HostId, HostId)> {
        self.leaving.keys().copied().collect()
    }

    /// The pairs with a record on its way into a ring.
    pub(crate) fn stalled(&self) -> Vec<(HostId, HostId)> {
        let stalled = self
            .arriving
            .iter()
            .filter(|(_, record)| !record.is_empty());
        stalled.map(|(&pair, _)| pair).collect()
    }

    /// Whether all that `from`'s engine has sent to `to` has left the port and, if `to` is on this
    /// machine, reached its engine.
    pub(crate) fn is_drained(
        &self,
        network: &ManagedNetwork,
        bridge: Bridge<'_>,
        from: HostId,
        to: HostId,
    ) -> bool {
        self.leaving.get(&(from, to)).is_none_or(Vec::is_empty)
            && !bridge.has_departures(from, to)
            && network.stream_is_idle(from, to)
            && self.arriving.get(&(from, to)).is_none_or(Vec::is_empty)
    }
}
