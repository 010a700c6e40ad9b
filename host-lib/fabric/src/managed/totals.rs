//! Gathers the counters of every part into [`Stats`].

use pioneer_net::{Attachment, HostStats, LinkId, LinkStats, NodeRef, Stats, SwitchStats};
use pioneer_protocol::management::LinkCounters;
use pioneer_protocol::{HostId, Instant};

use super::nodes::{Medium, Nodes};
use crate::SwitchId;

/// The counts that no node has: direct traffic, and what switches counted before they rebooted.
pub(super) struct Totals {
    switches: Vec<SwitchStats>,
    links: Vec<LinkTotals>,
}

#[derive(Clone, Copy, Default)]
struct LinkTotals {
    frames: u64,
    bytes: u64,
    retransmits: u64,
}

/// How the sending end of a link stands.
#[derive(Default)]
struct Sender {
    channels: u64,
    waiting: u64,
    counters: LinkCounters,
}

impl Totals {
    pub(super) fn new(nodes: &Nodes) -> Self {
        Self {
            switches: vec![SwitchStats::default(); nodes.net.switches().len()],
            links: vec![LinkTotals::default(); 2 * nodes.media.len()],
        }
    }

    /// Adds frames and bytes to the links of a pair's present route.
    pub(super) fn add(&mut self, nodes: &Nodes, [from, to]: [HostId; 2], frames: u64, bytes: u64) {
        for link in nodes.route_links(from, to) {
            self.links[link.index()].frames += frames;
            self.links[link.index()].bytes += bytes;
        }
    }

    /// Takes over what a switch has counted, just before it forgets.
    pub(super) fn note_reboot(&mut self, nodes: &Nodes, switch: SwitchId) {
        self.switches[switch.index()] = self.switch_stats(nodes, switch);
        self.switches[switch.index()].reboots += 1;
        for (_, link) in nodes.net.links.leaving(NodeRef::Switch(switch)) {
            let counters = sender(nodes, link).counters;
            self.links[link.index()].frames += counters.frames_sent;
            self.links[link.index()].retransmits += counters.retransmits;
        }
    }

    pub(super) fn stats(&self, nodes: &Nodes) -> Stats {
        let Nodes { net, control, .. } = nodes;
        let switches = nodes.topology.switch_ids().filter(|&id| control.runs(id));
        let links = net.links.iter().filter(|&(id, _)| nodes.sends(id));
        let hosts = nodes.topology.host_ids().take(control.hosts_in_use);
        let mut stats = Stats::default();
        stats.version = Stats::VERSION;
        stats.seconds = (net.links.now() - Instant::ZERO).as_secs_f64();
        stats.reroutes = control.reroutes();
        stats.epoch = control.epoch().0;
        stats.switches = switches.map(|id| self.switch_stats(nodes, id)).collect();
        stats.links = links.map(|(id, _)| self.link_stats(nodes, id)).collect();
        stats.hosts = hosts.filter_map(|host| host_stats(nodes, host)).collect();
        stats.sum();
        stats
    }

    fn switch_stats(&self, nodes: &Nodes, id: SwitchId) -> SwitchStats {
        let counters = nodes.net.switches()[id.index()].counters();
        let mut stats = self.switches[id.index()].clone();
        stats.name = nodes.topology.node(id).name().to_owned();
        stats.up = !nodes.net.booting().contains(&id);
        (stats.channels, stats.waiting) = (0, 0);
        for (_, link) in nodes.net.links.leaving(NodeRef::Switch(id)) {
            let port = sender(nodes, link);
            stats.channels += port.channels;
            stats.waiting += port.waiting;
        }
        stats.tokens += counters.tokens;
        stats.waits += counters.waited;
        stats.revocations += counters.revoked;
        stats.refusals += counters.refused;
        stats.setup_timeouts += counters.setup_timeouts;
        stats.stale_messages += counters.stale;
        stats
    }

    fn link_stats(&self, nodes: &Nodes, id: LinkId) -> LinkStats {
        let (totals, cable) = (self.links[id.index()], &nodes.net.links.get(id).cable);
        let (sender, medium) = (sender(nodes, id), nodes.media[id.cable().index()]);
        let (bytes, errors) = match medium {
            Medium::Wire => (sender.counters.bytes_sent, sender.counters.damaged),
            _ => (cable.bytes, cable.errors),
        };
        let mut stats = LinkStats::default();
        [(stats.from, stats.from_port), (stats.to, stats.to_port)] = (id.ends(&nodes.topology))
            .map(|end| (nodes.topology.node(end.node).name().to_owned(), end.port.0));
        stats.medium = String::from(match medium {
            Medium::Crosspoint => "crosspoint",
            Medium::Bytes => "bytes",
            Medium::Wire => "wire",
            Medium::Tcp | Medium::Elsewhere | Medium::Unused => "tcp",
        });
        stats.up = nodes.control.is_up(id.cable());
        stats.channels = sender.channels;
        stats.waiting = sender.waiting;
        stats.frames = totals.frames + sender.counters.frames_sent;
        stats.bytes = totals.bytes + bytes;
        stats.retransmits = totals.retransmits + sender.counters.retransmits;
        stats.errors = errors;
        // A board's link may go down and come back between two polls.
        stats.downs = (nodes.control.downs(id.cable())).max(sender.counters.downs);
        stats
    }
}

fn host_stats(nodes: &Nodes, host: HostId) -> Option<HostStats> {
    let channels = nodes.channels(host)?;
    let (counters, adapter) = (channels.counters(), nodes.topology.host(host).adapter);
    let mut stats = HostStats::default();
    stats.host = host.0;
    stats.name = nodes.topology.node(adapter).name().to_owned();
    stats.frames = counters.frames;
    stats.channels = channels.lanes_held().0 as u64;
    stats.waiting = channels.waiting() as u64;
    stats.channels_opened = counters.channels_opened;
    stats.channels_revoked = counters.channels_revoked;
    stats.refusals = counters.refusals;
    stats.retransmits = counters.retransmits;
    stats.rejected_frames = counters.rejected_frames;
    Some(stats)
}

fn sender(nodes: &Nodes, link: LinkId) -> Sender {
    match nodes.net.links.from(link) {
        Attachment::Switch(switch, port) => {
            let report = nodes.net.switches()[switch.index()].port_report(port);
            Sender {
                channels: report.outgoing.into(),
                waiting: report.waiting.into(),
                counters: report.link,
            }
        }
        Attachment::Host(host) => {
            let (channels, port) = (nodes.channels(host), nodes.port(host));
            Sender {
                channels: channels.map_or(0, |channels| channels.lanes_held().0 as u64),
                waiting: channels.map_or(0, |channels| channels.waiting() as u64),
                counters: port.map(|port| *port.link().counters()).unwrap_or_default(),
            }
        }
        Attachment::Unused => Sender::default(),
    }
}
