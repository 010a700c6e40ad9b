//! Hosts that send checked traffic through a [`ManagedNetwork`], as the runtime's engines would.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pioneer_fabric::managed::{Alert, Config, Impairment, ManagedNetwork, Output};
use pioneer_fabric::{End, SwitchId};
use pioneer_firmware::router::PortLane;
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, Instant, LaneId, PortId};

/// What a direct pair sends each time that it finds its gate open.
const BURST: usize = 2048;
/// A stream repeats after this many bytes, which no frame or window size divides.
const PERIOD: usize = 4093;

type Pair = (HostId, HostId);

#[derive(Default)]
struct Flow {
    wanted: usize,
    sent: usize,
    received: usize,
    channel: Option<ChannelId>,
    has_asked: bool,
    has_used: bool,
}

pub(crate) struct Job {
    pub(crate) network: ManagedNetwork,
    pub(crate) now: Instant,
    /// Hosts that neither send nor read, like a stopped process.
    pub(crate) stopped: BTreeSet<HostId>,
    pub(crate) alerts: Vec<Alert>,
    /// Replies and captured frames.
    pub(crate) outputs: Vec<Output>,
    flows: BTreeMap<Pair, Flow>,
    crosspoints: BTreeMap<(SwitchId, PortLane), PortLane>,
    gates: BTreeMap<(HostId, LaneId), ChannelId>,
    pattern: Vec<u8>,
}

impl Job {
    pub(crate) fn new(config: Config) -> Self {
        let mut bytes = fastrand::Rng::with_seed(1);
        let mut job = Self {
            network: ManagedNetwork::new(config).unwrap(),
            now: Instant::ZERO,
            stopped: BTreeSet::new(),
            alerts: Vec::new(),
            outputs: Vec::new(),
            flows: BTreeMap::new(),
            crosspoints: BTreeMap::new(),
            gates: BTreeMap::new(),
            pattern: (0..PERIOD)
                .map(|_| bytes.u8(..))
                .collect::<Vec<_>>()
                .repeat(2),
        };
        job.network.advance(job.now);
        job
    }

    pub(crate) fn pace(&mut self, bytes_per_second: u64) {
        let mut paced = Impairment::default();
        paced.bytes_per_second = Some(bytes_per_second);
        for cable in self.network.cables().collect::<Vec<_>>() {
            self.network.impair(cable, paced).unwrap();
        }
    }

    pub(crate) fn send(&mut self, source: u32, destination: u32, bytes: usize) {
        self.flows
            .entry((HostId(source), HostId(destination)))
            .or_default()
            .wanted += bytes;
    }

    pub(crate) fn send_all_to_all(&mut self, bytes: usize) {
        let hosts = self.network.nics().len() as u32;
        for (a, b) in (0..hosts).flat_map(|a| (0..hosts).map(move |b| (a, b))) {
            if a != b {
                self.send(a, b, bytes);
            }
        }
    }

    pub(crate) fn received(&self, source: u32, destination: u32) -> usize {
        self.flows[&(HostId(source), HostId(destination))].received
    }

    pub(crate) fn is_done(&self) -> bool {
        self.flows.iter().all(|(&(source, destination), flow)| {
            (!self.network.control().is_local(source) || flow.sent == flow.wanted)
                && (!self.network.control().is_local(destination) || flow.received == flow.wanted)
                && self.network.stream_is_idle(source, destination)
        })
    }

    /// Lets the network and then each pair act once, and says whether any pair did.
    pub(crate) fn step(&mut self) -> bool {
        self.network.advance(self.now);
        while let Some(output) = self.network.next_output() {
            self.take(output);
        }
        self.alerts
            .extend(std::iter::from_fn(|| self.network.next_alert()));
        let pairs: Vec<Pair> = self.flows.keys().copied().collect();
        pairs.into_iter().fold(false, |any, pair| {
            any | if self.network.control().is_direct(pair.0, pair.1) {
                self.step_direct(pair)
            } else {
                self.step_stream(pair)
            }
        })
    }

    /// Runs in virtual time until `condition` holds, which it says, or `limit` has passed.
    pub(crate) fn run_until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + limit;
        loop {
            let is_busy = self.step();
            if condition(self) {
                return true;
            }
            let soon = is_busy.then(|| self.now + Duration::from_micros(10));
            match soon.or(self.network.next_deadline()) {
                _ if self.now >= end => return false,
                next => self.now = next.unwrap_or(end).min(end),
            }
        }
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    #[track_caller]
    pub(crate) fn finish(&mut self) {
        let is_done = self.run_until(Duration::from_secs(120), Self::is_done);
        assert!(
            is_done,
            "stuck: {:?}\n{:#?}",
            self.alerts,
            self.network.stats()
        );
    }

    /// Closes every channel, and checks that nothing is left anywhere.
    #[track_caller]
    pub(crate) fn assert_nothing_leaks(&mut self) {
        self.run_for(Duration::from_secs(5));
        for &(source, destination) in self.flows.keys() {
            self.network.close_channel(source, destination);
        }
        self.run_for(Duration::from_secs(30));
        assert_eq!((self.crosspoints.len(), self.gates.len()), (0, 0));
        for channels in self.network.nics().iter().filter_map(|nic| nic.channels()) {
            assert_eq!((channels.lanes_held(), channels.waiting()), ((0, 0), 0));
        }
        let topology = self.network.topology();
        for (id, switch) in topology.switch_ids().zip(self.network.switches()) {
            for port in (0..topology.node(id).port_span() as u8).map(PortId) {
                let status = switch.port_report(port);
                assert_eq!(
                    (status.incoming, status.outgoing, status.waiting),
                    (0, 0, 0),
                    "{id:?} port {port}"
                );
            }
        }
    }

    fn take(&mut self, output: Output) {
        match output {
            Output::CrosspointSet { switch, from, to } => {
                assert!(
                    !self
                        .crosspoints
                        .iter()
                        .any(|(&(other, _), &taken)| (other, taken) == (switch, to))
                );
                assert_eq!(self.crosspoints.insert((switch, from), to), None);
            }
            Output::CrosspointCleared { switch, from } => {
                assert!(self.crosspoints.remove(&(switch, from)).is_some())
            }
            Output::GateOpened { host, channel } => {
                assert_eq!(self.gates.insert((host, channel.lane), channel), None)
            }
            Output::GateClosed { host, lane } => {
                assert!(self.gates.remove(&(host, lane)).is_some())
            }
            Output::Granted {
                host,
                peer,
                channel,
            } => {
                let flow = self.flows.get_mut(&(host, peer)).unwrap();
                assert!(
                    std::mem::take(&mut flow.has_asked),
                    "a grant that nobody asked for"
                );
                (flow.channel, flow.has_used) = (Some(channel), false);
            }
            // Pairs report their first frames unasked, and look at their streams in every step.
            Output::AwaitFirstFrame { .. }
            | Output::Incoming { .. }
            | Output::Readable { .. }
            | Output::Writable { .. } => {}
            _ => self.outputs.push(output),
        }
    }

    fn step_direct(&mut self, pair @ (source, destination): Pair) -> bool {
        let flow = &self.flows[&pair];
        if flow.sent == flow.wanted || flow.has_asked || self.stopped.contains(&source) {
            return false;
        }
        let open = flow
            .channel
            .filter(|channel| self.gates.get(&(source, channel.lane)) == Some(channel));
        let landing = open.map(|channel| self.walk(source, channel.lane));
        let flow = self.flows.get_mut(&pair).unwrap();
        let Some(channel) = open else {
            (flow.channel, flow.has_asked) = (None, true);
            self.network.request_channel(source, destination);
            return true;
        };
        assert_eq!(
            landing,
            Some(Some(destination)),
            "an open gate of host {source} leads astray"
        );
        let bytes = BURST.min(flow.wanted - flow.sent);
        flow.sent += bytes;
        flow.received += bytes;
        self.network.start_fault_clock();
        self.network.account(source, destination, 1, bytes as u64);
        if !std::mem::replace(&mut flow.has_used, true) {
            self.network.channel_used(source, channel);
        }
        true
    }

    /// Where the crosspoints and cables take a frame.
    fn walk(&self, source: HostId, lane: LaneId) -> Option<HostId> {
        let host = self.network.topology().host(source);
        let (mut switch, mut from) = (
            host.switch,
            PortLane {
                port: host.port,
                lane,
            },
        );
        loop {
            let to = self.crosspoints.get(&(switch, from))?;
            let topology = self.network.topology();
            if let Some(host) = topology.host_at(switch, to.port) {
                return Some(host);
            }
            let next = topology.peer(End::new(switch, to.port))?;
            (switch, from.port, from.lane) = (next.switch()?, next.port, to.lane);
        }
    }

    fn step_stream(&mut self, pair @ (source, destination): Pair) -> bool {
        let flow = self.flows.get_mut(&pair).unwrap();
        let before = flow.sent + flow.received;
        let expected = |offset: usize, most: usize| {
            let start = (offset + 61 * source.index() + 997 * destination.index()) % PERIOD;
            &self.pattern[start..][..most.min(PERIOD)]
        };
        while !self.stopped.contains(&source)
            && let count @ 1.. = self.network.stream_write(
                source,
                destination,
                expected(flow.sent, flow.wanted - flow.sent),
            )
        {
            flow.sent += count;
        }
        while !self.stopped.contains(&destination)
            && let arrived @ [_, ..] = self.network.stream_peek(destination, source)
        {
            let count = arrived.len().min(PERIOD);
            assert!(
                arrived[..count] == *expected(flow.received, count),
                "wrong bytes from {source} to {destination}"
            );
            flow.received += count;
            assert!(flow.received <= flow.wanted);
            self.network.stream_consume(destination, source, count);
        }
        flow.sent + flow.received > before
    }
}
