//! The NIC's engine: moves frames between the driver's queues and the wires.
//!
//! All its state lies in shared memory, so whichever of the rank and the fabric holds its lock can
//! run it.

mod channel;
mod direct;
mod pacing;
mod receive;
pub(crate) mod tcp;
mod transfer;
mod transmit;

use std::cell::OnceCell;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, EVENT_SLOTS, MAX_HOSTS, PeerRegisters, Slot, Transfer};

pub(crate) use self::direct::nanoseconds;
use crate::shared::crosspoints::Gates;
use crate::shared::layout::{NicMemory, Outgoing, PeerPath, PeerState, Row};
use crate::shared::mapping::Mapping;
use crate::shared::wire::Wire;
use crate::shared::{Shared, mapped};

/// Which memory a step can touch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Registered memory and the rank's own: the step runs in the rank's process.
    Process,
    /// Registered memory alone.
    Registered,
}

/// Where a rank has mapped the memory for one peer. This spares it a search for each frame.
#[derive(Default)]
pub(crate) struct MappedPeer {
    wire: OnceCell<&'static Wire>,
    outgoing: OnceCell<&'static Outgoing>,
    /// A pair uses one wide buffer, unless a crosspoint is set wrongly.
    wide_buffer: OnceCell<(HostId, usize, &'static [Slot])>,
    /// Only the rank reads a connection, so these receive buffers are its own.
    tcp_buffers: OnceCell<Mapping>,
}

/// One NIC's engine. Whoever calls its methods holds its lock.
#[derive(Clone, Copy)]
pub(crate) struct Engine<'a> {
    pub(crate) shared: &'a Shared<'a>,
    pub(crate) id: HostId,
    pub(crate) host: &'a NicMemory,
    states: &'a [PeerState; MAX_HOSTS],
    /// Empty if this engine only sends.
    pub(crate) row: Row<'a>,
    /// Empty unless the NIC is stepped by the fabric alone.
    pub(crate) registered: &'a [Slot],
    /// By peer. It is empty in the fabric, whose mappings come and go.
    mapped: &'a [MappedPeer],
    gates: Gates<'a>,
    reach: Reach,
}

impl<'a> Engine<'a> {
    /// The engine as the fabric runs it, to send.
    #[inline]
    pub(crate) fn in_fabric(shared: &'a Shared<'a>, id: HostId) -> Self {
        Self {
            shared,
            id,
            host: shared.host(id),
            states: shared.peer_states(id),
            row: Row::default(),
            registered: &[],
            mapped: &[],
            gates: shared.crosspoints.gates(id),
            reach: Reach::Registered,
        }
    }

    /// The engine as its rank runs it. `mapped` has an entry for each host.
    ///
    /// # Safety
    /// Whenever it runs, every transfer in the NIC's queues names memory of this process that the
    /// NIC may use. `mapped` is used with this engine alone, and `shared` is never trimmed.
    #[inline]
    pub(crate) unsafe fn in_rank(
        shared: &'a Shared<'a>,
        id: HostId,
        mapped: &'a [MappedPeer],
    ) -> Self {
        Self {
            mapped,
            reach: Reach::Process,
            ..Self::in_fabric(shared, id)
        }
    }

    /// The same engine, able to receive too.
    pub(crate) fn receiving(self, row: Row<'a>, registered: &'a [Slot]) -> Self {
        Self {
            row,
            registered,
            ..self
        }
    }

    /// What this NIC keeps for sending to `peer`.
    #[inline]
    pub(crate) fn outgoing(&self, peer: HostId) -> &'a Outgoing {
        let find = || self.shared.outgoing(self.id, peer);
        let kept = |it: &'a MappedPeer| *it.outgoing.get_or_init(|| self.keep(find()));
        self.mapped.get(peer.index()).map_or_else(find, kept)
    }

    /// The wire from this NIC to `host`'s.
    #[inline]
    fn wire_to(&self, host: HostId) -> &'a Wire {
        let find = || self.shared.wire(self.id, host);
        let kept = |it: &'a MappedPeer| *it.wire.get_or_init(|| self.keep(find()));
        self.mapped.get(host.index()).map_or_else(find, kept)
    }

    /// The same, if that takes no search.
    #[inline]
    pub(crate) fn mapped_wire_to(&self, host: HostId) -> Option<&'a Wire> {
        self.mapped.get(host.index())?.wire.get().copied()
    }

    /// A wide buffer of `owner`, into which this NIC writes for `peer`.
    #[inline(always)]
    fn wide_buffer(&self, peer: HostId, owner: HostId, number: usize) -> &'a [Slot] {
        match self
            .mapped
            .get(peer.index())
            .and_then(|it| it.wide_buffer.get())
        {
            Some(&(host, known, buffer)) if (host, known) == (owner, number) => buffer,
            _ => self.find_wide_buffer(peer, owner, number),
        }
    }

    #[cold]
    fn find_wide_buffer(&self, peer: HostId, owner: HostId, number: usize) -> &'a [Slot] {
        let buffer = self.shared.wide_buffer(owner, number);
        if let Some(mapped) = self.mapped.get(peer.index()) {
            (mapped.wide_buffer).get_or_init(|| (owner, number, self.keep(buffer)));
        }
        buffer
    }

    /// For `mapped` alone, from which it comes back with the engine's lifetime.
    fn keep<T: ?Sized>(&self, part: &'a T) -> &'static T {
        // SAFETY: by the promise of `in_rank`, the part stays mapped as long as the engine lives.
        unsafe { &*std::ptr::from_ref(part) }
    }

    /// The receive buffers for a peer on another machine. Panics in the fabric.
    pub(crate) fn tcp_buffers(&self, peer: HostId) -> &'a [Slot] {
        let buffers = &self.mapped[peer.index()].tcp_buffers;
        (buffers.get_or_init(|| mapped(Mapping::private(tcp::RECEIVE_BYTES)))).all()
    }

    /// Sends and receives a bounded amount. Says whether anything moved.
    #[inline(always)]
    pub(crate) fn step(&self) -> bool {
        self.transmit() | self.receive()
    }

    #[inline]
    pub(crate) fn peer(&self, peer: HostId) -> (&'a PeerRegisters, &'a PeerState) {
        let index = peer.index() % MAX_HOSTS;
        (&self.host.bar.peers[index], &self.states[index])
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
            return Some(Slot::bytes(self.registered, offset, length).cast());
        }
        (self.reach == Reach::Process)
            .then(|| std::ptr::with_exposed_provenance_mut(transfer.address as usize))
    }
}
