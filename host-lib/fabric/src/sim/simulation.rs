//! Drives a network of simulated switches and hosts, in virtual time.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use pioneer_net::{FaultPlan, Impairment, LinkId, Links, Network, NodeRef};
use pioneer_protocol::{Epoch, Frame, HostId, Instant, PortId};

use super::cable::SimCable;
use super::context::{Context, Dropped};
use super::counters::Counters;
use super::event::{Alarm, Event};
use super::host::Host;
use super::lanes::{Port, Tables};
use super::options::{Error, Options, validate};
use super::outcome::{LinkUse, Outcome};
use super::prefetch::{BURST, Leads, Prefetcher};
use super::routes_ahead::RoutesAhead;
use super::routing::Routing;
use super::send_queue::SendQueue;
use super::switch::Switch;
use crate::{CableId, End, Fault, Rates, Topology};

const REBOOT_TIME: Duration = Duration::from_millis(1);
/// From a change in the cabling until every switch and NIC has the new epoch.
const REROUTE_TIME: Duration = Duration::from_micros(50);
/// NICs retry a refused route for ever, so a run ends after this long with no frame delivered.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// With fewer hosts, or fewer events at one moment, what is busy fits the cache.
const LEAST_PREFETCHED_HOSTS: usize = 2048;
const LEAST_PREFETCHED_EVENTS: usize = 4;
const HOTTEST_LINKS: usize = 5;

/// What a simulated fabric is made of, beyond its [`Options`].
pub(crate) struct Hardware {
    pub(crate) rates: Rates,
    /// Switches pass a frame on as soon as they have its header, where the rates allow.
    pub(crate) cuts_through: bool,
    /// How long a channel that has carried nothing is safe from revocation.
    pub(crate) hold: Duration,
}

/// How long the longest frame takes on the slowest cable.
pub(crate) fn longest_frame(topology: &Topology, rates: Rates) -> Duration {
    let slowest = rates.of_cables(topology).min().unwrap_or(1);
    Duration::from_nanos(Frame::MAX_LEN as u64 * 8_000_000_000 / slowest)
}

/// A fabric whose hosts send what is in their queues `Q`.
pub(crate) struct Simulation<'a, Q> {
    topology: &'a Topology,
    network: Network<Switch, Host<Q>, SimCable, Alarm>,
    pub(crate) context: Context<'a>,
    /// The last fault, or the last message that the owner added.
    last_input: Instant,
    stall_timeout: Duration,
    is_reroute_due: bool,
    leads: Leads,
}

impl<'a, Q: SendQueue> Simulation<'a, Q> {
    /// The fabric at time zero, with a host for each of `queues`. Fails as
    /// [`simulate`](super::simulate) does.
    pub(crate) fn new(
        topology: &'a Topology,
        routing: &'a mut dyn Routing,
        (options, hardware): (&'a Options, &Hardware),
        queues: impl FnOnce() -> Vec<Q>,
    ) -> Result<Self, Error> {
        validate(topology, routing.classes(), options).map_err(Error)?;
        let cables_named = |between: &str| topology.cables_named(between);
        let plan = FaultPlan::new(topology, &options.faults, REBOOT_TIME, cables_named);
        let error_rate = Impairment::of(&options.faults).error_rate();
        let rate = |cable| hardware.rates.bits_per_second(topology, cable);
        let fastest = |switch: &crate::Node| switch.cables().map(|(_, cable)| rate(cable)).max();
        let fastest: Vec<_> = topology.switches().iter().map(fastest).collect();
        let queues = queues();
        let links = Links::new(topology, queues.len(), !options.seed, |link| {
            let (rate, [_, to]) = (rate(link.cable()), link.ends(topology));
            // A faster link would run out of bytes in the middle of the frame.
            let cuts_through = hardware.cuts_through
                && (to.switch()).is_some_and(|switch| fastest[switch.index()] == Some(rate));
            SimCable::new(rate, options.link_delay, error_rate, cuts_through)
        });
        let first_port = |node| Port::new(&links, links.node_index(node), PortId(0));
        let switches = topology.switch_ids().map(|id| {
            let (first, ports) = (
                first_port(NodeRef::Switch(id)),
                topology.node(id).port_span(),
            );
            Switch::new(first, ports as u8, options.lanes, hardware.hold)
        });
        let hosts = (topology.host_ids().zip(queues))
            .map(|(id, queue)| Host::new(id, first_port(NodeRef::Host(id)), queue, hardware.hold));
        let (switches, hosts) = (switches.collect(), hosts.collect());
        let ahead = RoutesAhead::new(topology.hosts().len());
        let tables = Tables::new(&links, options.lanes.into());
        let mut this = Self {
            topology,
            network: Network::new(switches, hosts, links, plan.map_err(Error)?),
            context: Context {
                options,
                routing,
                epoch: Epoch(0),
                is_settled: true,
                ahead,
                tables,
                steps: VecDeque::new(),
                counters: Counters::default(),
                dropped: Dropped::default(),
                arrived: Vec::new(),
            },
            last_input: Instant::ZERO,
            stall_timeout: STALL_TIMEOUT.max(100 * hardware.hold),
            is_reroute_due: false,
            leads: Leads::default(),
        };
        for cable in (0..topology.cables().len() as u32).map(CableId) {
            this.network.set_connected(cable, true, &mut this.context);
        }
        Ok(this)
    }

    /// At `now`, which is no later than the next deadline, has `add` change a host's queue.
    pub(crate) fn post(&mut self, now: Instant, host: HostId, add: impl FnOnce(&mut Q)) {
        self.network.set_time(now);
        self.last_input = now;
        (self.network).with_host(host, &mut self.context, |host, ports, context| {
            add(&mut host.queue);
            host.post(ports, context);
        });
        self.follow_up();
    }

    /// When something next happens.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.network.next_deadline()
    }

    /// Handles the events of the next moment. Says whether the fabric may still deliver anything.
    pub(crate) fn step(&mut self) -> bool {
        let Some(mut batch) = self.next_batch().filter(|batch| !self.is_stalled(batch)) else {
            return false;
        };
        let is_large = batch.len() >= LEAST_PREFETCHED_EVENTS
            && self.network.hosts().len() >= LEAST_PREFETCHED_HOSTS;
        let mut events = batch.drain(..);
        while events.len() > 0 {
            let count = events.len().min(BURST);
            if is_large {
                self.prefetch(&events.as_slice()[..count]);
            }
            for event in events.by_ref().take(count) {
                self.handle(event);
            }
        }
        drop(events);
        self.network.recycle(batch);
        true
    }

    fn prefetch(&mut self, events: &[Event]) {
        let prefetcher = Prefetcher {
            network: &self.network,
            tables: &self.context.tables,
            ahead: &self.context.ahead,
        };
        prefetcher.fetch(events, &mut self.leads);
    }

    fn next_batch(&mut self) -> Option<Vec<Event>> {
        self.network.set_time(self.network.next_deadline()?);
        self.network.pop_due()
    }

    fn is_stalled(&self, batch: &[Event]) -> bool {
        let since = self.context.counters.last_delivery.max(self.last_input);
        self.network.links.now() > since + self.stall_timeout
            && (batch.iter()).all(|event| matches!(event, Event::Timer(NodeRef::Host(_))))
    }

    fn handle(&mut self, event: Event) {
        let (network, context) = (&mut self.network, &mut self.context);
        match event {
            Event::Arrival {
                node,
                port,
                generation,
                signal,
            } if network.links.is_lost(node, port, generation) => {
                if let Err((_, frame)) = signal.unpack() {
                    context.dropped.lose(frame);
                }
            }
            // Acks are not simulated: the source hears of a frame at once.
            Event::Arrival { node, signal, .. }
                if let NodeRef::Host(_) = network.links.node(node)
                    && let Err((_, frame)) = signal.unpack() =>
            {
                context.counters.last_delivery = network.links.now();
                context.counters.frames += 1;
                network.with_host(frame.source, context, |host, ports, context| {
                    host.acknowledge(frame, ports, context);
                });
            }
            Event::Alarm(Alarm::LinkFree(port)) => {
                context.tables.ports[port.index()].awaits_link = false;
                context.tables.rest.ready.push(port);
            }
            Event::Alarm(Alarm::Resend(frame, cause)) => {
                network.with_host(frame.source, context, |host, ports, context| {
                    host.resend((frame, cause), ports, context);
                });
            }
            Event::Alarm(Alarm::Reroute) => {
                self.reroute();
                return self.follow_up();
            }
            Event::Fault(change) => {
                network.apply(change, context);
                (self.last_input, context.is_settled) = (network.links.now(), false);
                if !std::mem::replace(&mut self.is_reroute_due, true) {
                    (network.links).set_alarm(self.last_input + REROUTE_TIME, Alarm::Reroute);
                }
            }
            event => network.handle(event, context),
        }
        if !context.tables.rest.ready.is_empty() || !context.dropped.0.is_empty() {
            self.follow_up();
        }
    }

    /// Does what the nodes leave to the simulation: flow control and news of lost frames.
    fn follow_up(&mut self) {
        let now = self.network.links.now();
        while let Some(port) = self.context.tables.rest.ready.pop() {
            self.start_frames(port);
        }
        if !self.context.dropped.0.is_empty() {
            for &(frame, cause) in &self.context.dropped.0 {
                let heard_at = now + self.context.time_to_hear(cause);
                (self.network.links).set_alarm(heard_at, Alarm::Resend(frame, cause));
            }
            self.context.dropped.0.clear();
        }
    }

    /// Gives the lanes of a link their turns until it is busy, and sets an alarm if any are left.
    fn start_frames(&mut self, port: Port) {
        let (network, context) = (&mut self.network, &mut self.context);
        while context.tables.lanes().is_wanted(port) {
            let link = network.links.at(port.index());
            let free_at = link.cable.timed().free_at();
            if free_at > network.links.now() {
                if !std::mem::replace(&mut context.tables.ports[port.index()].awaits_link, true) {
                    network.links.set_alarm(free_at, Alarm::LinkFree(port));
                }
                return;
            }
            let Some(lane) = context.tables.lanes().next_turn(port) else {
                return;
            };
            match network.links.node(port.node) {
                _ if !link.has_carrier() => {}
                NodeRef::Switch(switch) => {
                    network.with_switch(switch, context, |switch, ports, context| {
                        switch.forward((port, lane), ports, context);
                    });
                }
                NodeRef::Host(host) => {
                    if network.with_host(host, context, |h, ports, x| h.send_frame(lane, ports, x))
                    {
                        network.start_fault_clock();
                    }
                }
            }
        }
    }

    fn reroute(&mut self) {
        let (network, context) = (&mut self.network, &mut self.context);
        self.is_reroute_due = false;
        context.is_settled = network.booting().is_empty();
        let cables = network.links.iter().step_by(2);
        let is_up: Vec<_> = cables.map(|(_, link)| link.has_carrier()).collect();
        context.routing.cables_changed(&is_up);
        context.ahead.clear();
        context.epoch.0 += 1;
        let epoch = context.epoch;
        for id in self.topology.switch_ids() {
            network.with_switch(id, context, |switch, ports, context| {
                switch.drive(ports, context, |router| router.adopt_epoch(epoch));
            });
        }
        for id in self.topology.host_ids().take(network.hosts().len()) {
            network.with_host(id, context, |host, ports, x| host.adopt_epoch(ports, x));
        }
    }

    /// How many frames have reached their hosts.
    pub(crate) fn frames_delivered(&self) -> u64 {
        self.context.counters.frames
    }

    /// The bytes that each link has carried, and how long that took it.
    pub(crate) fn link_loads(&self) -> impl Iterator<Item = (u64, Duration)> {
        let cables = self
            .network
            .links
            .iter()
            .map(|(_, link)| link.cable.timed());
        cables.map(|cable| (cable.bytes(), cable.busy()))
    }

    /// What has happened, where `planned` messages should have been delivered.
    pub(crate) fn outcome(mut self, planned: u64) -> Outcome {
        for switch in self.network.switches() {
            self.context.counters.add_router(switch.router.counters());
        }
        let (links, counters) = (&self.network.links, &self.context.counters);
        let blocked = links.iter().filter(|&(id, _)| {
            links.from(id).node().is_some_and(|(node, port)| {
                let port = links.port_index(links.node_index(node), port);
                counters.finished() < planned
                    && self.context.tables.ports[port].router.waiting() > 0
            })
        });
        let blocked_links: Vec<_> = blocked.map(|(id, _)| self.link_use(id)).collect();
        let used = links
            .iter()
            .filter(|(_, link)| link.cable.timed().bytes() > 0);
        let mut hottest: Vec<_> = used.map(|(id, _)| id).collect();
        hottest.sort_by_key(|&id| Reverse(links.get(id).cable.timed().busy()));
        hottest.truncate(HOTTEST_LINKS);
        let link_retransmits: u64 = links.iter().map(|(_, link)| link.cable.retransmits()).sum();

        let fault_clock = (self.network.first_frame_at()).map(|start| links.now() - start);
        let not_reached = self.context.options.faults.iter().filter(|fault| {
            matches!(fault, Fault::Cut { at, .. } | Fault::Reboot { at, .. } if Some(*at) > fault_clock)
        });
        let elapsed_ns = counters.last_delivery.as_nanos();
        let bytes = counters.delivered as f64 * f64::from(self.context.options.size);
        Outcome {
            messages_planned: planned,
            messages_sent: counters.sent,
            messages_delivered: counters.delivered,
            messages_unreachable: counters.unreachable,
            deadlocked: !blocked_links.is_empty(),
            blocked_links,
            elapsed_ns,
            bytes_per_second: bytes * 1e9 / elapsed_ns.max(1) as f64,
            latency_ns: counters.latency(),
            hottest_links: hottest.into_iter().map(|id| self.link_use(id)).collect(),
            channels_opened: counters.opened,
            channels_revoked: counters.revoked,
            retransmits: link_retransmits + counters.resent,
            frames_turned_back: counters.turned_back,
            reroutes: self.context.epoch.0,
            faults_not_reached: not_reached.map(Fault::to_string).collect(),
        }
    }

    fn link_use(&self, id: LinkId) -> LinkUse {
        let [from, to] = id.ends(self.topology);
        let name = |end: End| self.topology.node(end.node).name().to_owned();
        let cable = self.network.links.get(id).cable.timed();
        let elapsed = (self.context.counters.last_delivery - Instant::ZERO).max(cable.busy());
        LinkUse {
            from: name(from),
            port: from.port.0,
            to: name(to),
            bytes: cable.bytes(),
            utilisation: (cable.busy()).div_duration_f64(elapsed.max(Duration::from_nanos(1))),
        }
    }
}
