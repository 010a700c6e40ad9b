//! The NIC's engine: moves frames between the driver's queues and the wires.
//!
//! All its state lies in shared memory, so whichever of the rank and the fabric holds its lock can
//! run it.

mod channel;
mod receive;
pub(crate) mod tcp;
mod transmit;
mod window;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, EVENT_SLOTS, MAX_HOSTS, PeerRegisters, Slot, Transfer};

use crate::shared::Shared;
use crate::shared::crosspoints::Gates;
use crate::shared::layout::{NicMemory, Pair, PeerPath, PeerState};

/// Which memory a step can touch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Registered memory and the rank's own: the step runs in the rank's process.
    Process,
    /// Registered memory alone.
    Registered,
}

/// One NIC's engine. Whoever calls its methods holds its lock.
#[derive(Clone, Copy)]
pub(crate) struct Engine<'a> {
    pub(crate) shared: &'a Shared<'a>,
    pub(crate) id: HostId,
    pub(crate) host: &'a NicMemory,
    /// What leaves this NIC, by destination.
    pub(crate) outgoing: &'a [Pair],
    gates: Gates<'a>,
    reach: Reach,
}

impl<'a> Engine<'a> {
    /// The engine as the fabric runs it.
    #[inline]
    pub(crate) fn in_fabric(shared: &'a Shared<'a>, id: HostId) -> Self {
        Self {
            shared,
            id,
            host: shared.host(id),
            outgoing: shared.pairs_from(id),
            gates: shared.crosspoints.gates(id),
            reach: Reach::Registered,
        }
    }

    /// The engine as its rank runs it.
    ///
    /// # Safety
    /// Whenever it runs, every transfer in the NIC's queues names memory of this process that the
    /// NIC may use.
    #[inline]
    pub(crate) unsafe fn in_rank(shared: &'a Shared<'a>, id: HostId) -> Self {
        Self {
            reach: Reach::Process,
            ..Self::in_fabric(shared, id)
        }
    }

    /// Sends and receives a bounded amount. Says whether anything moved.
    #[inline(always)]
    pub(crate) fn step(&self) -> bool {
        self.transmit() | self.receive()
    }

    #[inline]
    fn peer(&self, peer: HostId) -> (&'a PeerRegisters, &'a PeerState) {
        let index = peer.index() % MAX_HOSTS;
        (&self.host.bar.peers[index], &self.host.engine.peers[index])
    }

    /// Whether `peer` is reached over TCP, and so is left to [`tcp`].
    #[inline]
    pub(crate) fn is_remote(&self, peer: HostId) -> bool {
        self.host.inbox.0.reaches(peer, PeerPath::Tcp)
    }

    #[cold]
    fn report_bad_buffer(&self) {
        self.host.mailbox.0.bad_buffer.arm();
        self.shared.call_fabric(self.id);
    }

    #[inline]
    fn can_post(&self) -> bool {
        self.host.bar.events.waiting() < EVENT_SLOTS
    }

    /// Hands the driver an event, for which there is room. Gives the queue's new tail.
    fn post(&self, event: &Descriptor) -> u32 {
        let bar = &self.host.bar;
        let tail = bar.events.tail.read();
        bar.event_slots[tail as usize % EVENT_SLOTS].write(event);
        bar.events.tail.write(tail.wrapping_add(1));
        tail.wrapping_add(1)
    }

    /// Where a transfer's memory starts, if this step can touch it.
    #[inline]
    fn locate(&self, transfer: Transfer) -> Option<*mut u8> {
        if transfer.address & Transfer::REGISTERED != 0 {
            let offset = (transfer.address - Transfer::REGISTERED) as usize;
            let length = transfer.length as usize;
            return Some(Slot::bytes(&self.host.registered, offset, length).cast());
        }
        (self.reach == Reach::Process)
            .then(|| std::ptr::with_exposed_provenance_mut(transfer.address as usize))
    }
}
