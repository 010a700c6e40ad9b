//! Joins the NICs' engines to the network: their calls go in, and the firmware's outputs come out.

use std::io;

use pioneer_fabric::managed::{Alert, Config, ManagedNetwork, Output, Stats};
use pioneer_fabric::{SwitchId, Topology};
use pioneer_protocol::HostId;
use pioneer_protocol::nic::Loss;
use pioneer_soft_nic::{Backplane, Call};

use crate::crosspoints::CrosspointChips;
use crate::pacing::Pacing;
use crate::streams::Streams;
use crate::traffic::Traffic;

/// The fabric's side of every NIC on this machine.
pub(crate) struct Nics {
    pub(crate) backplane: Backplane,
    pub(crate) chips: CrosspointChips,
    pub(crate) streams: Streams,
    pub(crate) traffic: Traffic,
    /// Set under `--link-rate`.
    pub(crate) pacing: Option<Pacing>,
    /// Whether each host's streams are dropped on arrival, because no rank will read them.
    pub(crate) discards: Vec<bool>,
    /// Each rank's activity at the last tick, or `None` if it has exited.
    pub(crate) activity: Vec<Option<u64>>,
    /// Pairs across machines that have begun to talk, by their host here.
    pub(crate) wanted_connections: Vec<(HostId, HostId)>,
    /// The ranks that may hold messages back.
    watched: Vec<HostId>,
    calls: Vec<(HostId, Call)>,
    granted: Vec<HostId>,
    most_memory: u64,
}

impl Nics {
    pub(crate) fn new(config: &Config) -> io::Result<Self> {
        let (topology, hosts, placement) = (&config.topology, config.hosts, &config.placement);
        let runs = |id: SwitchId| {
            placement
                .as_ref()
                .is_none_or(|p| p.of_switch[id.index()] == p.this)
        };
        let chips = CrosspointChips::new(topology);
        let backplane = Backplane::new(hosts, chips.ports())?;
        chips.lay_cables(backplane.crosspoints(), topology, hosts, runs);
        Ok(Self {
            backplane,
            chips,
            streams: Streams::default(),
            traffic: Traffic::new(hosts),
            pacing: None,
            discards: vec![false; hosts],
            activity: vec![Some(0); hosts],
            wanted_connections: Vec::new(),
            watched: Vec::new(),
            calls: Vec::new(),
            granted: Vec::new(),
            most_memory: 0,
        })
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = HostId> + use<> {
        (0..self.activity.len() as u32).map(HostId)
    }

    /// Whether the rank has exited, or has not stepped its NIC since the last tick.
    pub(crate) fn is_away(&self, host: HostId) -> bool {
        self.activity[host.index()].is_none_or(|last| last == self.backplane.rank_activity(host))
    }

    /// Says whether there were any.
    pub(crate) fn answer_calls(&mut self, network: &mut ManagedNetwork) -> bool {
        let mut calls = std::mem::take(&mut self.calls);
        self.backplane.take_calls(&mut calls);
        let any = !calls.is_empty();
        // A channel that has been used may be revoked for a request of the same batch.
        calls.sort_by_key(|(_, call)| !matches!(call, Call::Used(_)));
        for (host, call) in calls.drain(..) {
            self.answer(network, host, call);
        }
        self.calls = calls;
        any
    }

    fn answer(&mut self, network: &mut ManagedNetwork, host: HostId, call: Call) {
        match call {
            Call::Used(channel) => network.channel_used(host, channel),
            Call::Peer(peer) if network.control().is_direct(host, peer) => {
                self.traffic.follow(host, peer);
                network.request_channel(host, peer);
                self.want_connection(network, host, peer);
            }
            Call::Peer(peer) => {
                self.send_stream(network, host, peer);
                self.receive_stream(network, peer, host);
            }
            Call::Step => _ = self.backplane.serve(host, self.is_away(host)),
            Call::Watch => {
                self.backplane.remote(host).watch();
                self.watched
                    .extend(Some(host).filter(|host| !self.watched.contains(host)));
            }
            Call::Failed(cause) => network.raise(Alert::Failed(format!("rank {host} {cause}"))),
            Call::Rejected {
                source,
                destination,
                frames,
            } => {
                self.traffic.count_rejected(host, frames);
                network.raise(Alert::Failed(format!(
                    "host {host} rejected a frame from host {source} to host {destination}: it \
                     was misdelivered, or came out of order"
                )));
                self.separate(source, destination, Loss::Misdelivered);
            }
        }
    }

    fn want_connection(&mut self, network: &ManagedNetwork, host: HostId, peer: HostId) {
        if network.control().is_remote_pair(host, peer) {
            self.traffic.follow(peer, host);
            self.wanted_connections.push((host, peer));
        }
    }

    pub(crate) fn is_watching(&self) -> bool {
        !self.watched.is_empty() || self.pacing.as_ref().is_some_and(|it| it.is_watching)
    }

    /// Writes the messages that ranks have held back and then left.
    pub(crate) fn send_held_messages(&mut self, network: &mut ManagedNetwork) {
        let hosts = self.hosts();
        if let Some(pacing) = &mut self.pacing {
            pacing.look(hosts, network, &mut self.backplane);
        }
        self.watched.retain(|&host| {
            let has_left = self.backplane.remote(host).look();
            if has_left == Some(true) {
                self.backplane.serve(host, true);
            }
            has_left.is_some()
        });
    }

    /// Carries out a batch of outputs. Ranks see all of its crosspoints and gates change at once.
    pub(crate) fn carry_out(&mut self, network: &mut ManagedNetwork, outputs: &[Output]) {
        if let Some(pacing) = &mut self.pacing {
            pacing.route(outputs, network, &mut self.backplane);
        }
        self.backplane.crosspoints().begin_changes();
        outputs.iter().for_each(|output| self.set_chips(output));
        self.backplane.crosspoints().end_changes();
        for output in outputs {
            match *output {
                Output::Granted { host, .. } => self.granted.push(host),
                Output::Incoming { host, peer } => self.want_connection(network, host, peer),
                Output::Readable { host, peer } => self.receive_stream(network, peer, host),
                Output::Writable { host, peer } => self.send_stream(network, host, peer),
                _ => {}
            }
        }
        self.granted.sort_unstable();
        self.granted.dedup();
        while let Some(host) = self.granted.pop() {
            network.start_fault_clock();
            // The rank may be away for long, and the channel is its for a moment only.
            self.backplane.serve_grants(host, self.is_away(host));
        }
    }

    fn set_chips(&mut self, output: &Output) {
        let crosspoints = self.backplane.crosspoints();
        match *output {
            Output::CrosspointSet { switch, from, to } => {
                self.chips.connect(crosspoints, switch, from, Some(to));
            }
            Output::CrosspointCleared { switch, from } => {
                self.chips.connect(crosspoints, switch, from, None);
            }
            Output::GateOpened { host, channel } => self.backplane.open_gate(host, channel),
            Output::GateClosed { host, lane } => self.backplane.close_gate(host, lane),
            Output::AwaitFirstFrame { host, lane } => self.backplane.contend_gate(host, lane),
            Output::Granted {
                host,
                peer,
                channel,
            } => self.backplane.grant(host, peer, channel.lane),
            _ => {}
        }
    }

    pub(crate) fn send_stream(&mut self, network: &mut ManagedNetwork, from: HostId, to: HostId) {
        self.streams
            .send(network, self.backplane.bridge(), from, to);
    }

    pub(crate) fn receive_stream(
        &mut self,
        network: &mut ManagedNetwork,
        from: HostId,
        to: HostId,
    ) {
        self.traffic.follow(from, to);
        let bridge = (!self.discards[to.index()]).then(|| self.backplane.bridge());
        if self.streams.receive(network, bridge, from, to).is_err() {
            let message = format!("the stream from host {from} to host {to} is garbled");
            network.raise(Alert::Failed(message));
            self.separate(from, to, Loss::Misdelivered);
        }
    }

    /// Whether all that `from` has given its NIC for a framed `to` has been delivered.
    pub(crate) fn is_drained(
        &mut self,
        network: &ManagedNetwork,
        from: HostId,
        to: HostId,
    ) -> bool {
        (self.streams).is_drained(network, self.backplane.bridge(), from, to)
    }

    /// Tells the hosts that are cut off, and all beyond their switches, that they have lost each other.
    pub(crate) fn cut_off(&self, topology: &Topology, unreachable: &[HostId]) {
        let switch = |host: HostId| topology.host(host).switch;
        for other in self.hosts() {
            let is_cut_off_too = unreachable.contains(&other);
            for &host in unreachable {
                if !(is_cut_off_too && switch(host) == switch(other)) {
                    self.separate(host, other, Loss::Unreachable);
                }
            }
        }
    }

    fn separate(&self, a: HostId, b: HostId, loss: Loss) {
        if a.index().max(b.index()) < self.activity.len() {
            self.backplane.lose(a, b, loss);
            self.backplane.lose(b, a, loss);
        }
    }

    /// Reads the engines' counters, and books direct traffic to the links of its present route.
    pub(crate) fn book_traffic(&mut self, network: &mut ManagedNetwork) {
        self.traffic.read(&mut self.backplane, network);
    }

    /// The counters of the network and of the engines, over all jobs so far.
    pub(crate) fn stats(&mut self, network: &mut ManagedNetwork) -> Stats {
        self.book_traffic(network);
        self.most_memory = self.most_memory.max(self.backplane.touched_bytes());
        let mut stats = network.stats();
        self.traffic.add_to(&mut stats);
        stats.shared_memory_bytes = self.most_memory;
        stats
    }

    /// Makes every NIC new, for the next job.
    pub(crate) fn reset(&mut self, network: &mut ManagedNetwork) -> io::Result<()> {
        self.book_traffic(network);
        self.most_memory = self.most_memory.max(self.backplane.touched_bytes());
        self.traffic.restart();
        self.discards.fill(false);
        self.activity.fill(Some(0));
        self.backplane.reset_nics()?;
        (self.pacing.iter()).for_each(|pacing| pacing.restore_routes(&mut self.backplane));
        Ok(())
    }
}
