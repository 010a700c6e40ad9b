//! How much of a payload ring a sender uses. A wide one is faster, and takes memory and cache.

use pioneer_protocol::nic::{Header, Kind};

use super::Engine;
use crate::shared::layout::PeerState;
use crate::shared::wire::{NARROW, WIDE};

/// Ranks that share a core share its cache, so their rings widen only this far.
const OVERSUBSCRIBED: usize = WIDE / 4;
/// How many of a NIC's rings may widen. This bounds the memory that all-to-all traffic touches.
const WIDENED_BY_BURSTS: u64 = 4;
/// Counted apart, so that small messages never cost a later transfer its wide ring.
const WIDENED_BY_MESSAGES: u64 = 2;

#[inline]
pub(super) fn window(state: &PeerState) -> usize {
    NARROW + state.extra_slots.get() as usize
}

impl Engine<'_> {
    /// Counts a frame. A ring widens once it has carried enough to be worth the page faults.
    #[inline]
    pub(super) fn widen_if_busy(&self, state: &PeerState, header: Header) {
        let (engine, oversubscribed) = (&self.host.engine, self.shared.is_oversubscribed());
        let (widened, most) = match header.kind() {
            Kind::Burst => (&engine.widened_by_bursts, WIDENED_BY_BURSTS),
            _ if oversubscribed => return,
            _ => (&engine.widened_by_messages, WIDENED_BY_MESSAGES),
        };
        if state.extra_slots.is_set() || widened.get() == most {
            return;
        }
        state.narrow_slots_sent.add(header.payload_slots() as u64);
        if state.narrow_slots_sent.get() >= WIDE as u64 {
            let wider = if oversubscribed { OVERSUBSCRIBED } else { WIDE };
            state.extra_slots.set((wider - NARROW) as u64);
            widened.add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use pioneer_protocol::HostId;

    use super::*;
    use crate::shared::Memory;

    /// The window after `kib` KiB have gone to `peer` in frames of this kind.
    fn after(memory: &Memory, peer: u32, kind: Kind, kib: usize) -> usize {
        let engine = Engine::in_fabric(memory.shared(), HostId(0));
        let (_, state) = engine.peer(HostId(peer));
        (0..kib).for_each(|_| engine.widen_if_busy(state, Header::new(kind, HostId(peer), 1024)));
        window(state)
    }

    #[test]
    fn messages_widen_two_rings_and_leave_four_to_bursts() {
        let memory = Memory::create(8, 0).unwrap();
        assert_eq!(after(&memory, 3, Kind::Message, 2047), NARROW);
        let windows = [1, 2, 3].map(|peer| after(&memory, peer, Kind::Message, 4096));
        assert_eq!(windows, [WIDE, WIDE, NARROW]);
        let windows = [3, 4, 5, 6, 7].map(|peer| after(&memory, peer, Kind::Burst, 4096));
        assert_eq!(windows, [WIDE, WIDE, WIDE, WIDE, NARROW]);
    }

    #[test]
    fn with_more_ranks_than_cores_only_bursts_widen_a_ring_and_less() {
        let memory = Memory::create(2, 0).unwrap();
        memory.shared().common.oversubscribed.0.write(1);
        assert_eq!(after(&memory, 1, Kind::Message, 4096), NARROW);
        assert_eq!(after(&memory, 1, Kind::Burst, 2048), OVERSUBSCRIBED);
    }
}
