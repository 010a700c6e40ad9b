//! The memory that the NICs of one machine share with each other and with the fabric.

pub(crate) mod cache;
mod copier;
pub(crate) mod crosspoints;
pub(crate) mod direct;
pub(crate) mod layout;
pub(crate) mod lock;
pub(crate) mod mapping;
pub(crate) mod memory;
pub(crate) mod pacing;
pub(crate) mod process;
pub(crate) mod ring;
pub(crate) mod signal;
pub(crate) mod sleep;
pub(crate) mod sync;
mod table;
pub(crate) mod tcp;
pub(crate) mod wake_socket;
mod window;
pub(crate) mod wire;

use std::io;
use std::os::fd::BorrowedFd;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Loss, MAX_HOSTS, Slot};

use crosspoints::Crosspoints;
use layout::{Common, NicMemory, Outgoing, PeerState, Row};
pub(crate) use memory::Memory;
use sleep::{flag_if_unwatched, is_polled};
use sync::Fences;
use table::Table;
use wire::{WIDE, Wire, waiter};

/// The core that this thread is on. rustix's call reads the vDSO, which crashes under Valgrind.
pub(crate) fn current_core() -> u32 {
    // SAFETY: it takes no argument and has no precondition.
    unsafe { libc::sched_getcpu() }.cast_unsigned()
}

/// A process that cannot map a peer's memory ends as one does that cannot allocate.
pub(crate) fn mapped<T>(outcome: io::Result<T>) -> T {
    outcome.unwrap_or_else(|error| {
        eprintln!(
            "pioneer: cannot map the memory for one more peer: {error}; each takes up to 5 MiB of \
             address space, so raise `ulimit -v`"
        );
        std::process::abort()
    })
}

/// The shared memory, typed, and the ways to wake whoever waits on it.
pub(crate) struct Shared<'a> {
    pub(crate) common: &'a Common,
    pub(crate) hosts: &'a [NicMemory],
    /// A [`Row`] for each host.
    rows: Table,
    /// An [`Outgoing`] for each pair, by sender and then receiver.
    outgoing: Table,
    pub(crate) crosspoints: Crosspoints<'a>,
    pub(crate) bell: BorrowedFd<'a>,
    pub(crate) fences: Fences,
}

impl<'a> Shared<'a> {
    #[inline]
    pub(crate) fn host(&self, host: HostId) -> &'a NicMemory {
        &self.hosts[host.index()]
    }

    /// What `host`'s engine knows of its peers.
    pub(crate) fn peer_states(&self, host: HostId) -> &[PeerState; MAX_HOSTS] {
        let states = mapped(self.rows.get(host.index(), 0, MAX_HOSTS));
        states.try_into().expect("that many were asked for")
    }

    /// One of `host`'s wide buffers.
    pub(crate) fn wide_buffer(&self, host: HostId, number: usize) -> &[Slot] {
        mapped(self.rows.get(host.index(), Row::wide_buffer(number), WIDE))
    }

    /// The wire that ends at the engine of `to`. The engine of `from` writes it, or the port of `to`.
    pub(crate) fn wire(&self, from: HostId, to: HostId) -> &Wire {
        &mapped(self.rows.get(to.index(), Row::wire(from), 1))[0]
    }

    /// All that arrives at `host`, for the process that receives for it.
    pub(crate) fn row(&self, host: HostId) -> io::Result<Row<'_>> {
        let slots = Row::buffer_slots(self.hosts.len());
        let buffers = self.rows.get(host.index(), Row::wide_buffer(0), slots)?;
        Ok(Row::over(buffers))
    }

    /// What `from` keeps for sending to `to`. A rank can reach only its own.
    pub(crate) fn outgoing(&self, from: HostId, to: HostId) -> &Outgoing {
        assert!(to.index() < self.hosts.len());
        let record = from.index() * self.hosts.len() + to.index();
        &mapped(self.outgoing.get(record, 0, 1))[0]
    }

    #[inline]
    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.common.ranks_per_core.0.read() > 1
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
