//! The memory that the NICs of one machine share with each other and with the fabric.

pub(crate) mod cache;
mod copier;
pub(crate) mod crosspoints;
pub(crate) mod layout;
pub(crate) mod lock;
mod mapping;
pub(crate) mod ring;
pub(crate) mod signal;
pub(crate) mod sleep;
pub(crate) mod sync;
pub(crate) mod tcp;
pub(crate) mod wake_socket;
pub(crate) mod wire;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::Loss;
use rustix::event::{EventfdFlags, eventfd};

use crate::attach::AttachRequest;
use crosspoints::Crosspoints;
use layout::{Common, NicMemory, Pair, PeerPath};
use mapping::Mapping;
use sleep::{flag_if_unwatched, is_polled};
use sync::Fences;
use wire::{Wire, waiter};

const HOSTS_OFFSET: usize = size_of::<Common>();
/// In a job with no more ranks than this on the machine, every pair has its first page from the
/// start. That is up to 16 MiB, and thrice that in page tables, and it grows with the square.
const MOST_PREFAULTED_RANKS: usize = 64;

/// Owns the mappings, and so keeps a [`Shared`] valid.
pub(crate) struct Memory {
    /// Borrows the fields below. Only [`Memory::shared`] hands it out, with their lifetime.
    shared: Shared<'static>,
    nics: Mapping,
    crosspoints: Mapping,
    bell: OwnedFd,
}

impl Memory {
    /// The fabric's side: new memory for `hosts` NICs and switches with `ports` ports in all.
    pub(crate) fn create(hosts: usize, ports: usize) -> io::Result<Self> {
        let nics = pairs_offset(hosts) + hosts * hosts * size_of::<Pair>();
        let nics = Mapping::create("pioneer-nics", nics)?;
        let tables = Crosspoints::words_for(hosts, ports) * size_of::<u64>();
        let crosspoints = Mapping::create("pioneer-crosspoints", tables)?;
        crosspoints.seal()?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Self::over(nics, crosspoints, bell, hosts, Fences::cheapest())
    }

    /// A rank's side: maps what [`Memory::files`] gave.
    pub(crate) fn open(files: [OwnedFd; 3], hosts: usize, fences: Fences) -> io::Result<Self> {
        let [nics, crosspoints, bell] = files;
        let nics = Mapping::open(nics, true)?;
        Self::over(
            nics,
            Mapping::open(crosspoints, false)?,
            bell,
            hosts,
            fences,
        )
    }

    fn over(
        nics: Mapping,
        crosspoints: Mapping,
        bell: OwnedFd,
        hosts: usize,
        fences: Fences,
    ) -> io::Result<Self> {
        let shared = || {
            Some(Shared {
                common: nics.slice(0, 1)?.first()?,
                hosts: nics.slice(HOSTS_OFFSET, hosts)?,
                pairs: nics.slice(pairs_offset(hosts), hosts * hosts)?,
                crosspoints: Crosspoints::over(crosspoints.whole(), hosts)?,
                bell: bell.as_fd(),
                fences,
            })
        };
        let shared = shared().ok_or_else(|| io::Error::other("its shared memory is too small"))?;
        Ok(Self {
            // SAFETY: it points into the mappings and names the descriptor, none of which move or
            // end before `Memory` does.
            shared: unsafe { std::mem::transmute::<Shared<'_>, Shared<'static>>(shared) },
            nics,
            crosspoints,
            bell,
        })
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared<'_> {
        &self.shared
    }

    pub(crate) fn files(&self) -> [BorrowedFd<'_>; 3] {
        [self.nics.file(), self.crosspoints.file(), self.bell.as_fd()]
    }

    /// Faults in the pages that the first messages of a new rank need.
    ///
    /// The faults of sender, fabric and receiver on a pair's first page cost as much as its channel.
    pub(crate) fn prefault(&self, request: AttachRequest) {
        let (shared, host) = (self.shared(), request.host);
        shared.host(host).prefault(&self.nics, shared.hosts.len());
        for peer in self.peers_to_prefault(request) {
            shared.pair(host, peer).prefault(&self.nics);
            shared.pair(peer, host).prefault(&self.nics);
        }
    }

    /// The job's ranks on this machine, or none if there are too many.
    pub(crate) fn peers_to_prefault(&self, request: AttachRequest) -> Vec<HostId> {
        let hosts = self.shared.hosts.len();
        let ranks = match request.ranks as usize {
            0 => hosts,
            ranks => ranks.min(hosts),
        };
        let inbox = &self.shared.host(request.host).inbox.0;
        let peers = (0..ranks as u32).map(HostId);
        let peers: Vec<_> = peers
            .filter(|&peer| inbox.reaches(peer, PeerPath::Shared))
            .collect();
        match peers.len() <= MOST_PREFAULTED_RANKS {
            true => peers,
            false => Vec::new(),
        }
    }

    pub(crate) fn reset_nics(&self) -> io::Result<()> {
        self.nics.wipe_from(HOSTS_OFFSET)
    }

    pub(crate) fn touched_bytes(&self) -> u64 {
        self.nics.touched_bytes() + self.crosspoints.touched_bytes()
    }
}

/// The core that this thread is on. rustix's call reads the vDSO, which crashes under Valgrind.
pub(crate) fn current_core() -> u32 {
    // SAFETY: it takes no argument and has no precondition.
    unsafe { libc::sched_getcpu() }.cast_unsigned()
}

fn pairs_offset(hosts: usize) -> usize {
    HOSTS_OFFSET + hosts * size_of::<NicMemory>()
}

/// The shared memory, typed, and the ways to wake whoever waits on it.
pub(crate) struct Shared<'a> {
    pub(crate) common: &'a Common,
    pub(crate) hosts: &'a [NicMemory],
    pairs: &'a [Pair],
    pub(crate) crosspoints: Crosspoints<'a>,
    pub(crate) bell: BorrowedFd<'a>,
    pub(crate) fences: Fences,
}

impl<'a> Shared<'a> {
    #[inline]
    pub(crate) fn host(&self, host: HostId) -> &'a NicMemory {
        &self.hosts[host.index()]
    }

    #[inline]
    pub(crate) fn pair(&self, from: HostId, to: HostId) -> &'a Pair {
        &self.pairs[from.index() * self.hosts.len() + to.index()]
    }

    #[inline]
    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.common.oversubscribed.0.read() != 0
    }

    /// The pairs that start at `from`, by the host that they lead to.
    pub(crate) fn pairs_from(&self, from: HostId) -> &'a [Pair] {
        &self.pairs[from.index() * self.hosts.len()..][..self.hosts.len()]
    }

    /// Has the fabric read `host`'s mailbox now.
    #[cold]
    pub(crate) fn call_fabric(&self, host: HostId) {
        self.common.attention.raise(host.index());
        Fences::SYMMETRIC.heavy();
        if self.common.fabric_asleep.disarm() {
            // Only a full counter refuses the write, and that wakes the fabric as well.
            let _ = rustix::io::write(self.bell, &1u64.to_ne_bytes());
        }
    }

    /// Rings `host`'s token doorbell for `peer`.
    #[cold]
    pub(crate) fn call_port(&self, host: HostId, peer: HostId) {
        self.host(host).mailbox.0.calls.raise(peer.index());
        self.call_fabric(host);
    }

    /// Asks the fabric to step `host`'s NIC.
    #[cold]
    pub(crate) fn ask_for_step(&self, host: HostId) {
        self.host(host).mailbox.0.wants_step.arm();
        self.call_fabric(host);
    }

    /// Wakes whichever process steps `host`'s NIC. A rank that is not asleep needs no wake-up: it
    /// steps the NIC in its next library call.
    #[inline(never)]
    pub(crate) fn wake(&self, host: HostId) {
        let inbox = &self.host(host).inbox.0;
        if inbox.stepped_by_fabric.read() != 0 {
            self.ask_for_step(host);
        } else if inbox.interrupt.is_armed() {
            inbox.woken_from.write(current_core());
            inbox.interrupt.fire();
            wake_socket::send_wakeup(&inbox.wake_socket);
        }
    }

    /// As [`Shared::wake`], for what has just been stored.
    pub(crate) fn fence_and_wake(&self, host: HostId) {
        Fences::SYMMETRIC.heavy();
        self.wake(host);
    }

    /// Tells `host`'s engine that `peer` is lost. It first takes what that peer has already sent.
    pub(crate) fn lose(&self, host: HostId, peer: HostId, loss: Loss) {
        let inbox = &self.host(host).inbox.0;
        inbox.losses[peer.index()].write(loss as u32);
        inbox.lost.raise(peer.index());
        self.fence_and_wake(host);
    }

    /// Makes sure that `to` will notice the frames just written to `wire`.
    #[inline(always)]
    pub(crate) fn announce_frames(&self, wire: &Wire, from: HostId, to: HostId) {
        let inbox = &self.host(to).inbox.0;
        if !is_polled(&wire.ring, &inbox.interrupt, self.fences)
            || inbox.stepped_by_fabric.read() != 0
        {
            self.notify_reader(wire, from, to);
        }
    }

    #[cold]
    fn notify_reader(&self, wire: &Wire, from: HostId, to: HostId) {
        let arrivals = &self.host(to).inbox.0.arrivals;
        flag_if_unwatched(&wire.ring, arrivals, from.index(), self.fences);
        self.wake(to);
    }

    /// Tells whoever waits for the credit just given on `wire`.
    #[inline]
    pub(crate) fn announce_credit(&self, wire: &Wire, from: HostId, to: HostId) {
        self.fences.light();
        match wire.ring.take_credit_waiters() {
            0 => {}
            waiters => self.wake_credit_waiters(waiters, from, to),
        }
    }

    #[cold]
    fn wake_credit_waiters(&self, waiters: u32, from: HostId, to: HostId) {
        if waiters & waiter::RANK != 0 {
            self.wake(from);
        }
        if waiters & waiter::FABRIC != 0 {
            self.ask_for_step(from);
        }
        if waiters & waiter::PORT != 0 {
            self.call_port(to, from);
        }
    }
}
