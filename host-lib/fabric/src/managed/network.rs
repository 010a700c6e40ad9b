//! All that an owner can do with a managed network.

use std::collections::VecDeque;

use pioneer_firmware::router::PortLane;
use pioneer_net::cable::Signal;
use pioneer_net::nodes::{NicNode, Output, SwitchNode};
use pioneer_net::{Change, Event, Impairment, LinkId, Node, Ports, Stats};
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::Query;
use pioneer_protocol::token::ChannelId;
use pioneer_protocol::{HostId, Instant, PortId};

use super::boards::{BoardPoller, POLL_PERIOD, polled_switch};
use super::build;
use super::config::Config;
use super::control::ControlPlane;
use super::error::{Alert, Error};
use super::nodes::{Medium, Nodes, cables_named};
use super::totals::Totals;
use crate::{CableId, Rates, SwitchId, Topology};

/// Queries with lower numbers are the manager's own polls.
const FIRST_QUERY: u32 = 1 << 31;

/// A fabric, or this machine's part of one.
///
/// Call [`advance`](Self::advance) after anything else that takes `&mut self`, and at
/// [`next_deadline`](Self::next_deadline); then take the [outputs](Self::next_output) and the
/// [alerts](Self::next_alert). A host that has no NIC on this machine sends and receives nothing.
pub struct ManagedNetwork {
    nodes: Nodes,
    totals: Totals,
    has_external_boards: bool,
    /// One for each switch, if the manager polls them.
    pollers: Vec<BoardPoller>,
    outputs: VecDeque<Output>,
    alerts: VecDeque<Alert>,
    queries: u32,
    is_paused: bool,
}

/// Building and running.
impl ManagedNetwork {
    /// The fabric at time zero.
    ///
    /// # Errors
    ///
    /// If the settings do not fit together, the hosts cannot be routed without a credit loop, or a
    /// fault names nothing that this process can reach.
    pub fn new(mut config: Config) -> Result<Self, Error> {
        let mut nodes = build::nodes(&mut config)?;
        let has_external_boards = config.boards.are_external();
        let mut pollers = Vec::new();
        if has_external_boards && config.is_cabling_known {
            for switch in nodes.topology.switch_ids() {
                pollers.push(BoardPoller::default());
                nodes.net.links.set_alarm(Instant::ZERO, switch);
            }
        }
        Ok(Self {
            totals: Totals::new(&nodes),
            nodes,
            has_external_boards,
            pollers,
            outputs: VecDeque::new(),
            alerts: VecDeque::new(),
            queries: 0,
            is_paused: false,
        })
    }

    /// Moves the clock forward, and handles nothing. Do so before an input from the real world.
    pub fn set_time(&mut self, now: Instant) {
        self.nodes.net.set_time(now);
    }

    /// Does everything that is due at `now`, until nothing more is.
    pub fn advance(&mut self, now: Instant) {
        self.set_time(now);
        let now = self.now();
        while !self.is_paused {
            self.sift_outputs();
            self.follow_manager();
            let Some(mut batch) = self.nodes.net.pop_due() else {
                let control = &mut self.nodes.control;
                self.alerts.extend(control.end_start(now));
                self.alerts.extend(control.take_split_alert(now));
                break;
            };
            for event in batch.drain(..) {
                match event {
                    Event::Fault(change) => self.apply(change),
                    Event::Alarm(switch) => {
                        self.poll_board(switch);
                        self.nodes.net.links.set_alarm(now + POLL_PERIOD, switch);
                    }
                    event => self
                        .nodes
                        .with_net(|net, context| net.handle(event, context)),
                }
            }
            self.nodes.net.recycle(batch);
        }
        self.sift_outputs();
    }

    /// The network's time.
    pub fn now(&self) -> Instant {
        self.nodes.net.links.now()
    }

    /// When [`advance`](Self::advance) next has work, which may be now.
    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.nodes.net.next_deadline(),
            self.nodes.control.next_deadline(),
        ];
        let first = deadlines.into_iter().flatten().min()?;
        (!self.is_paused).then(|| first.max(self.now()))
    }

    /// The oldest output that has not been taken.
    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// The oldest alert that has not been taken.
    pub fn next_alert(&mut self) -> Option<Alert> {
        self.alerts.pop_front()
    }

    /// Adds an alert about something beyond the network, such as a board's serial port.
    pub fn raise(&mut self, alert: Alert) {
        self.alerts.push_back(alert);
    }

    /// Stops or restarts the firmware in this process. Crosspoints stay as they are meanwhile.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Acts on the outputs that are for the manager, and keeps the rest for the owner.
    fn sift_outputs(&mut self) {
        while let Some(output) = self.nodes.outputs.pop_front() {
            match output {
                Output::LinkState { cable, is_up } => self.nodes.control.observe(cable, is_up),
                Output::FirstFrame => self.start_fault_clock(),
                Output::Reply { number, reply, .. } if number < FIRST_QUERY => {
                    if let Some(poller) = self.pollers.get_mut(polled_switch(number).index()) {
                        let alert = poller.hear(&mut self.nodes, number, *reply);
                        self.alerts.extend(alert);
                    }
                }
                output => self.outputs.push_back(output),
            }
        }
    }

    /// Gives every node the epoch of new routes, if the cables have changed.
    fn follow_manager(&mut self) {
        let Some(epoch) = self.nodes.control.reroute(self.now()) else {
            return;
        };
        for switch in self.nodes.topology.switch_ids() {
            (self.nodes).with_firmware(switch, |firmware, out| firmware.set_epoch(epoch, out));
            self.poll_board(switch);
        }
        for host in self.nodes.topology.host_ids() {
            (self.nodes).with_channels(host, |channels| channels.set_epoch(epoch));
        }
    }

    fn poll_board(&mut self, switch: SwitchId) {
        if let Some(poller) = self.pollers.get_mut(switch.index()) {
            self.alerts.extend(poller.poll(&mut self.nodes, switch));
        }
    }
}

/// Looking.
impl ManagedNetwork {
    /// The switches, hosts and cables.
    pub fn topology(&self) -> &Topology {
        &self.nodes.topology
    }

    /// The NICs, by host.
    pub fn nics(&self) -> &[NicNode] {
        self.nodes.net.hosts()
    }

    /// The switches, by id.
    pub fn switches(&self) -> &[SwitchNode] {
        self.nodes.net.switches()
    }

    /// The cables that join two nodes, here or on other machines.
    pub fn cables(&self) -> impl Iterator<Item = CableId> {
        let cables = (0..).map(CableId).zip(&self.nodes.media);
        cables.filter_map(|(cable, &medium)| (medium != Medium::Unused).then_some(cable))
    }

    /// What this machine knows of the cables and of the other machines.
    pub fn control(&self) -> &ControlPlane {
        &self.nodes.control
    }

    /// The same, to exchange reports with other machines.
    pub fn control_mut(&mut self) -> &mut ControlPlane {
        &mut self.nodes.control
    }

    /// The counters of this machine's part of the fabric. The network does not know of messages, nor
    /// of the frames of direct pairs: add those to [`Stats::hosts`], and call [`Stats::sum`].
    pub fn stats(&self) -> Stats {
        self.totals.stats(&self.nodes)
    }
}

/// The hosts' side: channels for direct pairs, and streams for framed ones.
impl ManagedNetwork {
    /// Asks for a channel for a direct pair. The request stands until [`Output::Granted`].
    pub fn request_channel(&mut self, source: HostId, destination: HostId) {
        if self.control().is_direct(source, destination) {
            (self.nodes).with_channels(source, |channels| channels.want(destination));
        }
    }

    /// A frame has gone on `channel`, so the channel may be revoked. One that has closed meanwhile
    /// is ignored.
    pub fn channel_used(&mut self, host: HostId, channel: ChannelId) {
        let channels = self.nodes.channels(host);
        if channels.is_some_and(|channels| channels.is_open(channel)) {
            let (now, lane, at) = (self.now(), channel.lane, self.topology().host(host));
            let gate = PortLane {
                port: at.port,
                lane,
            };
            (self.nodes).with_firmware(at.switch, |switch, out| {
                switch.first_frame_passed(gate, out)
            });
            (self.nodes).with_channels(host, |channels| channels.used(now, lane));
        }
    }

    /// Cancels the open channel from `source` to `destination`, behind its last frame.
    pub fn close_channel(&mut self, source: HostId, destination: HostId) {
        (self.nodes).with_channels(source, |channels| channels.close(destination));
    }

    /// Adds traffic of a direct pair to the links of the pair's present route.
    pub fn account(&mut self, source: HostId, destination: HostId, frames: u64, bytes: u64) {
        if self.control().is_direct(source, destination) {
            (self.totals).add(&self.nodes, [source, destination], frames, bytes);
        }
    }

    /// How many bytes [`stream_write`](Self::stream_write) would take now.
    pub fn stream_room(&self, source: HostId, destination: HostId) -> usize {
        let is_framed = destination.index() < self.nics().len()
            && !self.control().is_direct(source, destination);
        let port = self.nodes.port(source).filter(|_| is_framed);
        port.map_or(0, |port| port.room(destination))
    }

    /// Adds as much of `bytes` as fits to the stream of a framed pair, and says how much.
    pub fn stream_write(&mut self, source: HostId, destination: HostId, bytes: &[u8]) -> usize {
        let (now, count) = (
            self.now(),
            bytes.len().min(self.stream_room(source, destination)),
        );
        if count > 0 {
            (self.nodes).with_port(source, |port| {
                _ = port.write(now, destination, &bytes[..count])
            });
        }
        count
    }

    /// Whether all that `source` has written is at the NIC of `destination`.
    pub fn stream_is_idle(&self, source: HostId, destination: HostId) -> bool {
        (self.nodes.port(source)).is_none_or(|port| port.is_idle(destination))
    }

    /// All that has reached `destination` from `source` and is not yet consumed.
    pub fn stream_peek(&self, destination: HostId, source: HostId) -> &[u8] {
        (self.nodes.port(destination)).map_or(&[], |port| port.peek(source))
    }

    /// Drops `count` bytes from the front of [`stream_peek`](Self::stream_peek), so that `source`
    /// may send more.
    pub fn stream_consume(&mut self, destination: HostId, source: HostId, count: usize) {
        (self.nodes).with_port(destination, |port| port.consume(source, count));
    }

    /// Sends a management query from a host on a byte link, and gives the number that its
    /// [`Output::Reply`] will have. Either may be lost.
    pub fn query(&mut self, host: HostId, path: Path, query: Query) -> u32 {
        self.queries = self.queries.wrapping_add(1);
        let number = FIRST_QUERY | self.queries;
        (self.nodes).with_port(host, |port| port.query(path, number, query));
        number
    }
}

/// The far side of cables that run on beyond this process, to a board or another machine.
impl ManagedNetwork {
    /// Puts what an external switch has sent from `port` on that port's cable, if it has one.
    pub fn send_from(&mut self, switch: SwitchId, port: PortId, bytes: Vec<u8>) {
        (self.nodes).with_switch(switch, |_, ports, _| ports.send(port, Signal::Bytes(bytes)));
    }

    /// Takes the bytes that have reached `port` of an external switch.
    pub fn take_arrived(&mut self, switch: SwitchId, port: PortId) -> Option<Vec<u8>> {
        Some(self.take_pieces(switch, port)?.concat())
    }

    /// As [`take_arrived`](Self::take_arrived), in the pieces in which they came.
    #[doc(hidden)]
    pub fn take_pieces(&mut self, switch: SwitchId, port: PortId) -> Option<Vec<Vec<u8>>> {
        self.nodes.with_switch(switch, |node, _, _| match node {
            SwitchNode::External(external) => external.arrived.remove(&port),
            SwitchNode::Local(_) => None,
        })
    }

    /// Says whether a cable to another machine has a connection.
    pub fn set_connected(&mut self, cable: CableId, is_connected: bool) {
        (self.nodes).with_net(|net, context| net.set_connected(cable, is_connected, context));
    }

    /// Whether `cable` is not cut, and no switch at its ends is booting.
    pub fn is_intact(&self, cable: CableId) -> bool {
        self.nodes.net.is_intact(cable)
    }
}

/// Faults. Each method fails if it names nothing that this process can reach.
impl ManagedNetwork {
    /// A direct pair has sent a data frame. The times of planned faults run from the first such
    /// call, or from the first frame of a stream.
    pub fn start_fault_clock(&mut self) {
        self.nodes.net.start_fault_clock();
    }

    /// Cuts every cable between two nodes, given as in `s0-s1`, until it is repaired.
    pub fn cut(&mut self, between: &str) -> Result<(), Error> {
        let cables = cables_named(self.topology(), &self.nodes.media, between)?;
        (cables.into_iter()).try_for_each(|cable| self.set_plugged(cable, false))
    }

    /// Mends every cable between two nodes.
    pub fn repair(&mut self, between: &str) -> Result<(), Error> {
        let cables = cables_named(self.topology(), &self.nodes.media, between)?;
        (cables.into_iter()).try_for_each(|cable| self.set_plugged(cable, true))
    }

    /// Cuts or repairs one cable.
    pub fn set_plugged(&mut self, cable: CableId, is_plugged: bool) -> Result<(), Error> {
        self.nodes.check_reach(cable)?;
        self.apply(match is_plugged {
            true => Change::Repair(cable),
            false => Change::Cut(cable),
        });
        Ok(())
    }

    /// Reboots the switch called `name`, which forgets everything and is back within a second.
    pub fn reboot(&mut self, name: &str) -> Result<(), Error> {
        let switch = self.topology().switch_named(name).map_err(Error::new)?;
        if !self.control().runs(switch) {
            let machine = self.control().machine_of(switch);
            return Err(Error::new(format!(
                "switch \"{name}\" runs on machine {machine}: reboot it there"
            )));
        }
        self.apply(Change::Reboot(switch));
        Ok(())
    }

    /// Sets how a byte cable misbehaves, in place of any loss and corruption.
    pub fn impair(&mut self, cable: CableId, impairment: Impairment) -> Result<(), Error> {
        self.nodes.check_reach(cable)?;
        if self.nodes.media[cable.index()] == Medium::Crosspoint {
            return Err(Error::new(
                "a crosspoint's cables carry no bytes: use relay or qemu boards",
            ));
        }
        let rate = (impairment.bytes_per_second).map(|rate| rate.saturating_mul(8));
        for link in LinkId::both(cable) {
            let cable = self.nodes.net.links.cable_mut(link);
            cable.impairment = impairment;
            cable.inner.set_speed(rate, impairment.latency);
        }
        Ok(())
    }

    /// Slows the cables to `rates` if they carry the data frames, and says whether they do.
    pub fn slow_down(&mut self, rates: Rates) -> bool {
        let (topology, is_framed) = (self.topology(), !self.control().has_direct_pairs());
        let cables = (0..).map(CableId).zip(rates.of_cables(topology));
        let links = cables.flat_map(|(cable, rate)| LinkId::both(cable).map(|link| (link, rate)));
        // A cable between machines is slowed by its sender alone.
        let own: Vec<_> = links
            .filter(|&(link, _)| is_framed && self.nodes.sends(link))
            .collect();
        for (link, rate) in own {
            let cable = self.nodes.net.links.cable_mut(link);
            cable.impairment.bytes_per_second = Some(rate / 8);
            cable.inner.set_speed(Some(rate), cable.impairment.latency);
        }
        is_framed
    }

    /// The links of a pair's present route.
    pub fn route_links(&self, source: HostId, destination: HostId) -> Vec<LinkId> {
        self.nodes.route_links(source, destination)
    }

    fn apply(&mut self, change: Change) {
        if let Change::Reboot(switch) = change {
            if !self.control().runs(switch) || self.nodes.net.booting().contains(&switch) {
                return;
            }
            self.totals.note_reboot(&self.nodes, switch);
            if self.has_external_boards {
                (self.nodes).with_switch(switch, |board, _, context| board.reboot(context));
                return self.nodes.outputs.push_back(Output::Reset(switch));
            }
        }
        for cable in self
            .nodes
            .with_net(|net, context| net.apply(change, context))
        {
            // Boards have to find a dead cable by its silence, as they would a real one.
            let is_ours = self.nodes.check_reach(cable).is_ok() && !self.has_external_boards;
            if is_ours && !self.is_intact(cable) {
                self.nodes.control.give_up_on(cable);
            }
        }
    }
}
