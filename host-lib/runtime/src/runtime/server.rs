//! The fabric's thread: runs the network in real time, between the engines and the ranks' sockets.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Loss, MAX_HOSTS};
use pioneer_soft_nic::{Backplane, Call};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::chips::Chips;
use super::jobs::Jobs;
use super::ranks::{Ranks, Seat};
use super::streams::Streams;
use super::traffic::Traffic;
use crate::network::{Config, Error, Event, Network, Stats};

/// How often the fabric looks for ranks that have left messages behind in their NICs.
const TICK: Duration = Duration::from_millis(5);

pub(super) struct Server {
    pub(super) network: Network,
    pub(super) backplane: Backplane,
    pub(super) chips: Chips,
    pub(super) ranks: Ranks,
    pub(super) streams: Streams,
    pub(super) traffic: Traffic,
    pub(super) jobs: Jobs,
    pub(super) hosts: usize,
    pub(super) failure: Option<String>,
    pub(super) warnings: Vec<String>,
    /// Set if routes will change, so that direct traffic has to be booked to its links as it goes.
    has_faults: bool,
    bell_is_ringing: bool,
    started: Instant,
    next_tick: Instant,
    calls: Vec<(HostId, Call)>,
    events: Vec<Event>,
}

impl Server {
    pub(super) fn new(config: Config, socket: &Path) -> Result<Self, Error> {
        let hosts = config.hosts;
        if hosts > MAX_HOSTS {
            return Err(Error::new(format!(
                "a job has at most {MAX_HOSTS} ranks, not {hosts}"
            )));
        }
        let chips = Chips::new(&config.topology);
        let backplane = Backplane::new(hosts, chips.ports()).map_err(|error| {
            Error::new(format!(
                "cannot map the memory of {hosts} NICs: {error}; is `ulimit -v` or `ulimit -f` set?"
            ))
        })?;
        chips.lay_cables(backplane.crosspoints(), &config.topology, hosts);
        let ranks = Ranks::listen(socket, hosts).map_err(|error| {
            Error::new(format!("cannot listen at {}: {error}", socket.display()))
        })?;
        let has_faults = !config.faults.is_empty();
        let network = Network::new(config)?;
        let started = Instant::now();
        Ok(Self {
            network,
            backplane,
            chips,
            ranks,
            streams: Streams::default(),
            traffic: Traffic::new(hosts),
            jobs: Jobs::new(hosts),
            hosts,
            failure: None,
            warnings: Vec::new(),
            has_faults,
            bell_is_ringing: false,
            started,
            next_tick: started,
            calls: Vec::new(),
            events: Vec::new(),
        })
    }

    /// Waits until there is work. Says whether `commands` is readable.
    pub(super) fn wait(&mut self, commands: BorrowedFd<'_>) -> bool {
        // Only now, since whoever rang has been waiting for the work.
        if self.bell_is_ringing {
            let _ = rustix::io::read(self.backplane.bell(), &mut [0; 8]);
        }
        let wait = match self.backplane.arm_bell() {
            true => self
                .next_deadline()
                .saturating_duration_since(Instant::now()),
            false => Duration::ZERO,
        };
        let bell = self.backplane.bell();
        // Polling the bell twice is harmless, and keeps the list one length.
        let cables = self.network.descriptor().unwrap_or(bell);
        let mut sources = [bell, self.ranks.descriptor(), commands, cables]
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        // After a signal nothing is marked readable, and the caller simply comes back.
        let _ = poll(&mut sources, Timespec::try_from(wait).ok().as_ref());
        let [rung, sockets, commanded, _] = sources.map(|source| !source.revents().is_empty());
        self.bell_is_ringing = rung;
        if sockets {
            self.next_tick = Instant::now();
            if let Err(error) = self.ranks.read_sockets() {
                self.fail(format!(
                    "cannot attach a rank: {error}; is `ulimit -n` too low?"
                ));
            }
        }
        commanded
    }

    pub(super) fn stats(&mut self) -> Stats {
        self.traffic.read(&self.backplane, &mut self.network);
        let mut stats = self.network.stats();
        self.traffic.add_to(&mut stats);
        stats.shared_memory_bytes = self.jobs.most_memory(&self.backplane);
        stats
    }

    pub(super) fn fail(&mut self, message: String) {
        self.failure.get_or_insert(message);
    }

    /// Does all that is due.
    pub(super) fn work(&mut self) {
        let now = Instant::now();
        self.advance(now);
        // A step for a rank brings a call of its own, which need not cost another wait.
        for _ in 0..2 {
            if self.answer_calls() {
                self.advance(now);
            }
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            if self.has_faults {
                self.traffic.read(&self.backplane, &mut self.network);
            }
            if let Err(error) = self.tend_ranks() {
                self.fail(format!("cannot give a rank its NIC: {error}"));
            }
            self.advance(now);
        }
    }

    fn next_deadline(&self) -> Instant {
        let network = self.network.next_deadline();
        let network = network.map(|due| self.started + (due - pioneer_protocol::Instant::ZERO));
        network.map_or(self.next_tick, |due| due.min(self.next_tick))
    }

    /// Says whether there were any.
    fn answer_calls(&mut self) -> bool {
        let mut calls = std::mem::take(&mut self.calls);
        self.backplane.take_calls(&mut calls);
        let any = !calls.is_empty();
        // A channel that has been used may be revoked for a request that comes with the news.
        calls.sort_by_key(|(_, call)| !matches!(call, Call::Used(_)));
        for (host, call) in calls.drain(..) {
            self.answer(host, call);
        }
        self.calls = calls;
        any
    }

    fn answer(&mut self, host: HostId, call: Call) {
        match call {
            Call::Used(channel) => self.network.channel_used(host, channel),
            Call::Peer(peer) if self.network.is_direct(host, peer) => {
                self.traffic.follow(host, peer);
                self.network.request_channel(host, peer);
            }
            Call::Peer(peer) => {
                self.send_stream(host, peer);
                self.receive_stream(peer, host);
            }
            Call::Step => self.serve(host),
            Call::Rejected {
                source,
                destination,
                frames,
            } => {
                self.traffic.count_rejected(host, frames);
                self.fail(format!(
                    "host {host} rejected a frame from host {source} to host {destination}: it \
                     was misdelivered, or came out of order"
                ));
                self.separate(source, destination, Loss::Misdelivered);
            }
        }
    }

    /// Runs the network until it rests, and carries out what it decides.
    fn advance(&mut self, now: Instant) {
        let now = pioneer_protocol::Instant::ZERO + (now - self.started);
        let mut events = std::mem::take(&mut self.events);
        loop {
            self.network.advance(now);
            events.extend(std::iter::from_fn(|| self.network.next_event()));
            if events.is_empty() {
                break;
            }
            self.backplane.crosspoints().begin_changes();
            events.retain(|event| !self.set_chips(event));
            self.backplane.crosspoints().end_changes();
            for event in events.drain(..) {
                self.follow_up(event);
            }
        }
        self.events = events;
    }

    /// Mirrors one of the firmware's outputs in shared memory. Says whether that is all it needs.
    fn set_chips(&mut self, event: &Event) -> bool {
        let crosspoints = self.backplane.crosspoints();
        match *event {
            Event::CrosspointSet { switch, from, to } => {
                self.chips.connect(crosspoints, switch, from, Some(to));
            }
            Event::CrosspointCleared { switch, from } => {
                self.chips.connect(crosspoints, switch, from, None);
            }
            Event::GateOpened { host, channel } => self.backplane.open_gate(host, channel),
            Event::GateClosed { host, lane } => self.backplane.close_gate(host, lane),
            Event::AwaitFirstFrame { host, lane } => self.backplane.contend_gate(host, lane),
            Event::Granted {
                host,
                peer,
                channel,
            } => {
                self.backplane.grant(host, peer, channel.lane);
                return false;
            }
            _ => return false,
        }
        true
    }

    fn follow_up(&mut self, event: Event) {
        match event {
            Event::Granted { host, .. } => {
                self.network.start_fault_clock();
                // The rank may be away for long, and the channel is its for a moment only.
                self.serve(host);
                self.backplane.wake(host);
            }
            Event::Readable { host, peer } => self.receive_stream(peer, host),
            Event::Writable { host, peer } => self.send_stream(host, peer),
            Event::Unreachable { hosts, message } => {
                self.fail(message);
                self.cut_off(&hosts);
            }
            Event::Warning(message) => self.warnings.push(message),
            Event::Failed(message) => self.fail(message),
            _ => {}
        }
    }

    pub(super) fn send_stream(&mut self, from: HostId, to: HostId) {
        let bridge = self.backplane.bridge();
        self.streams.send(&mut self.network, bridge, from, to);
    }

    pub(super) fn receive_stream(&mut self, from: HostId, to: HostId) {
        self.traffic.follow(from, to);
        let wanted = self.ranks.seat(to) != Seat::Exited && !self.jobs.is_changing();
        let bridge = wanted.then(|| self.backplane.bridge());
        if self
            .streams
            .receive(&mut self.network, bridge, from, to)
            .is_err()
        {
            self.fail(format!(
                "the stream from host {from} to host {to} is garbled"
            ));
            self.separate(from, to, Loss::Misdelivered);
        }
    }

    /// Tells the hosts that are cut off, and all beyond their switches, that they have lost each other.
    fn cut_off(&mut self, unreachable: &[HostId]) {
        let switch = |host: HostId| self.network.topology().host(host).switch;
        for other in (0..self.hosts as u32).map(HostId) {
            let is_cut_off_too = unreachable.contains(&other);
            for &host in unreachable {
                if !(is_cut_off_too && switch(host) == switch(other)) {
                    self.separate(host, other, Loss::Unreachable);
                }
            }
        }
    }

    fn separate(&self, a: HostId, b: HostId, loss: Loss) {
        if a.index().max(b.index()) < self.hosts {
            self.backplane.lose(a, b, loss);
            self.backplane.lose(b, a, loss);
        }
    }
}
