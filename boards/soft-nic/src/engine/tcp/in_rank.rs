//! A rank's side of the TCP path: it takes connections over, polls them, and sleeps on them.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::SLOT_BYTES;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

use super::batching::{Batching, Run};
use super::connections::Connections;
use super::receive::{Outcome, Receiver};
use super::send::Sender;
use crate::attach::Handover;
use crate::engine::Engine;
use crate::shared::wake_socket::WakeSocket;

/// Messages stop waiting for more once they take this much.
const HELD_SLOTS: usize = (64 << 10) / SLOT_BYTES;

#[derive(Default)]
struct Peer {
    receiver: Receiver,
    run: Run,
}

/// The connections of a rank that has peers on other machines.
pub(crate) struct RankTcp {
    connections: Connections,
    peers: Vec<Peer>,
    /// Has every connection, so that idle ones cost nothing.
    epoll: OwnedFd,
    open: usize,
    /// How many connections have been taken from the fabric.
    taken: u32,
    /// The peer that last sent something. Its socket is read without asking `epoll` first.
    latest: Option<HostId>,
    /// Peers whose bytes have been read, and wait for the driver.
    postponed: Vec<HostId>,
    goes_first: bool,
    batching: Batching,
    wake_socket: WakeSocket,
}

impl RankTcp {
    /// Fails if the process is out of descriptors.
    pub(crate) fn new(engine: &Engine<'_>) -> io::Result<Self> {
        Ok(Self {
            connections: Connections::default(),
            peers: engine.peers().map(|_| Peer::default()).collect(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            open: 0,
            taken: 0,
            latest: None,
            postponed: Vec::new(),
            goes_first: false,
            batching: Batching::new(),
            wake_socket: WakeSocket::open(&engine.host.inbox.0.wake_socket)?,
        })
    }

    /// The doorbell has been answered for `peer`: writes to it, unless its message may wait.
    pub(crate) fn send(&mut self, engine: &Engine<'_>, peer: HostId, fabric: BorrowedFd<'_>) {
        let (inbox, state) = (&engine.host.inbox.0, &engine.host.engine);
        if !engine.is_remote(peer) {
            return;
        }
        let run = &mut self.peers[peer.index()].run;
        if self
            .batching
            .may_hold(run, Instant::now(), inbox.left_behind.read())
            && Sender::new(engine, peer).unsent_slots() < HELD_SLOTS
            && engine.peer(peer).0.sends.waiting() == 0
        {
            state.messages_held.add(1);
            state.holds_messages.set(1);
            if inbox.fabric_watches.read() != 0 {
                return;
            }
            engine.host.mailbox.0.wants_watch.arm();
            engine.shared.call_fabric(engine.id);
        }
        self.take_connections(engine, fabric);
        self.connections.transmit(engine);
        self.batching.written(Instant::now());
    }

    /// Steps the whole engine. Its two paths take turns to go first, or a stream on one could keep
    /// the event queue full.
    pub(crate) fn step(&mut self, engine: &Engine<'_>, fabric: BorrowedFd<'_>) -> bool {
        self.goes_first = !self.goes_first;
        let early = self.goes_first && self.step_sockets(engine, fabric);
        early | engine.step() | (!self.goes_first && self.step_sockets(engine, fabric))
    }

    fn step_sockets(&mut self, engine: &Engine<'_>, fabric: BorrowedFd<'_>) -> bool {
        self.take_connections(engine, fabric);
        self.batching.polled();
        let sent = self.connections.transmit(engine);
        let received = self.receive(engine);
        if received {
            // A sender may be waiting for its acknowledgement, and this rank may now go away.
            self.connections.transmit(engine);
        }
        let mut waiting = engine.host.engine.tcp_backlog.iter();
        sent | received
            | waiting.any(|peer| {
                !engine.peer(peer).1.lost.is_set() && Sender::new(engine, peer).retain()
            })
    }

    fn receive(&mut self, engine: &Engine<'_>) -> bool {
        let mut moved = false;
        let mut due = std::mem::take(&mut self.postponed);
        due.extend(self.latest.filter(|latest| !due.contains(latest)));
        if self.open > due.len() {
            let mut events = [MaybeUninit::uninit(); 32];
            let ready = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
            for event in ready.iter().flat_map(|(ready, _)| ready.iter()) {
                let peer = HostId(event.data.u64() as u32);
                due.extend(Some(peer).filter(|peer| !due.contains(peer)));
            }
        }
        due.retain(|&peer| {
            let (outcome, has_moved) = match self.connections.get(peer) {
                // The driver has its transfers back, so nothing may be written to them.
                Some(_) if engine.peer(peer).1.lost.is_set() => (Outcome::Ended, false),
                Some((_, socket)) => self.peers[peer.index()].receiver.step(engine, peer, socket),
                None => return false,
            };
            if has_moved {
                (moved, self.latest) = (true, Some(peer));
                let sender = Sender::new(engine, peer);
                // An acknowledgement may uncover a transfer that has to ask for one of its own.
                if !sender.retire() || sender.has_work() {
                    engine.add_to_backlog(peer);
                }
            }
            if outcome == Outcome::Ended {
                self.close(peer);
            }
            outcome == Outcome::Postponed
        });
        if self.goes_first && !due.is_empty() {
            // The event queue may have filled before the last peers had their turn.
            due.rotate_left(1);
        }
        self.postponed = due;
        moved
    }

    fn take_connections(&mut self, engine: &Engine<'_>, fabric: BorrowedFd<'_>) {
        while self.taken != engine.host.inbox.0.handed_over.read() {
            let Some((Handover { peer, generation }, socket)) = Handover::receive(fabric) else {
                return;
            };
            self.taken += 1;
            self.close(peer);
            self.peers[peer.index()].receiver.restart();
            let data = epoll::EventData::new_u64(peer.0.into());
            let watch =
                |socket: &OwnedFd| epoll::add(&self.epoll, socket, data, epoll::EventFlags::IN);
            match socket.filter(|socket| watch(socket).is_ok()) {
                Some(socket) => {
                    self.connections.set(peer, Some((generation, socket)));
                    self.open += 1;
                }
                None => {
                    engine.host.mailbox.0.out_of_descriptors.arm();
                    engine.shared.call_fabric(engine.id);
                }
            }
        }
    }

    fn close(&mut self, peer: HostId) {
        if let Some(socket) = self.connections.set(peer, None) {
            // The fabric's copy of the descriptor would keep it in the set.
            let _ = epoll::delete(&self.epoll, socket);
            self.open -= 1;
            self.latest.take_if(|latest| *latest == peer);
        }
    }

    /// Sleeps until bytes come, a full socket has room, or a wake-up comes, for at most `timeout`.
    /// Says whether one of those happened.
    pub(crate) fn sleep(&self, engine: &Engine<'_>, timeout: Duration) -> bool {
        let blocked = (engine.host.engine.tcp_backlog.iter())
            .filter(|&peer| Sender::new(engine, peer).waits_for_room())
            .filter_map(|peer| Some((self.connections.get(peer)?.1, PollFlags::OUT)));
        let inputs =
            [self.epoll.as_fd(), self.wake_socket.as_fd()].map(|input| (input, PollFlags::IN));
        let mut sources: Vec<_> = (inputs.into_iter().chain(blocked))
            .map(|(source, flags)| PollFd::from_borrowed_fd(source, flags))
            .collect();
        let ready = poll(&mut sources, Timespec::try_from(timeout).ok().as_ref());
        if !sources[1].revents().is_empty() {
            self.wake_socket.drain();
        }
        ready.is_ok_and(|count| count > 0)
    }
}
