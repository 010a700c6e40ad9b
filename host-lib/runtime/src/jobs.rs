//! Sees ranks in and out: gives them NICs, sends what they leave behind, and clears up between jobs.

use std::io;
use std::num::NonZero;
use std::time::Duration;

use pioneer_fabric::managed::{Alert, ManagedNetwork};
use pioneer_protocol::HostId;
use pioneer_protocol::nic::Loss;
use pioneer_soft_nic::{AttachRequest, HostChoice, PeerPath, Stepping, refuse};
use tracing::{debug, info};

use crate::nics::Nics;
use crate::ranks::{PendingAttach, RankState, Ranks};
use crate::waiting::AbsentRanks;

/// How long a process that finds no free host waits for the last job to end, if its own rank in that
/// job has ended already.
const SUCCESSION_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Jobs {
    pub(crate) ranks: Ranks,
    /// Ranks that have exited, each with the peers that have not heard of it yet.
    exited: Vec<(HostId, Vec<HostId>)>,
    /// Set while the last job's streams drain, before the next job gets the NICs.
    is_draining: bool,
    /// How many ranks the job has, or zero if its launcher does not say.
    size: u32,
    cores: usize,
    absent: AbsentRanks,
}

impl Jobs {
    pub(crate) fn new(ranks: Ranks) -> Self {
        Self {
            ranks,
            exited: Vec::new(),
            is_draining: false,
            size: 0,
            cores: std::thread::available_parallelism().map_or(1, NonZero::get),
            absent: AbsentRanks::default(),
        }
    }

    /// Deals with exits and attach requests, and steps the NICs of ranks that are away.
    pub(crate) fn tick(&mut self, nics: &mut Nics, network: &mut ManagedNetwork) -> io::Result<()> {
        self.note_exits(nics, network);
        self.announce_exits(nics, network);
        self.attach_pending(nics, network)?;
        let mut attached = 0_usize;
        for host in self.ranks.hosts_in(RankState::Attached) {
            attached += 1;
            nics.backplane.remote(host).hand_over();
            let (is_away, backplane) = (nics.is_away(host), &mut nics.backplane);
            // A rank that only sends to other peers is away from its backlog too.
            if backplane.has_backlog(host) || (is_away && backplane.is_ringing(host)) {
                backplane.serve(host, true);
            }
            nics.activity[host.index()] = Some(backplane.rank_activity(host));
        }
        for host in self.ranks.hosts_in(RankState::Exited) {
            if nics.backplane.has_backlog(host) {
                nics.backplane.serve(host, true);
            }
        }
        nics.backplane
            .set_ranks_per_core(attached.div_ceil(self.cores));
        self.warn_of_absent_ranks(network, attached > 0);
        Ok(())
    }

    fn warn_of_absent_ranks(&mut self, network: &mut ManagedNetwork, is_any_attached: bool) {
        let is_awaited = |&host: &HostId| {
            is_any_attached && host.0 < self.size && network.control().is_local(host)
        };
        let absent = self.ranks.hosts_in(RankState::Absent).filter(is_awaited);
        let absent: Vec<_> = absent.map(HostId::index).collect();
        if let Some(warning) = self.absent.watch(network.now(), &absent) {
            network.raise(Alert::Warning(warning));
        }
    }

    fn note_exits(&mut self, nics: &mut Nics, network: &mut ManagedNetwork) {
        let exits = std::mem::take(&mut self.ranks.exits);
        for &host in &exits {
            debug!(%host, "a rank has exited");
            nics.activity[host.index()] = None;
            nics.discards[host.index()] = true;
            nics.backplane.evict_rank(host);
            nics.backplane.serve(host, true);
            let peers = nics.hosts().filter(|&peer| peer != host);
            self.exited.push((host, peers.collect()));
        }
        if !exits.is_empty() {
            restart_stalled_streams(nics, network);
        }
    }

    /// Tells each peer of an exit once it has been sent all that the rank left for it.
    fn announce_exits(&mut self, nics: &mut Nics, network: &mut ManagedNetwork) {
        for &mut (host, ref mut peers) in &mut self.exited {
            let is_connected = !nics.backplane.remote(host).awaits_first_connection();
            peers.retain(|&peer| {
                if network.control().is_remote_pair(host, peer) {
                    // A peer with a connection hears of it there, behind the last message.
                    if is_connected {
                        network.control_mut().announce_exit(host);
                    }
                    return !is_connected;
                }
                let mut has_undelivered = || {
                    nics.backplane.has_queued(host, peer)
                        || !(network.control().is_direct(host, peer)
                            || nics.is_drained(network, host, peer))
                };
                if self.ranks.state(peer) != RankState::Exited && has_undelivered() {
                    return true;
                }
                if network.control().is_local(peer) {
                    nics.backplane.lose(peer, host, Loss::Exited);
                } else {
                    nics.streams.say_farewell(host, peer);
                    nics.send_stream(network, host, peer);
                }
                false
            });
        }
        self.exited.retain(|(_, peers)| !peers.is_empty());
    }

    fn attach_pending(&mut self, nics: &mut Nics, network: &mut ManagedNetwork) -> io::Result<()> {
        let is_on_one_machine = nics.hosts().all(|host| network.control().is_local(host));
        let is_new = |rank: &PendingAttach| self.starts_next_job(nics, rank.request.host);
        if self.is_draining || (is_on_one_machine && self.ranks.pending.iter().any(is_new)) {
            self.is_draining = true;
            nics.discards.fill(true);
            restart_stalled_streams(nics, network);
            let mut pairs = nics.streams.pairs().into_iter();
            if !pairs.all(|(from, to)| nics.is_drained(network, from, to)) {
                return Ok(());
            }
            info!("the next job gets the NICs");
            nics.reset(network)?;
            self.ranks.forget_exits();
            self.exited.clear();
            self.is_draining = false;
        }
        for mut rank in std::mem::take(&mut self.ranks.pending) {
            let choice = rank.request.choice;
            if choice != HostChoice::Exact && is_on_one_machine {
                let waited = network.now() - *rank.waits_since.get_or_insert(network.now());
                let has_ended = self.ranks.state(rank.request.host) == RankState::Exited;
                match self.free_host(network, rank.request) {
                    Some(host) => rank.request.host = host,
                    // Its parent may wait for it for ever.
                    None if choice == HostChoice::Spawned => {
                        network.raise(Alert::Failed(self.no_free_host(nics)));
                        refuse(&rank.socket, "no host is free");
                        continue;
                    }
                    None if has_ended && waited < SUCCESSION_WAIT => {}
                    None => {
                        refuse(&rank.socket, &self.no_free_host(nics));
                        continue;
                    }
                }
            }
            let host = rank.request.host;
            let refusal = match self.ranks.state(host) {
                _ if !network.control().is_local(host) => "its switch runs on another machine",
                RankState::Attached if choice != HostChoice::Exact => {
                    "another process has this host's NIC, and a fabric on several machines has no \
                     host for a second job or a spawned process"
                }
                RankState::Attached => {
                    "another process has this host's NIC; is each rank's number set?"
                }
                RankState::Exited if is_on_one_machine => {
                    // It is early for the next job.
                    self.ranks.pending.push(rank);
                    continue;
                }
                RankState::Exited => {
                    "a fabric on several machines runs one job, and this rank has ended"
                }
                RankState::Absent
                    if !is_on_one_machine && rank.request.stepping == Stepping::Fabric =>
                {
                    "across machines a NIC must be stepped by its rank"
                }
                RankState::Absent => {
                    self.attach(nics, network, rank)?;
                    continue;
                }
            };
            debug!(%host, refusal, "a rank is refused");
            refuse(&rank.socket, refusal);
        }
        Ok(())
    }

    /// The host for a process that may move: its rank's own, or else one that no rank asks for.
    fn free_host(&self, network: &ManagedNetwork, request: AttachRequest) -> Option<HostId> {
        let Some(peer) = self.ranks.hosts_in(RankState::Attached).next() else {
            return Some(request.host);
        };
        let size = self.size.max(request.ranks);
        (self.ranks.hosts_in(RankState::Absent))
            .filter(|&host| host.0 < self.size || network.control().are_joined(peer, host))
            .min_by_key(|&host| (host != request.host, host.0 < size))
    }

    fn no_free_host(&self, nics: &Nics) -> String {
        let mut reason = format!(
            "no host is free for a spawned process or a second job, as the fabric has {}",
            nics.hosts().count()
        );
        if let ended @ 1.. = self.ranks.hosts_in(RankState::Exited).count() {
            reason +=
                &format!(", of which {ended} are free again only when every process has ended");
        }
        reason
            + ": give `pioneer run` a larger --topology, such as switch:64, or --hosts-per-switch; \
               -n keeps at most 64 hosts spare, and none on boards, so beyond that give it your \
               own launcher instead"
    }

    /// Whether a rank for `host` belongs to a new job, and is not a late one of the last.
    fn starts_next_job(&self, nics: &Nics, host: HostId) -> bool {
        let any = |state: RankState| self.ranks.hosts_in(state).next().is_some();
        let is_awaited = |late: HostId| {
            nics.backplane.has_arrivals(late)
                || self.exited.iter().any(|(_, peers)| peers.contains(&late))
        };
        let is_late = || match self.size {
            0 => self.ranks.hosts_in(RankState::Absent).any(is_awaited),
            size => host.0 < size,
        };
        any(RankState::Exited)
            && !any(RankState::Attached)
            && (self.ranks.state(host) == RankState::Exited || !is_late())
    }

    fn attach(
        &mut self,
        nics: &mut Nics,
        network: &mut ManagedNetwork,
        rank: PendingAttach,
    ) -> io::Result<()> {
        network.control_mut().use_host(rank.request.host);
        let (host, topology) = (rank.request.host, network.topology());
        debug!(%host, "a rank attaches");
        let joins_others = self.ranks.hosts_in(RankState::Attached).next().is_some();
        self.size = match rank.request.choice != HostChoice::Exact && joins_others {
            true => self.size.max(rank.request.ranks),
            false => rank.request.ranks,
        };
        let rate = topology.cable(topology.host(host).cable).rate();
        let path = |peer: HostId| match network.control() {
            control if control.is_remote_pair(host, peer) => PeerPath::Tcp,
            control if peer == host || control.is_direct(host, peer) => PeerPath::Shared,
            _ => PeerPath::Framed,
        };
        // A rank that is gone before the answer shows as an exit.
        let _ = (nics.backplane).admit(&rank.socket, rank.request, rate.unwrap_or_default(), path);
        self.ranks.attach(rank)
    }
}

/// Restarts the streams that stalled on the ring of a rank that will never empty it.
fn restart_stalled_streams(nics: &mut Nics, network: &mut ManagedNetwork) {
    for (from, to) in nics.streams.stalled() {
        nics.receive_stream(network, from, to);
    }
}
