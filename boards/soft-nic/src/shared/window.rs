//! Which buffer a wire's payloads use. A wide one is faster, and takes memory and cache.
//!
//! Each NIC has a few wide buffers, and lends each for good to the first wire that earns one.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Header, Kind};

use super::Shared;
use super::wire::{WIDE, Wire};

/// Ranks that share a core share its cache, so their wires widen only this far.
const OVERSUBSCRIBED: usize = WIDE / 4;
const FOR_TRANSFERS: Range<u32> = 0..6;
/// Counted apart, so that small messages never cost a later transfer its wide buffer.
const FOR_MESSAGES: Range<u32> = 6..8;
/// How many a NIC has. This bounds the memory that all-to-all traffic touches.
pub(crate) const WIDE_BUFFERS: usize = FOR_MESSAGES.end as usize;

impl Shared<'_> {
    /// Takes one of `owner`'s wide buffers for frames of this kind, if one is left.
    pub(crate) fn claim_wide_buffer(&self, owner: HostId, kind: Kind) -> Option<usize> {
        let inbox = &self.host(owner).inbox.0;
        let (claimed, buffers) = match kind {
            Kind::Burst => (&inbox.wide_for_transfers, FOR_TRANSFERS),
            _ => (&inbox.wide_for_messages, FOR_MESSAGES),
        };
        let next = |count: u32| {
            buffers
                .contains(&(buffers.start + count))
                .then_some(count + 1)
        };
        let count = claimed.fetch_update(Relaxed, Relaxed, next).ok()?;
        Some((buffers.start + count) as usize)
    }

    /// Counts a frame with a payload. A wire widens once it has carried enough to be worth the page
    /// faults, into a buffer of `owner`.
    #[inline]
    pub(crate) fn widen_if_busy(&self, wire: &Wire, owner: HostId, header: Header) {
        let is_oversubscribed = self.is_oversubscribed();
        if wire.is_wide() || (is_oversubscribed && header.kind() != Kind::Burst) {
            return;
        }
        if wire.count_narrow_slots(header.payload_slots())
            && let Some(buffer) = self.claim_wide_buffer(owner, header.kind())
        {
            let slots = if is_oversubscribed {
                OVERSUBSCRIBED
            } else {
                WIDE
            };
            wire.widen(buffer, slots);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::Memory;
    use crate::shared::wire::NARROW;

    /// The window after `kib` KiB have come from `peer` in frames of this kind.
    fn after(memory: &Memory, peer: u32, kind: Kind, kib: usize) -> usize {
        let (shared, host) = (memory.shared(), HostId(0));
        let wire = shared.wire(HostId(peer), host);
        (0..kib).for_each(|_| shared.widen_if_busy(wire, host, Header::new(kind, host, 1024)));
        wire.window()
    }

    #[test]
    fn messages_widen_two_wires_and_leave_six_buffers_to_bursts() {
        let memory = Memory::create(10, 0).unwrap();
        assert_eq!(after(&memory, 3, Kind::Message, 2047), NARROW);
        let windows = [1, 2, 3].map(|peer| after(&memory, peer, Kind::Message, 4096));
        assert_eq!(windows, [WIDE, WIDE, NARROW]);
        let windows = [3, 4, 5, 6, 7, 8, 9].map(|peer| after(&memory, peer, Kind::Burst, 4096));
        assert_eq!(windows, [WIDE, WIDE, WIDE, WIDE, WIDE, WIDE, NARROW]);
    }

    #[test]
    fn with_more_ranks_than_cores_only_bursts_widen_a_wire_and_less() {
        let memory = Memory::create(2, 0).unwrap();
        memory.shared().common.ranks_per_core.0.write(2);
        assert_eq!(after(&memory, 1, Kind::Message, 4096), NARROW);
        assert_eq!(after(&memory, 1, Kind::Burst, 2048), OVERSUBSCRIBED);
    }
}
