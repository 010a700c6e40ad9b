//! Gathering the counters of every part into [`Stats`].

use pioneer_fabric::{End, SwitchId};
use pioneer_nic::Routing;
use pioneer_protocol::management::{LinkCounters, RouterCounters};
use pioneer_protocol::{HostId, Instant};

use super::cabling::{Attachment, LinkId, Medium};
use super::hosts::Nic;
use super::switches::Firmware;
use super::{HostStats, LinkStats, Network, Stats, SwitchStats};

/// How the sending end of a link stands.
#[derive(Default)]
struct Sending {
    channels: u64,
    waiting: u64,
    counters: LinkCounters,
}

impl Network {
    /// Adds traffic of a direct pair to the links of the pair's present route.
    pub(crate) fn account(&mut self, source: HostId, destination: HostId, frames: u64, bytes: u64) {
        let request = self
            .is_direct(source, destination)
            .then(|| self.supervisor.request(source, destination));
        let Some(request) = request.flatten() else {
            return;
        };
        let exits = self.supervisor.exits(source, &request.route);
        let mut links: Vec<_> = exits
            .filter_map(|exit| self.cabling.leaving(exit.switch()?, exit.port))
            .collect();
        links.push(self.cabling.leaving_host(source));
        for id in links {
            let link = self.cabling.link_mut(id);
            link.frames += frames;
            link.bytes += bytes;
        }
    }

    /// The counters of this machine's part of the fabric. The network does not know of messages, nor
    /// of the frames of direct pairs: add those to [`Stats::hosts`], and call [`Stats::sum`].
    pub fn stats(&self) -> Stats {
        let switches = self
            .topology
            .switch_ids()
            .filter(|&switch| self.supervisor.runs(switch));
        let links = self.cabling.cables().into_iter().flat_map(LinkId::both);
        let links = links.filter(|&id| {
            self.supervisor
                .runs(self.switch_at(self.cabling.link(id).from))
        });
        let tcp = self
            .outside
            .as_ref()
            .and_then(|outside| outside.tcp.as_ref());
        let mut stats = Stats {
            version: Stats::VERSION,
            seconds: (self.now - Instant::ZERO).as_secs_f64(),
            reroutes: self.supervisor.reroutes(),
            turned_away: tcp.map_or(0, |tcp| tcp.turned_away()),
            epoch: self.supervisor.epoch().0,
            switches: switches.map(|switch| self.switch_stats(switch)).collect(),
            links: links.map(|link| self.link_stats(link)).collect(),
            hosts: (0..)
                .map(HostId)
                .zip(&self.nics)
                .filter_map(|(host, nic)| self.host_stats(host, nic))
                .collect(),
            ..Stats::default()
        };
        stats.sum();
        stats
    }

    /// Takes over what a switch has counted, just before it forgets.
    pub(super) fn keep_counts(&mut self, switch: SwitchId) {
        self.switches[switch.index()].past = self.switch_stats(switch);
        for id in self.cabling.links_of(switch).collect::<Vec<_>>() {
            let counters = self.sending(self.cabling.link(id).from).counters;
            let link = self.cabling.link_mut(id);
            link.frames += counters.frames_sent;
            link.retransmits += counters.retransmits;
        }
        if let Some(external) = self.external(switch) {
            external.counters = RouterCounters::default();
            external.ports.clear();
        }
    }

    fn switch_stats(&self, id: SwitchId) -> SwitchStats {
        let switch = &self.switches[id.index()];
        let counters = match &switch.firmware {
            Firmware::External(external) => external.counters,
            firmware => firmware
                .router()
                .map(|router| *router.counters())
                .unwrap_or_default(),
        };
        let ports = self
            .cabling
            .links_of(id)
            .map(|link| self.sending(self.cabling.link(link).from));
        let (channels, waiting) = ports.fold((0, 0), |sum, port| {
            (sum.0 + port.channels, sum.1 + port.waiting)
        });
        let past = &switch.past;
        SwitchStats {
            name: self.topology.node(id).name().to_owned(),
            up: switch.is_powered,
            channels,
            waiting,
            tokens: past.tokens + counters.tokens,
            waits: past.waits + counters.waited,
            revocations: past.revocations + counters.revoked,
            refusals: past.refusals + counters.refused,
            setup_timeouts: past.setup_timeouts + counters.setup_timeouts,
            stale_messages: past.stale_messages + counters.stale,
            reboots: past.reboots,
        }
    }

    fn link_stats(&self, id: LinkId) -> LinkStats {
        let link = self.cabling.link(id);
        let [from, to] = [link.from, link.to].map(|end| match end {
            Attachment::Switch(switch, port) => End::new(switch, port),
            Attachment::Host(host) => End::new(
                self.topology.host(host).adapter,
                self.topology.host(host).adapter_port,
            ),
        });
        let Sending {
            channels,
            waiting,
            counters,
        } = self.sending(link.from);
        let medium = match link.medium {
            Medium::Crosspoint => "crosspoint",
            Medium::Bytes => "bytes",
            Medium::Wire => "wire",
            Medium::Tcp | Medium::Elsewhere => "tcp",
        };
        LinkStats {
            from: self.topology.node(from.node).name().to_owned(),
            from_port: from.port.0,
            to: self.topology.node(to.node).name().to_owned(),
            to_port: to.port.0,
            medium: medium.to_owned(),
            up: self.supervisor.is_up(id.cable()),
            channels,
            waiting,
            frames: link.frames + counters.frames_sent,
            bytes: link.bytes
                + link
                    .wire
                    .as_ref()
                    .map_or(counters.bytes_sent, |wire| wire.bytes()),
            retransmits: link.retransmits + counters.retransmits,
            errors: link
                .wire
                .as_ref()
                .map_or(counters.damaged, |wire| wire.errors()),
            // A board's link may go down and come back between two of the manager's questions.
            downs: self.supervisor.downs(id.cable()).max(counters.downs),
        }
    }

    fn host_stats(&self, host: HostId, nic: &Nic) -> Option<HostStats> {
        let channels = nic.channels()?;
        let counters = channels.counters();
        Some(HostStats {
            host: host.0,
            name: self
                .topology
                .node(self.topology.host(host).adapter)
                .name()
                .to_owned(),
            payload_bytes: 0,
            frames: counters.frames,
            channels: channels.lanes_held().0 as u64,
            waiting: channels.waiting() as u64,
            channels_opened: counters.channels_opened,
            channels_revoked: counters.channels_revoked,
            refusals: counters.refusals,
            retransmits: counters.retransmits,
            rejected_frames: counters.rejected_frames,
        })
    }

    fn sending(&self, end: Attachment) -> Sending {
        let (switch, port) = match end {
            Attachment::Switch(switch, port) => (switch, port),
            Attachment::Host(host) => {
                let channels = self.nics[host.index()].channels();
                return Sending {
                    channels: channels.map_or(0, |channels| channels.lanes_held().0 as u64),
                    waiting: channels.map_or(0, |channels| channels.waiting() as u64),
                    counters: self
                        .port(host)
                        .map(|port| *port.link().counters())
                        .unwrap_or_default(),
                };
            }
        };
        let firmware = &self.switches[switch.index()].firmware;
        let status = firmware
            .router()
            .map(|router| router.port_status(port))
            .unwrap_or_default();
        let (channels, waiting, counters) = match firmware {
            Firmware::External(external) => {
                let report = external.ports.get(&port).copied().unwrap_or_default();
                (report.outgoing, report.waiting, report.link)
            }
            Firmware::Relay(relay) => (
                status.outgoing,
                status.waiting,
                *relay.link(port).counters(),
            ),
            Firmware::Crosspoint(_) | Firmware::Remote => {
                (status.outgoing, status.waiting, LinkCounters::default())
            }
        };
        Sending {
            channels: channels.into(),
            waiting: waiting.into(),
            counters,
        }
    }
}
