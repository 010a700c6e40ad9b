//! What lies where in the memory that a machine's NICs share.
//!
//! Zeros are the reset state of everything, and only touched pages exist, so a pair's queues and
//! rings are allocated as it talks.

use std::mem::offset_of;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, MAX_HOSTS, PeerQueues, Register, SLOT_BYTES, Slot};

use super::mapping::{Atomics, populate};
use super::ring::Apart;
use super::signal::{Flags, Interrupt, Turn};
use super::sync::AtomicU64;
use super::wire::Wire;

const REGISTERED_BYTES: usize = 64 << 20;

/// A flag for each host.
pub(crate) type HostFlags = Flags<{ MAX_HOSTS / 64 }>;

/// A number that has one writer at a time, and orders nothing.
#[repr(transparent)]
pub(crate) struct Word(AtomicU64);

impl Word {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.get() != 0
    }
}

/// A short list of peers, so that a step costs nothing for the others.
#[repr(C)]
pub(crate) struct PeerList {
    length: Word,
    peers: [Register; MAX_HOSTS],
}

impl PeerList {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.length.is_set()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.length.get() as usize
    }

    pub(crate) fn push(&self, peer: HostId) {
        self.peers[self.length.get() as usize].write(peer.0);
        self.length.add(1);
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = HostId> {
        self.peers[..self.len()]
            .iter()
            .map(|peer| HostId(peer.read()))
    }

    /// Moves the first peer to the end.
    pub(crate) fn rotate(&self) {
        for pair in self.peers[..self.len()].windows(2) {
            let first = pair[0].read();
            pair[0].write(pair[1].read());
            pair[1].write(first);
        }
    }

    pub(crate) fn retain(&self, mut keep: impl FnMut(HostId) -> bool) {
        let mut kept = 0;
        for peer in self.iter().filter(|&peer| keep(peer)) {
            self.peers[kept].write(peer.0);
            kept += 1;
        }
        self.length.set(kept as u64);
    }
}

/// The first page, which is the fabric's.
#[repr(C, align(4096))]
pub(crate) struct Common {
    /// Set while the machine has more ranks than cores.
    pub(crate) crowded: Apart<Register>,
    /// The hosts whose mailbox has something for the fabric.
    pub(crate) attention: HostFlags,
    /// Armed while the fabric waits on its event descriptor.
    pub(crate) fabric_asleep: Interrupt,
}

/// One NIC.
#[repr(C, align(4096))]
pub(crate) struct Host {
    pub(crate) inbox: Apart<Inbox>,
    pub(crate) mailbox: Apart<Mailbox>,
    pub(crate) engine: EngineState,
    pub(crate) bar: Bar,
    pub(crate) registered: [Slot; REGISTERED_BYTES / SLOT_BYTES],
}

impl Host {
    /// Maps the pages that its first message would otherwise wait for, on a fabric of `hosts`.
    pub(crate) fn touch(&self, hosts: usize) {
        let (inbox, engine) = (&self.inbox.0, &self.engine);
        for registers in [
            &inbox.grants,
            &inbox.framed,
            &engine.backlog.peers,
            &engine.watched.peers,
        ] {
            populate(&registers[..hosts]);
        }
        populate(slice::from_ref(&inbox.interrupt));
        populate(slice::from_ref(&self.mailbox));
        populate(&engine.peers[..hosts]);
        populate(&self.bar.event_slots);
        populate(&self.bar.peers[..hosts]);
    }
}

/// What others tell an engine.
#[repr(C)]
pub(crate) struct Inbox {
    pub(crate) interrupt: Interrupt,
    /// Set if the rank never steps this NIC, so that arrivals are the fabric's business.
    pub(crate) stepped_by_fabric: Register,
    /// The core of whoever last fired the interrupt.
    pub(crate) woken_from: Register,
    /// Peers that have written to a ring that the engine does not watch.
    pub(crate) arrivals: HostFlags,
    /// Peers that have an entry in `losses`.
    pub(crate) lost: HostFlags,
    pub(crate) losses: [Register; MAX_HOSTS],
    /// The newest channel to each peer.
    pub(crate) grants: [Register; MAX_HOSTS],
    /// Set for peers that are reached by a byte link.
    pub(crate) framed: [Register; MAX_HOSTS],
}

/// What an engine tells its port.
#[repr(C)]
pub(crate) struct Mailbox {
    /// The token doorbell: peers that need a channel, or whose framed rings have moved.
    pub(crate) calls: HostFlags,
    /// Peers whose new channel has carried a frame.
    pub(crate) used: HostFlags,
    /// Peers that sent a frame which the engine rejected.
    pub(crate) rejected: HostFlags,
    pub(crate) rejected_frames: AtomicU64,
    /// Set when the NIC needs a step that its rank may not give it.
    pub(crate) wants_step: Interrupt,
}

/// The engine's own state. Whoever has the turn may change it.
#[repr(C)]
pub(crate) struct EngineState {
    pub(crate) turn: Turn,
    pub(crate) doorbell_seen: Word,
    pub(crate) tokens_out: Word,
    pub(crate) widened_by_bursts: Word,
    pub(crate) widened_by_messages: Word,
    pub(crate) polls_since_sweep: Word,
    /// Peers with something that could not be sent yet.
    pub(crate) backlog: PeerList,
    /// Peers whose rings each step polls.
    pub(crate) watched: PeerList,
    pub(crate) peers: [PeerState; MAX_HOSTS],
}

/// What an engine knows of one peer.
#[repr(C, align(128))]
pub(crate) struct PeerState {
    /// The last channel that was granted to this peer; it is open while its gate holds this value.
    pub(crate) channel: Word,
    /// Where the crosspoints of that channel lead.
    pub(crate) landing: Word,
    /// The last channel that has carried a frame.
    pub(crate) used_channel: Word,
    /// That channel too, if it lands at the peer and the peer is not lost.
    pub(crate) warm_channel: Word,
    pub(crate) token_out: Word,
    pub(crate) in_backlog: Word,
    pub(crate) lost: Word,
    pub(crate) frames_sent: Word,
    pub(crate) narrow_slots_sent: Word,
    /// The payload slots that it has beyond a narrow ring's.
    pub(crate) extra_slots: Word,
    /// How much of the oldest send transfer has gone.
    pub(crate) send_offset: Word,

    pub(crate) watched: Word,
    /// Set if the last step took a frame.
    pub(crate) streaming: Word,
    pub(crate) frames_received: Word,
    pub(crate) bytes_received: Word,
    pub(crate) frames_at_sweep: Word,
    /// How much of the oldest receive transfer has come.
    pub(crate) receive_offset: Word,
    /// Payload up to this position goes back to the sender...
    pub(crate) payload_end: Word,
    /// ...once the event queue's head has reached this.
    pub(crate) payload_held_until: Word,
    pub(crate) payload_owed: Word,
    /// The destination in the last frame that was rejected.
    pub(crate) rejected_destination: Word,
}

/// Everything that goes from one host to another.
///
/// Its first short messages touch one page, where the ring ends and the queues begin: a page fault
/// costs as much as opening the channel.
#[repr(C, align(4096))]
pub(crate) struct Pair {
    /// Ends at the receiver's engine. The sender's engine writes it, or the receiver's port.
    pub(crate) arrivals: Wire,
    pub(crate) queues: PeerQueues,
    /// From the sender's engine to its port, for a peer behind a byte link.
    pub(crate) departures: Wire,
}

impl Pair {
    /// Maps that page.
    pub(crate) fn touch(&self) {
        populate(&self.queues.messages[..1]);
    }
}

const _: () = assert!(offset_of!(Pair, queues) % 4096 + offset_of!(PeerQueues, messages) < 3072);

// SAFETY: each of the three is made of atomics, as their definitions above show.
unsafe impl Atomics for Common {}
// SAFETY: as above.
unsafe impl Atomics for Host {}
// SAFETY: as above.
unsafe impl Atomics for Pair {}
