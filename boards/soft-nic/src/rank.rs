//! A NIC as its rank sees it: registers, queues, and the steps that stand in for hardware.

use std::cell::{OnceCell, RefCell};
use std::io;
use std::mem::transmute;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::UnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Wake, Waker};
use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, Descriptor, PeerQueues, Slot};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PTracer, set_ptracer};

use crate::attach::AttachRequest;
use crate::engine::tcp::RankTcp;
use crate::engine::{Engine, MappedPeer};
use crate::shared::layout::PeerPath;
use crate::shared::mapping::{Mapping, prefault};
use crate::shared::process::fork_depth;
use crate::shared::signal::Interrupt;
use crate::shared::sleep::{Sleeper, Steppable};
use crate::shared::wake_socket::send_wakeup;
use crate::shared::wire::waiter;
use crate::shared::{Memory, current_core};

/// One host's NIC, mapped into this process. Its memory stays in place until it is dropped.
pub struct SoftNic {
    /// Borrows from the next three, and is handed out only with the lifetime of `self`.
    engine: Engine<'static>,
    mapped: Arc<Mapped>,
    _peers: Vec<MappedPeer>,
    _registered: Option<Mapping>,
    /// By which peers know this process, once they may copy its memory, and its depth of forks.
    cookie: OnceCell<(Box<u64>, u32)>,
    socket: UnixStream,
    has_framed_peers: bool,
    /// Present if it has peers on other machines. The cell also keeps a NIC from being `Sync`: the
    /// engine's lock tells the rank from the fabric, but not one thread from another.
    tcp: Option<Box<RefCell<RankTcp>>>,
}

// SAFETY: what keeps the engine from being `Send` is its reference to `_peers`, which moves with it.
unsafe impl Send for SoftNic {}

impl UnwindSafe for SoftNic {}

impl Drop for SoftNic {
    fn drop(&mut self) {
        self.end_single_copy();
    }
}

/// What a NIC shares with its wakers, which may outlive it.
struct Mapped {
    memory: Memory,
    id: HostId,
    woken: AtomicBool,
}

impl Mapped {
    fn sleeper(&self) -> Sleeper<'_> {
        Sleeper {
            interrupt: &self.memory.shared().host(self.id).inbox.0.interrupt,
            woken: &self.woken,
        }
    }
}

impl Wake for Mapped {
    fn wake(self: Arc<Self>) {
        self.sleeper().wake();
        send_wakeup(&self.memory.shared().host(self.id).inbox.0.wake_socket);
    }
}

impl SoftNic {
    /// Maps a NIC from the fabric that listens at `socket`.
    ///
    /// Fails if nothing listens there, if the fabric refuses, with its reason, or if the memory
    /// cannot be mapped.
    pub fn attach(socket: &Path, mut request: AttachRequest) -> io::Result<Self> {
        let (socket, memory, registered) = request.send(socket)?;
        let id = request.host;
        let woken = AtomicBool::new(false);
        let mapped = Arc::new(Mapped { memory, id, woken });
        let shared = mapped.memory.shared();
        let row = shared.row(id)?;
        let peers: Vec<_> = (shared.hosts.iter().map(|_| MappedPeer::default())).collect();
        // SAFETY: the NIC keeps all three, whose contents stay where they are. The engine runs only
        // in the unsafe methods below, whose callers vouch for the transfers.
        let engine = unsafe {
            let registered = registered.as_ref().map_or(&[][..], Mapping::all);
            let engine = Engine::in_rank(shared, id, &peers).receiving(row, registered);
            transmute::<Engine<'_>, Engine<'static>>(engine)
        };
        mapped.memory.prefault(request);
        for peer in mapped.memory.peers_to_prefault(request) {
            prefault(std::slice::from_ref(row.wires[peer.index()].first_page()));
        }
        let is_framed = |peer: HostId| engine.host.inbox.0.reaches(peer, PeerPath::Framed);
        let has_remote_peers = engine.peers().any(|peer| engine.is_remote(peer));
        let tcp = has_remote_peers
            .then(|| RankTcp::new(&engine))
            .transpose()?;
        Ok(Self {
            engine,
            mapped,
            _peers: peers,
            _registered: registered,
            cookie: OnceCell::new(),
            socket,
            has_framed_peers: engine.peers().any(is_framed),
            tcp: tcp.map(|tcp| Box::new(RefCell::new(tcp))),
        })
    }

    /// Lets peers on this machine read and write the memory of this NIC's transfers, and this NIC
    /// theirs, where that is faster than the rings or else wherever it is possible, if `always`.
    ///
    /// # Safety
    /// Until [`SoftNic::end_single_copy`], the condition of [`SoftNic::step`] holds at all times.
    pub unsafe fn allow_single_copy(&self, always: bool) {
        // Where Yama is on, a process can be copied only by one that it names, and their offspring.
        if let Ok(fabric) = socket_peercred(&self.socket) {
            let _ = set_ptracer(PTracer::ProcessID(fabric.pid));
        }
        let process = &self.engine.host.process.0;
        process.insists.write(always.into());
        self.cookie.get_or_init(|| (process.open(), fork_depth()));
    }

    /// Call this before queuing a transfer. Peers would look for a forked child's in its parent.
    pub fn end_single_copy_if_forked(&self) {
        if self.cookie.get().is_some_and(|it| it.1 != fork_depth()) {
            self.engine.host.process.0.close();
        }
    }

    /// Once this returns, no other process touches this one's memory.
    pub fn end_single_copy(&self) {
        self.engine.close_memory();
    }

    /// Whether `peer` is another host, and is reached through a ring in shared memory.
    pub fn is_near(&self, peer: HostId) -> bool {
        peer != self.id() && self.engine.host.inbox.0.reaches(peer, PeerPath::Shared)
    }

    /// Whether `peer` is reached over TCP. Its messages may then be as long as
    /// [`TCP_MESSAGE_BYTES`](crate::TCP_MESSAGE_BYTES).
    pub fn is_remote(&self, peer: HostId) -> bool {
        self.engine.is_remote(peer)
    }

    /// Whose NIC this is.
    pub fn id(&self) -> HostId {
        self.engine.id
    }

    /// How many hosts the fabric has.
    pub fn hosts(&self) -> usize {
        self.engine.shared.hosts.len()
    }

    /// The registers.
    pub fn bar(&self) -> &Bar {
        &self.engine.host.bar
    }

    /// The entries of the queues for `peer`, which are mapped now. Panics if there is no such host.
    pub fn queues(&self, peer: HostId) -> &PeerQueues {
        &self.engine.outgoing(peer).queues
    }

    /// The buffers in which `peer`'s messages arrive. Panics if the fabric has no such host.
    #[inline]
    pub fn receive_buffers(&self, peer: HostId) -> &[Slot] {
        match self.tcp.is_some() && self.is_remote(peer) {
            true => self.engine.tcp_buffers(peer),
            false => self.engine.row.buffers,
        }
    }

    /// The memory that transfers can name if the fabric steps the NIC. Otherwise there is none.
    pub fn registered_memory(&self) -> &[Slot] {
        self.engine.registered
    }

    /// Sends a message at once, past its queue, if that keeps the order and nothing has to be waited
    /// for. Says whether it went. `payload` is empty if it is inline, and so already in `message`.
    ///
    /// # Safety
    /// The NIC was attached with [`Stepping::Inline`](crate::Stepping::Inline).
    #[inline(always)]
    pub unsafe fn send_unqueued(&self, peer: HostId, message: Descriptor, payload: &[u8]) -> bool {
        let Some(wire) = self.engine.mapped_wire_to(peer) else {
            return false;
        };
        wire.ring.prefetch_next_cell();
        let sent = self.try_lock(
            #[inline(always)]
            || self.engine.send_unqueued(peer, wire, message, payload),
        );
        sent == Some(true)
    }

    /// Sends what the doorbell was just rung for, which was for `peer`.
    ///
    /// # Safety
    /// As for [`SoftNic::step`].
    pub unsafe fn answer_doorbell(&self, peer: HostId) {
        if self.try_lock(|| self.send(peer)).is_none() {
            // The fabric is stepping the NIC, and may have read the doorbell before this ring.
            self.request_step();
        }
    }

    /// Sends and receives a bounded amount. Says whether anything moved.
    ///
    /// # Safety
    /// The NIC was attached with [`Stepping::Inline`](crate::Stepping::Inline). Every transfer in
    /// its queues names memory that it may use until it reports the transfer done or the peer lost.
    #[inline(always)]
    pub unsafe fn step(&self) -> bool {
        let moved = self.try_lock(
            #[inline(always)]
            || Steppable::step(self),
        );
        moved == Some(true)
    }

    /// Steps, and if nothing moved sleeps for at most `timeout`. Says whether there may be work.
    ///
    /// # Safety
    /// As for [`SoftNic::step`].
    pub unsafe fn step_or_sleep(&self, timeout: Duration) -> bool {
        let Engine { shared, host, .. } = self.engine;
        let sleeper = self.mapped.sleeper();
        sleeper.step_or_sleep(self, &host.engine.lock, shared.fences, timeout)
    }

    /// Has the fabric's process step the NIC soon.
    pub fn request_step(&self) {
        self.engine.shared.ask_for_step(self.engine.id);
    }

    /// Has the fabric's process step the NIC, and sleeps until something has moved, for at most
    /// `timeout`. Says whether there may be work.
    pub fn request_step_and_sleep(&self, timeout: Duration) -> bool {
        let sleeper = self.mapped.sleeper();
        let last_look = || {
            // The request includes a full fence.
            self.request_step();
            Some(self.bar().events.waiting() > 0)
        };
        sleeper.sleep(timeout, last_look, |limit| {
            self.block(sleeper.interrupt, limit)
        })
    }

    /// A handle with which another thread ends the current sleep, or else the next.
    pub fn waker(&self) -> Waker {
        Arc::clone(&self.mapped).into()
    }

    /// Whether the last wake-up came from the core that this thread is on.
    pub fn shares_core_with_waker(&self) -> bool {
        self.engine.host.inbox.0.woken_from.read() == current_core()
    }

    /// Whether another process needs a core that this one could be spinning on: another rank, or the
    /// fabric's, which has a token to answer or carries every frame.
    #[inline]
    pub fn should_yield(&self) -> bool {
        self.engine.shared.is_oversubscribed() || self.awaits_channel() || self.has_framed_peers
    }

    /// Whether the fabric's process carries frames for this NIC.
    pub fn has_framed_peers(&self) -> bool {
        self.has_framed_peers
    }

    /// How many ranks this machine runs for each of its cores, rounded up.
    pub fn ranks_per_core(&self) -> u32 {
        self.engine.shared.common.ranks_per_core.0.read()
    }

    /// Whether the fabric's process still runs. This is a system call.
    pub fn fabric_is_alive(&self) -> bool {
        let socket = &mut [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(socket, Some(&Timespec::default())) != Ok(1)
    }

    fn send(&self, peer: HostId) -> bool {
        let sent = self.engine.answer_doorbell();
        if let Some(tcp) = &self.tcp {
            (tcp.borrow_mut()).send(&self.engine, peer, self.socket.as_fd());
        }
        sent
    }

    #[inline(never)]
    fn step_tcp(&self, tcp: &RefCell<RankTcp>) -> bool {
        tcp.borrow_mut().step(&self.engine, self.socket.as_fd())
    }

    /// Runs `work` under the engine's lock, unless the fabric holds that.
    #[inline(always)]
    fn try_lock(&self, work: impl FnOnce() -> bool) -> Option<bool> {
        let Engine { shared, host, .. } = self.engine;
        (host.engine.lock).try_as_rank(shared.fences, || self.awaits_channel(), work)
    }
}

/// These run the engine, so only [`SoftNic::step`] and [`SoftNic::step_or_sleep`] call them.
impl Steppable for SoftNic {
    #[inline]
    fn awaits_channel(&self) -> bool {
        self.engine.host.engine.tokens_pending.is_set()
    }

    fn request_credit_wakeup(&self) {
        self.engine.request_credit(waiter::RANK);
    }

    #[inline(always)]
    fn step(&self) -> bool {
        match &self.tcp {
            None => self.engine.step(),
            Some(tcp) => self.step_tcp(tcp),
        }
    }

    fn has_events(&self) -> bool {
        self.bar().events.waiting() > 0
    }

    fn block(&self, interrupt: &Interrupt, timeout: Duration) -> bool {
        let Some(timeout) = self.engine.paced_sleep(timeout) else {
            return false;
        };
        let Some(tcp) = &self.tcp else {
            interrupt.sleep(timeout);
            return false;
        };
        interrupt.is_armed() && tcp.borrow().sleep(&self.engine, timeout)
    }
}
