//! What lies where in the memory that a machine's NICs share.
//!
//! Zeros are the reset state of everything, and only touched pages exist, so a pair's queues and
//! rings are allocated as it talks.
//!
//! | Part | One for each | Who maps it, besides the fabric |
//! |---|---|---|
//! | [`NicMemory`] | Host | Every rank |
//! | [`Row`] | Host | Its rank, and a sender its own wire there |
//! | [`Outgoing`] | Pair | The sender, when it first needs it |

use std::mem::offset_of;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, MAX_HOSTS, PeerQueues, Register, SLOT_BYTES, Slot};

use super::direct::DirectWriter;
use super::lock::EngineLock;
use super::mapping::{Atomics, prefault};
use super::pacing::{Flow, Links, NicPacing};
use super::process::Process;
use super::ring::CachePadded;
use super::signal::{Flags, Interrupt};
use super::sync::{AtomicU32, AtomicU64};
use super::tcp::TcpState;
use super::window::WIDE_BUFFERS;
use super::wire::{WIDE, Wire};

/// A flag for each host.
pub(crate) type HostFlags = Flags<{ MAX_HOSTS / 64 }>;

/// A number that has one writer at a time, and orders nothing.
#[repr(transparent)]
pub(crate) struct RelaxedU64(AtomicU64);

impl RelaxedU64 {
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
    length: RelaxedU64,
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

/// The first pages, which are the fabric's.
#[repr(C, align(4096))]
pub(crate) struct Common {
    /// The machine's ranks for each of its cores, rounded up.
    pub(crate) ranks_per_core: CachePadded<Register>,
    /// The hosts whose mailbox has something for the fabric.
    pub(crate) attention: HostFlags,
    /// Armed while the fabric waits on its event descriptor.
    pub(crate) fabric_asleep: Interrupt,
    pub(crate) links: Links,
}

/// The registers and state of one NIC.
#[repr(C, align(4096))]
pub(crate) struct NicMemory {
    pub(crate) inbox: CachePadded<Inbox>,
    pub(crate) mailbox: CachePadded<Mailbox>,
    pub(crate) engine: EngineState,
    pub(crate) bar: Bar,
    pub(crate) process: CachePadded<Process>,
}

impl NicMemory {
    /// Faults in the pages that its first message needs, on a fabric of `hosts`.
    pub(crate) fn prefault(&self, hosts: usize) {
        let (inbox, engine) = (&self.inbox.0, &self.engine);
        for registers in [
            &inbox.grants,
            &inbox.paths,
            &engine.backlog.peers,
            &engine.watched.peers,
        ] {
            prefault(&registers[..hosts]);
        }
        prefault(slice::from_ref(&inbox.interrupt));
        prefault(slice::from_ref(&self.mailbox));
        prefault(&self.bar.event_slots);
        prefault(&self.bar.peers[..hosts]);
    }
}

/// What peers and the fabric write for an engine to read.
#[repr(C)]
pub(crate) struct Inbox {
    pub(crate) interrupt: Interrupt,
    /// Set if the rank never steps this NIC, so that a frame for it must wake the fabric.
    pub(crate) stepped_by_fabric: Register,
    /// The core of whoever last fired the interrupt.
    pub(crate) woken_from: Register,
    /// Peers that have written to a ring that the engine does not watch.
    pub(crate) arrivals: HostFlags,
    /// Peers that have a new entry in `grants`.
    pub(crate) granted: HostFlags,
    /// Peers that have an entry in `losses`.
    pub(crate) lost: HostFlags,
    pub(crate) losses: [Register; MAX_HOSTS],
    /// The newest channel to each peer.
    pub(crate) grants: [Register; MAX_HOSTS],
    /// The [`PeerPath`] of each peer.
    pub(crate) paths: [Register; MAX_HOSTS],
    /// Peers on other machines whose sending half needs a look, as for a new connection.
    pub(crate) tcp_changed: HostFlags,
    /// How many connections the fabric has sent the rank.
    pub(crate) handed_over: Register,
    /// Set while the fabric looks for held messages at short intervals.
    pub(crate) fabric_watches: Register,
    /// How often it has found some.
    pub(crate) left_behind: Register,
    /// Set once the rank has ended.
    pub(crate) has_exited: Register,
    /// The name of the rank's [`WakeSocket`](super::wake_socket::WakeSocket), if it has one. The rank writes this.
    pub(crate) wake_socket: RelaxedU64,
    /// How many of its wide buffers have been claimed, of each kind.
    pub(crate) wide_for_transfers: AtomicU32,
    pub(crate) wide_for_messages: AtomicU32,
}

impl Inbox {
    #[inline]
    pub(crate) fn reaches(&self, peer: HostId, path: PeerPath) -> bool {
        self.paths[peer.index() % MAX_HOSTS].read() == path as u32
    }
}

/// How the data of two hosts travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerPath {
    /// Through a ring in shared memory, from engine to engine.
    Shared = 0,
    /// Through the NICs' ports and the firmware, as frames.
    Framed = 1,
    /// Over a TCP connection of their own, from engine to engine.
    Tcp = 2,
}

/// What an engine writes for the fabric to read.
#[repr(C)]
pub(crate) struct Mailbox {
    /// The token doorbell: peers that need a channel, or whose framed rings have moved.
    pub(crate) calls: HostFlags,
    /// Peers whose new channel has carried a frame.
    pub(crate) used: HostFlags,
    /// Peers that sent a frame which the engine rejected.
    pub(crate) rejected: HostFlags,
    pub(crate) rejected_frames: AtomicU64,
    /// Armed when the fabric should step the NIC, since the rank may make no call for long.
    pub(crate) wants_step: Interrupt,
    /// Armed when the rank would like to hold messages back.
    pub(crate) wants_watch: Interrupt,
    /// Armed when the rank had no descriptor left for a connection.
    pub(crate) out_of_descriptors: Interrupt,
    /// Armed when the kernel could not reach a transfer's memory.
    pub(crate) bad_buffer: Interrupt,
}

/// The engine's own state. Only whoever holds `lock` changes the rest.
#[repr(C)]
pub(crate) struct EngineState {
    pub(crate) lock: EngineLock,
    /// The value of the doorbell when it was last answered.
    pub(crate) doorbell_seen: RelaxedU64,
    /// How many peers have `token_pending` set.
    pub(crate) tokens_pending: RelaxedU64,
    pub(crate) polls_since_sweep: RelaxedU64,
    /// The peer whose flag is answered first.
    pub(crate) first_flag: RelaxedU64,
    /// Peers with something that could not be sent yet, but for those that only await a grant.
    pub(crate) backlog: PeerList,
    /// Peers whose rings each step polls.
    pub(crate) watched: PeerList,
    /// As `backlog`, for peers on other machines.
    pub(crate) tcp_backlog: PeerList,
    /// How many messages the rank has held back to share a write, and whether any still is.
    pub(crate) messages_held: RelaxedU64,
    pub(crate) holds_messages: RelaxedU64,
    pub(crate) pacing: NicPacing,
}

/// What an engine knows of one peer.
#[repr(C, align(128))]
pub(crate) struct PeerState {
    /// The last channel that was granted to this peer; it is open while its gate holds this value.
    pub(crate) channel: RelaxedU64,
    /// The host that the crosspoints of `channel` lead to: the peer, unless one is set wrongly.
    pub(crate) exit_host: RelaxedU64,
    /// The last channel that has carried a frame.
    pub(crate) used_channel: RelaxedU64,
    /// Equals `used_channel` if that leads to the peer and the peer is not lost. A short message
    /// then needs no check but this channel's gate and the ring's credit.
    pub(crate) warm_channel: RelaxedU64,
    /// Set from the request for a channel until its grant is seen.
    pub(crate) token_pending: RelaxedU64,
    pub(crate) in_backlog: RelaxedU64,
    pub(crate) lost: RelaxedU64,
    pub(crate) frames_sent: RelaxedU64,
    /// How many send transfers have gone whole and are still queued, and how much of the next has.
    pub(crate) transfers_gone: RelaxedU64,
    pub(crate) send_offset: RelaxedU64,

    /// Set once its ring has had a frame. Until then that ring's page need not exist.
    pub(crate) has_sent: RelaxedU64,
    pub(crate) watched: RelaxedU64,
    /// How many more steps take only one frame from it.
    pub(crate) single_takes: RelaxedU64,
    pub(crate) frames_received: RelaxedU64,
    pub(crate) bytes_received: RelaxedU64,
    pub(crate) frames_at_sweep: RelaxedU64,
    /// How much of the oldest receive transfer has come.
    pub(crate) receive_offset: RelaxedU64,
    /// The position in the payload ring up to which frames have been taken.
    pub(crate) payload_end: RelaxedU64,
    /// One more than the head that the event queue must reach before the driver has read all of
    /// that payload, or zero if it has.
    pub(crate) payload_held_until: RelaxedU64,
    /// Set while the payload up to `payload_end` has not been given back to the sender.
    pub(crate) payload_owed: RelaxedU64,
    /// The destination in the last frame that was rejected.
    pub(crate) rejected_destination: RelaxedU64,
}

/// What arrives at one host. In its record the states of the host's peers come first, then its wide
/// buffers, then a wire from each host.
#[derive(Clone, Copy, Default)]
pub(crate) struct Row<'a> {
    /// The wide buffers and the wires, as one array. An event gives its payload's place in this.
    pub(crate) buffers: &'a [Slot],
    /// By sender.
    pub(crate) wires: &'a [Wire],
}

impl<'a> Row<'a> {
    const WIRE_SLOTS: usize = size_of::<Wire>() / SLOT_BYTES;

    /// `buffers` has [`Row::buffer_slots`] slots, and starts a page.
    pub(super) fn over(buffers: &'a [Slot]) -> Self {
        // SAFETY: a wire is made of atomics, and nothing reaches it as slots but for its payloads.
        let (_, wires, _) = unsafe { buffers[WIDE_BUFFERS * WIDE..].align_to() };
        Self { buffers, wires }
    }

    pub(super) const fn buffer_slots(hosts: usize) -> usize {
        WIDE_BUFFERS * WIDE + hosts * Self::WIRE_SLOTS
    }

    /// The length of a record.
    pub(crate) const fn bytes(hosts: usize) -> usize {
        Self::wide_buffer(0) + Self::buffer_slots(hosts) * SLOT_BYTES
    }

    /// Where in a record a wide buffer starts.
    pub(super) const fn wide_buffer(number: usize) -> usize {
        size_of::<[PeerState; MAX_HOSTS]>() + number * WIDE * SLOT_BYTES
    }

    /// Where in a record the wire from a host starts.
    pub(super) fn wire(from: HostId) -> usize {
        Self::bytes(from.index())
    }

    /// Panics if a NIC has no such buffer.
    #[inline]
    pub(crate) fn wide(self, number: usize) -> &'a [Slot] {
        &self.buffers[..WIDE_BUFFERS * WIDE][number * WIDE..][..WIDE]
    }

    /// Where in `buffers` the first of `slots` lies.
    #[inline]
    pub(crate) fn index_of(self, slots: &[Slot]) -> usize {
        (slots.as_ptr().addr() - self.buffers.as_ptr().addr()) / SLOT_BYTES
    }
}

/// What one host keeps for sending to another.
#[repr(C, align(4096))]
pub(crate) struct Outgoing {
    /// From the sender's engine to its port, for a peer behind a byte link.
    pub(crate) departures: Wire,
    /// Shares a page with the transfers and the first messages: a page fault costs as much as
    /// opening the channel.
    pub(crate) direct: DirectWriter,
    pub(crate) queues: PeerQueues,
    pub(crate) tcp: TcpState,
    /// On slowed links: its flow to the peer, and that from a peer on another machine.
    pub(crate) sending: Flow,
    pub(crate) receiving: Flow,
}

const _: () =
    assert!(offset_of!(Outgoing, queues) % 4096 + offset_of!(PeerQueues, messages) < 3072);

// SAFETY: each is made of atomics and padding, as its definition shows.
unsafe impl Atomics for Common {}
// SAFETY: as above.
unsafe impl Atomics for NicMemory {}
// SAFETY: as above.
unsafe impl Atomics for PeerState {}
// SAFETY: as above.
unsafe impl Atomics for Wire {}
// SAFETY: as above.
unsafe impl Atomics for Outgoing {}
