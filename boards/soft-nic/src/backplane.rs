//! The NICs of one machine as the fabric's process sees them.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use pioneer_protocol::nic::{Loss, Register};
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, LaneId, LinkRate};

use crate::attach::{self, AttachRequest, Stepping};
use crate::bridge::Bridge;
use crate::engine::Engine;
use crate::remote::{Remote, RemotePeers, Sent};
use crate::shared::crosspoints::{Channel, Crosspoints};
use crate::shared::layout::{NicMemory, PeerPath, PeerState};
use crate::shared::mapping::{Mapping, memory_file};
use crate::shared::wire::waiter;
use crate::shared::{Memory, Shared, mapped};

/// The memory that transfers can name on a NIC which only the fabric steps.
const REGISTERED_BYTES: usize = 64 << 20;

/// What an engine tells the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// This channel has carried a frame.
    Used(ChannelId),
    /// The NIC needs a channel to this peer. For a framed peer it says instead that a frame waits
    /// to depart, or that there is room for one to arrive.
    Peer(HostId),
    /// A frame that was not this NIC's has landed here.
    Rejected {
        /// Who sent it.
        source: HostId,
        /// Whom it was for.
        destination: HostId,
        /// How many frames the NIC has rejected since it last said so.
        frames: u64,
    },
    /// The fabric should step the NIC with [`Backplane::serve`], since its rank may not soon.
    Step,
    /// The rank would like to hold messages back: answer with [`Remote::watch`].
    Watch,
    /// The rank cannot go on, for this reason.
    Failed(&'static str),
}

/// What one NIC has taken from one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Received {
    /// Frames of every kind.
    pub frames: u64,
    /// The application's bytes in them.
    pub payload_bytes: u64,
}

/// The shared memory of a machine's NICs and crosspoints.
pub struct Backplane {
    memory: Memory,
    /// The last channel on each lane of each host's link, which outlives its gate.
    channels: Vec<Vec<(Channel, ChannelId)>>,
    remote: Vec<RemotePeers>,
    /// The registered memory of each NIC that only the fabric steps.
    registered: HashMap<HostId, Mapping>,
}

impl Backplane {
    /// Makes `hosts` NICs, and crosspoints for switches with `ports` ports in all.
    ///
    /// Fails if the memory cannot be made or mapped, as under a low `ulimit -v` or `ulimit -f`.
    pub fn new(hosts: usize, ports: usize) -> io::Result<Self> {
        Ok(Self {
            memory: Memory::create(hosts, ports)?,
            channels: vec![Vec::new(); hosts],
            remote: (0..hosts).map(|_| RemotePeers::default()).collect(),
            registered: HashMap::new(),
        })
    }

    /// Hands a rank its NIC. `path` says how each peer is reached.
    ///
    /// Fails if the answer cannot be sent, as when the rank has ended.
    pub fn admit(
        &mut self,
        rank: impl AsFd,
        request: AttachRequest,
        rate: LinkRate,
        path: impl Fn(HostId) -> PeerPath,
    ) -> io::Result<()> {
        let NicMemory { inbox, bar, .. } = self.host(request.host);
        let megabits = rate.bits_per_second() / 1_000_000;
        bar.link_rate.write(megabits as u32);
        let by_fabric = request.stepping == Stepping::Fabric;
        inbox.0.stepped_by_fabric.write(by_fabric.into());
        let peers = (0..self.channels.len() as u32).map(HostId);
        (peers.clone().zip(&inbox.0.paths))
            .for_each(|(peer, entry)| entry.write(path(peer) as u32));
        self.memory.trim();
        self.memory.prefault(request);
        if peers.into_iter().any(|peer| path(peer) == PeerPath::Tcp) {
            self.remote[request.host.index()].rank = Some(rank.as_fd().try_clone_to_owned()?);
        }
        let create = || memory_file("pioneer-registered", REGISTERED_BYTES);
        let registered = by_fabric.then(create).transpose()?;
        if let Some(file) = &registered {
            self.registered.insert(request.host, Mapping::whole(file)?);
        }
        let registered = registered.as_ref().map(AsFd::as_fd);
        attach::admit(&rank, &self.memory, request.host, registered)?;
        attach::name_host(rank, request)
    }

    /// The connections of `host` to other machines.
    pub fn remote(&mut self, host: HostId) -> Remote<'_> {
        self.memory.trim();
        Remote {
            shared: self.memory.shared(),
            host,
            peers: &mut self.remote[host.index()],
        }
    }

    /// Puts every NIC back as it was made, but for its open channels. No rank may be attached.
    ///
    /// Fails if the kernel refuses to free the pages.
    pub fn reset_nics(&self) -> io::Result<()> {
        let hosts = self.channels.len();
        let grants = (self.memory.shared().hosts.iter().zip(&self.channels))
            .filter(|(_, channels)| !channels.is_empty())
            .flat_map(|(host, _)| &host.inbox.0.grants[..hosts]);
        let kept: Vec<u32> = grants.clone().map(Register::read).collect();
        self.memory.reset_nics()?;
        grants.zip(kept).for_each(|(grant, kept)| grant.write(kept));
        Ok(())
    }

    /// Tells ranks how far they outnumber the cores. If they do, they yield instead of spinning.
    pub fn set_ranks_per_core(&self, ranks: usize) {
        let register = &self.memory.shared().common.ranks_per_core.0;
        // Every rank reads this line, so it is left alone unless it changes.
        if register.read() != ranks as u32 {
            register.write(ranks as u32);
        }
    }

    /// Becomes readable when an engine calls after [`Backplane::arm_bell`].
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.memory.shared().bell
    }

    /// Has the next call ring the bell. Says whether it is safe to sleep: no call is waiting.
    pub fn arm_bell(&self) -> bool {
        let common = self.memory.shared().common;
        common.fabric_asleep.arm();
        fence(SeqCst);
        !common.attention.any()
    }

    /// Collects what the engines have to say. Each host's used channels come before its requests.
    pub fn take_calls(&mut self, calls: &mut Vec<(HostId, Call)>) {
        self.memory.trim();
        let shared = self.memory.shared();
        shared.common.fabric_asleep.disarm();
        for index in shared.common.attention.take() {
            let Some(host) = shared.hosts.get(index) else {
                continue;
            };
            let id = HostId(index as u32);
            let mailbox = &host.mailbox.0;
            let mut call = |call: Call| calls.push((id, call));
            for peer in mailbox.used.take() {
                let channel = Channel(shared.peer_states(id)[peer].used_channel.get() as u32);
                if shared.crosspoints.gates(id).is_open(channel) {
                    call(Call::Used(self.channels[index][channel.lane().index()].1));
                }
            }
            for peer in mailbox.calls.take() {
                call(Call::Peer(HostId(peer as u32)));
            }
            for source in mailbox.rejected.take() {
                call(Call::Rejected {
                    frames: mailbox.rejected_frames.swap(0, Relaxed),
                    source: HostId(source as u32),
                    destination: HostId(
                        shared.peer_states(id)[source].rejected_destination.get() as u32
                    ),
                });
            }
            if mailbox.wants_step.disarm() {
                call(Call::Step);
            }
            if mailbox.wants_watch.disarm() {
                call(Call::Watch);
            }
            if mailbox.out_of_descriptors.disarm() {
                call(Call::Failed(
                    "is out of descriptors: it needs one for each peer on another machine; raise \
                     `ulimit -n`",
                ));
            }
            if mailbox.bad_buffer.disarm() {
                call(Call::Failed(
                    "gave a message a buffer that is not valid memory",
                ));
            }
        }
    }

    /// The crosspoint chips and their cables.
    pub fn crosspoints(&self) -> Crosspoints<'_> {
        self.memory.shared().crosspoints
    }

    /// Opens the gate of a new channel.
    pub fn open_gate(&mut self, host: HostId, id: ChannelId) {
        let lane = id.lane;
        let channels = &mut self.channels[host.index()];
        if channels.len() <= lane.index() {
            channels.resize(lane.index() + 1, (Channel(0), id));
        }
        let channel = channels[lane.index()].0.next(lane);
        channels[lane.index()] = (channel, id);
        self.crosspoints().gates(host).open(channel);
    }

    /// Closes a gate. The engine sees it before its next frame.
    pub fn close_gate(&self, host: HostId, lane: LaneId) {
        self.crosspoints().gates(host).close(lane);
    }

    /// Has the engine ring the bell as soon as this gate's first frame has passed.
    pub fn contend_gate(&self, host: HostId, lane: LaneId) {
        self.crosspoints().gates(host).contend(lane);
    }

    /// Tells an engine that the channel whose gate last opened on `lane` leads to `peer`.
    pub fn grant(&self, host: HostId, peer: HostId, lane: LaneId) {
        if let Some((channel, _)) = self.channels[host.index()].get(lane.index()) {
            let inbox = &self.host(host).inbox.0;
            inbox.grants[peer.index()].write(channel.0);
            inbox.granted.raise(peer.index());
        }
    }

    /// Tells an engine that `peer` is lost. It first takes what that peer has already sent.
    pub fn lose(&self, host: HostId, peer: HostId, loss: Loss) {
        self.memory.shared().lose(host, peer, loss);
    }

    /// Steps a NIC for its rank, unless the rank is doing that itself. Says whether it has sent for
    /// a rank that steps its own NIC.
    ///
    /// `rank_is_idle` says that the rank has made no library call lately, or has ended. If messages
    /// are then left for lack of credit, the next credit brings a [`Call::Step`].
    pub fn serve(&mut self, host: HostId, rank_is_idle: bool) -> bool {
        self.memory.trim();
        let shared = self.memory.shared();
        let NicMemory { inbox, engine, .. } = self.host(host);
        let nic = Engine::in_fabric(shared, host);
        if inbox.0.stepped_by_fabric.read() != 0 {
            // The rank never steps this NIC, so no lock is needed, and the fabric receives too.
            let nic = nic.receiving(mapped(shared.row(host)), self.registered[&host].all());
            nic.request_credit(waiter::FABRIC);
            shared.fences.heavy();
            let backlog = engine.backlog.len();
            if nic.step() || engine.backlog.len() > backlog {
                shared.ask_for_step(host);
                inbox.0.interrupt.fire();
            }
            return false;
        }
        let served = engine.lock.try_as_fabric(shared.fences, || {
            nic.transmit();
            self.remote[host.index()].connections.transmit(&nic);
            if rank_is_idle && !engine.backlog.is_empty() {
                nic.request_credit(waiter::FABRIC);
                shared.fences.heavy();
                nic.transmit();
            }
        });
        served.is_some()
    }

    /// Steps a NIC that has been granted channels, and wakes its rank if that leaves it work.
    pub fn serve_grants(&mut self, host: HostId, rank_is_idle: bool) {
        let is_served = self.serve(host, rank_is_idle);
        let shared = self.memory.shared();
        let NicMemory { bar, engine, .. } = shared.host(host);
        let is_done = is_served
            && engine.backlog.is_empty()
            && engine.tcp_backlog.is_empty()
            && bar.events.waiting() == 0;
        if !is_done {
            shared.fence_and_wake(host);
        }
    }

    /// Takes over from a rank that has ended.
    ///
    /// If it was killed in the middle of a step, it is unknown which messages were sent. All that
    /// are queued are then dropped, so that none arrives twice.
    pub fn evict_rank(&mut self, host: HostId) {
        self.memory.trim();
        self.host(host).process.0.close();
        let nic = Engine::in_fabric(self.memory.shared(), host);
        let was_stepping = self.host(host).engine.lock.evict_rank();
        if was_stepping {
            nic.discard_all();
        }
        self.remote[host.index()].evict_rank(&nic, was_stepping);
        // It may have ended between a queue's tail and the doorbell.
        nic.find_missed_work();
    }

    /// A number that changes whenever `host`'s rank calls the library.
    pub fn rank_activity(&self, host: HostId) -> u64 {
        self.host(host).engine.lock.rank_activity()
    }

    /// Whether `host`'s NIC holds a message that it could not send yet.
    pub fn has_backlog(&self, host: HostId) -> bool {
        let NicMemory { inbox, engine, .. } = self.host(host);
        // Held messages are left to `Remote::look`.
        (engine.backlog.iter()).any(|peer| self.has_queued(host, peer))
            || inbox.0.granted.any()
            || inbox.0.tcp_changed.any()
            || !(engine.tcp_backlog.is_empty()
                || (engine.holds_messages.is_set() && inbox.0.fabric_watches.read() != 0))
    }

    /// Whether `host`'s doorbell is unanswered. That happens when the rank and the fabric try
    /// for the engine's lock at once, and both back out.
    pub fn is_ringing(&self, host: HostId) -> bool {
        let NicMemory { bar, engine, .. } = self.host(host);
        u64::from(bar.doorbell.read()) != engine.doorbell_seen.get()
    }

    /// Whether `host`'s NIC holds a message for `peer`.
    pub fn has_queued(&self, host: HostId, peer: HostId) -> bool {
        self.host(host).bar.peers[peer.index()].messages.waiting() > 0
    }

    /// Whether frames wait for `host`, whose rank has not attached yet.
    pub fn has_arrivals(&self, host: HostId) -> bool {
        self.host(host).inbox.0.arrivals.any()
    }

    /// What `host` has taken from `peer`.
    pub fn received(&mut self, host: HostId, peer: HostId) -> Received {
        self.memory.trim();
        let PeerState {
            frames_received,
            bytes_received,
            ..
        } = &self.memory.shared().peer_states(host)[peer.index()];
        Received {
            frames: frames_received.get(),
            payload_bytes: bytes_received.get(),
        }
    }

    /// What `host` has written to `peer`, which is on another machine.
    pub fn sent(&mut self, host: HostId, peer: HostId) -> Sent {
        self.memory.trim();
        let shared = self.memory.shared();
        let tcp = &shared.outgoing(host, peer).tcp;
        Sent {
            frames: shared.peer_states(host)[peer.index()].frames_sent.get(),
            resent: tcp.resent.get(),
            payload_bytes: tcp.payload_bytes.get(),
        }
    }

    /// How much of the shared memory has pages behind it.
    pub fn touched_bytes(&self) -> u64 {
        self.memory.touched_bytes()
    }

    /// The rings between the engines and the ports, for framed pairs.
    pub fn bridge(&mut self) -> Bridge<'_> {
        self.memory.trim();
        Bridge(self.memory.shared())
    }

    pub(crate) fn shared(&self) -> &Shared<'_> {
        self.memory.shared()
    }

    pub(crate) fn trim(&mut self) {
        self.memory.trim();
    }

    fn host(&self, host: HostId) -> &NicMemory {
        self.memory.shared().host(host)
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    use pioneer_protocol::nic::{Doorbell, Header, Kind};

    use super::*;
    use crate::shared::lock::EngineLock;
    use crate::shared::sync::Fences;

    const HOST: HostId = HostId(0);

    /// A NIC whose rank has queued a message to itself, and has not rung the doorbell.
    fn with_unrung_message() -> Backplane {
        let backplane = Backplane::new(1, 0).unwrap();
        let queues = &backplane.memory.shared().outgoing(HOST, HOST).queues;
        queues.messages[0].write_message(Header::new(Kind::Message, HOST, 1), [0; 2], &[7]);
        backplane.host(HOST).bar.peers[0].messages.tail.write(1);
        backplane
    }

    /// Evicts the rank, and says whether its message was sent.
    fn is_sent_after_eviction(backplane: &mut Backplane) -> bool {
        backplane.evict_rank(HOST);
        backplane.serve(HOST, true);
        assert!(!backplane.has_queued(HOST, HOST));
        backplane.has_arrivals(HOST)
    }

    #[test]
    fn message_of_a_rank_that_ended_before_its_doorbell_is_sent() {
        assert!(is_sent_after_eviction(&mut with_unrung_message()));
    }

    #[test]
    fn only_a_small_job_has_its_pairs_first_pages_from_the_start() {
        let backplane = Backplane::new(100, 0).unwrap();
        let prepared = |ranks| {
            let request = AttachRequest {
                host: HOST,
                stepping: Stepping::Inline,
                ranks,
                choice: attach::HostChoice::Exact,
            };
            backplane.memory.peers_to_prefault(request).len()
        };
        assert_eq!([2, 32, 33, 0, u32::MAX].map(prepared), [2, 32, 0, 0, 0]);
        let elsewhere = &backplane.host(HOST).inbox.0.paths[10..];
        elsewhere
            .iter()
            .for_each(|path| path.write(PeerPath::Tcp as u32));
        assert_eq!(prepared(100), 10);
    }

    #[test]
    fn doorbell_rings_until_a_step_answers_it() {
        let mut backplane = with_unrung_message();
        (backplane.host(HOST).bar.doorbell).write(Doorbell(0).next(HOST).0);
        assert!(backplane.is_ringing(HOST) && !backplane.has_backlog(HOST));
        backplane.serve(HOST, true);
        assert!(!backplane.is_ringing(HOST) && backplane.has_arrivals(HOST));
    }

    fn lock(memory: &Memory) -> (&EngineLock, Fences) {
        let shared = memory.shared();
        (&shared.host(HOST).engine.lock, shared.fences)
    }

    #[test]
    fn rank_killed_inside_a_step_loses_the_lock_and_sends_nothing_twice() {
        let mut backplane = with_unrung_message();
        let files = backplane.memory.files(HOST).into_iter();
        let files: Vec<_> = files.map(|it| it.try_clone_to_owned().unwrap()).collect();
        let (dimensions, fences) = (backplane.memory.dimensions, Fences::cheapest());
        let ranks_view = Memory::open(&mut files.into_iter(), dimensions, HOST, fences).unwrap();
        let (lock, fences) = lock(&ranks_view);
        let as_if_killed_here = || {
            assert_eq!(lock.try_as_fabric(fences, || ()), None);
            assert!(!is_sent_after_eviction(&mut backplane));
            lock.try_as_fabric(fences, || ())
        };
        let afterwards = lock.try_as_rank(fences, || false, as_if_killed_here);
        assert_eq!(afterwards, Some(Some(())));
    }

    #[test]
    fn lock_still_excludes_the_fabric_after_a_caught_panic() {
        let backplane = with_unrung_message();
        let (lock, fences) = lock(&backplane.memory);
        let panics = || lock.try_as_rank::<()>(fences, || false, || resume_unwind(Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        let fabric_enters = || lock.try_as_fabric(fences, || ()).is_some();
        assert_eq!(
            lock.try_as_rank(fences, || false, fabric_enters),
            Some(false)
        );
        assert!(fabric_enters());
    }
}
