//! A NIC as its rank sees it: registers, queues, and the steps that stand in for hardware.

use std::cell::Cell;
use std::io;
use std::marker::PhantomData;
use std::mem::transmute;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, PeerQueues, Slot};
use rustix::net::{RecvFlags, recv};
use rustix::thread::sched_getcpu;

use crate::attach::{AttachRequest, Stepping};
use crate::engine::Engine;
use crate::shared::Memory;
use crate::shared::layout::Host;
use crate::shared::wire::waiter;

/// A sleep this short skips the heavy fence, which interrupts every core: if it does miss its
/// wake-up, it is soon over anyway.
const NAP: Duration = Duration::from_millis(2);

/// Longer than the fabric takes over a step.
const FABRICS_TURN: Duration = Duration::from_micros(50);

/// One host's NIC, mapped into this process.
pub struct Nic {
    /// Borrows `memory`, and is handed out only with the NIC's own lifetime.
    engine: Engine<'static>,
    memory: Arc<Memory>,
    stepping: Stepping,
    socket: UnixStream,
    /// Whether a waker has been used since the last sleep.
    woken: Arc<AtomicBool>,
    /// The rank has one turn, so one thread at a time steps the NIC.
    not_sync: PhantomData<Cell<()>>,
}

/// Ends the sleep of a thread that waits for a NIC.
#[derive(Clone)]
pub struct Waker {
    memory: Arc<Memory>,
    id: HostId,
    woken: Arc<AtomicBool>,
}

impl Waker {
    /// Ends the thread's sleep, or else its next one.
    pub fn wake(&self) {
        self.woken.store(true, SeqCst);
        atomic::fence(SeqCst);
        self.memory.machine().host(self.id).inbox.0.interrupt.fire();
    }
}

impl Nic {
    /// Maps a NIC from the fabric that listens at `socket`.
    pub fn attach(socket: &Path, request: AttachRequest) -> io::Result<Self> {
        let AttachRequest { host, stepping, .. } = request;
        let (socket, memory) = request.send(socket)?;
        if host.index() >= memory.machine().hosts.len() {
            return Err(io::Error::other("it has no such host"));
        }
        memory.machine().prepare_for(request);
        let memory = Arc::new(memory);
        Ok(Self {
            // SAFETY: the NIC keeps `memory`, which stays where it is. The engine runs only in the
            // unsafe methods below, whose callers vouch for the transfers.
            engine: unsafe {
                transmute::<Engine<'_>, Engine<'static>>(Engine::inline(memory.machine(), host))
            },
            memory,
            stepping,
            socket,
            woken: Arc::default(),
            not_sync: PhantomData,
        })
    }

    /// Whose NIC this is.
    #[inline]
    pub fn id(&self) -> HostId {
        self.engine.id
    }

    /// How many hosts the fabric has.
    #[inline]
    pub fn hosts(&self) -> usize {
        self.engine.outgoing.len()
    }

    /// The registers.
    #[inline]
    pub fn bar(&self) -> &Bar {
        &self.host().bar
    }

    /// The entries of the queues for `peer`.
    #[inline]
    pub fn queues(&self, peer: HostId) -> &PeerQueues {
        &self.engine.outgoing[peer.index()].queues
    }

    /// The buffers in which `peer`'s messages arrive.
    #[inline]
    pub fn receive_buffers(&self, peer: HostId) -> &[Slot] {
        let Engine { machine, id, .. } = self.engine;
        &machine.pair(peer, id).arrivals.payloads
    }

    /// The memory that transfers can name whoever steps the NIC.
    pub fn registered_memory(&self) -> &[Slot] {
        &self.host().registered
    }

    /// A hint that the doorbell is about to be rung for `peer`: the wire gets ready meanwhile.
    #[inline(always)]
    pub fn expect_doorbell(&self, peer: HostId) {
        if let Some(pair) = self.engine.outgoing.get(peer.index()) {
            pair.arrivals.ring.prepare_to_push();
        }
    }

    /// Lets the NIC answer the doorbell that was just rung for `peer`.
    ///
    /// # Safety
    /// As for [`Nic::step`].
    #[inline(always)]
    pub unsafe fn answer_doorbell(&self, peer: HostId) {
        // SAFETY: the caller's promise.
        let answered = unsafe {
            self.with_engine(
                #[inline(always)]
                |engine| engine.send_lone_message(peer) || engine.answer_doorbell(),
            )
        };
        if answered.is_none() {
            // The fabric is stepping the NIC, and may just have missed the doorbell.
            self.engine.machine.ask_for_step(self.engine.id);
        }
    }

    /// Lets the NIC send and receive. Says whether anything moved.
    ///
    /// # Safety
    /// Every transfer in the queues names memory that the NIC may use until it reports the
    /// transfer done or the peer lost.
    #[inline(always)]
    pub unsafe fn step(&self) -> bool {
        // SAFETY: the caller's promise.
        let moved = unsafe {
            self.with_engine(
                #[inline(always)]
                |engine| engine.step(),
            )
        };
        moved == Some(true)
    }

    /// Sleeps until the NIC may have something new, for at most `timeout`. Says whether it has.
    ///
    /// # Safety
    /// As for [`Nic::step`].
    pub unsafe fn sleep(&self, timeout: Duration) -> bool {
        let Host { inbox, bar, .. } = self.host();
        let interrupt = &inbox.0.interrupt;
        interrupt.arm();
        // SAFETY: the caller's promise.
        let moved = unsafe {
            self.with_engine(|engine| {
                engine.await_credit(waiter::RANK);
                if timeout > NAP {
                    engine.machine.fences.heavy();
                }
                engine.step()
            })
        };
        let news =
            self.woken.swap(false, SeqCst) || moved == Some(true) || bar.events.waiting() > 0;
        if !news {
            // Without its turn the rank has not looked at its rings.
            interrupt.sleep(moved.map_or(timeout.min(FABRICS_TURN), |_| timeout));
        }
        !interrupt.disarm() || news
    }

    /// A handle with which another thread can end a [`Nic::sleep`].
    pub fn waker(&self) -> Waker {
        Waker {
            memory: Arc::clone(&self.memory),
            id: self.engine.id,
            woken: Arc::clone(&self.woken),
        }
    }

    /// Whether the last wake-up came from this very core, so that spinning would keep its sender from running.
    pub fn shares_core_with_waker(&self) -> bool {
        self.host().inbox.0.woken_from.read() as usize == sched_getcpu()
    }

    /// Whether a token is on its way, so that the fabric's process needs a core.
    #[inline]
    pub fn awaits_channel(&self) -> bool {
        self.host().engine.tokens_out.is_set()
    }

    /// Whether this machine runs more ranks than it has cores.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.memory.machine().is_crowded()
    }

    /// Whether the fabric's process still runs. This is a system call.
    pub fn fabric_is_alive(&self) -> bool {
        let flags = RecvFlags::DONTWAIT | RecvFlags::PEEK;
        recv(&self.socket, &mut [0], flags) == Err(rustix::io::Errno::AGAIN)
    }

    #[inline]
    fn host(&self) -> &Host {
        self.engine.host
    }

    /// Runs `work` on the engine, or has the fabric step it. Gives nothing if the fabric has the turn.
    ///
    /// # Safety
    /// As for [`Nic::step`].
    #[inline(always)]
    unsafe fn with_engine(&self, work: impl FnOnce(&Engine<'_>) -> bool) -> Option<bool> {
        let Engine { machine, host, .. } = self.engine;
        if self.stepping == Stepping::Fabric {
            machine.ask_for_step(self.engine.id);
            return Some(false);
        }
        host.engine.turn.as_rank(
            machine.fences,
            || self.awaits_channel(),
            #[inline(always)]
            || work(&self.engine),
        )
    }
}
