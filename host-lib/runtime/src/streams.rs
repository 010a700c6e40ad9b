//! Moves frames between the engines' rings and the ports' byte streams, for framed pairs.

use std::collections::{BTreeMap, BTreeSet};

use pioneer_fabric::managed::ManagedNetwork;
use pioneer_protocol::HostId;
use pioneer_soft_nic::{Bridge, BrokenRecord};

/// Shorter pieces of records are gathered, and written to a stream together.
const LONG_PIECE: usize = 1024;

/// What is between the rings and the streams, by sender and receiver.
#[derive(Default)]
pub(crate) struct Streams {
    /// The bytes that have left a ring, and for which the stream had no room.
    leaving: BTreeMap<(HostId, HostId), Vec<u8>>,
    /// The streams that start with a record which is not whole yet, or whose ring is full.
    stalled: BTreeSet<(HostId, HostId)>,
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
        let flush = |network: &mut ManagedNetwork, leaving: &mut Vec<u8>| {
            leaving.drain(..network.stream_write(from, to, leaving));
            leaving.is_empty()
        };
        while leaving.len() < network.stream_room(from, to)
            && bridge.depart(from, to, |mut piece| {
                if piece.len() >= LONG_PIECE && flush(network, leaving) {
                    piece = &piece[network.stream_write(from, to, piece)..];
                }
                leaving.extend_from_slice(piece);
            })
        {}
        flush(network, leaving);
    }

    /// Gives `to`'s engine the records that have come from `from`; with no bridge, drops them.
    pub(crate) fn receive(
        &mut self,
        network: &mut ManagedNetwork,
        bridge: Option<Bridge<'_>>,
        from: HostId,
        to: HostId,
    ) -> Result<(), BrokenRecord> {
        // A stream's window holds the longest record, so each is read where it lies.
        let arrived = network.stream_peek(to, from);
        let mut rest = arrived;
        let outcome = loop {
            match Bridge::record_length(rest).map(|length| rest.split_at_checked(length)) {
                Ok(Some((record, after)))
                    if bridge.is_none_or(|bridge| bridge.arrive(from, to, record)) =>
                {
                    rest = after;
                }
                outcome => break outcome.map(drop),
            }
        };
        match rest.is_empty() {
            true => self.stalled.remove(&(from, to)),
            false => self.stalled.insert((from, to)),
        };
        if let count @ 1.. = arrived.len() - rest.len() {
            network.stream_consume(to, from, count);
            // Once for all of them, since waking a rank costs as much as several frames.
            bridge.inspect(|bridge| bridge.announce_arrivals(from, to));
        }
        outcome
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
        self.stalled.iter().copied().collect()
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
            && !self.stalled.contains(&(from, to))
    }
}
