//! Sees ranks in and out: seats them, sends what they leave behind, and clears up between jobs.

use std::io;
use std::num::NonZero;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::Loss;
use pioneer_soft_nic::{Backplane, refuse};

use super::ranks::{Applicant, Seat};
use super::server::Server;

pub(super) struct Jobs {
    /// Each rank's activity at the last tick. If it is the same now, the rank is away.
    activity: Vec<u64>,
    /// Ranks that have exited, each with the peers that have not heard of it yet.
    leavers: Vec<(HostId, Vec<HostId>)>,
    /// Set while the last job's streams drain, before the next job gets the NICs.
    changing: bool,
    /// How many ranks the job has, or zero if its launcher does not say.
    size: u32,
    cores: usize,
    most_memory: u64,
}

impl Jobs {
    pub(super) fn new(hosts: usize) -> Self {
        Self {
            activity: vec![0; hosts],
            leavers: Vec::new(),
            changing: false,
            size: 0,
            cores: std::thread::available_parallelism().map_or(1, NonZero::get),
            most_memory: 0,
        }
    }

    pub(super) fn is_changing(&self) -> bool {
        self.changing
    }

    /// The most shared memory that any job has touched.
    pub(super) fn most_memory(&mut self, backplane: &Backplane) -> u64 {
        self.most_memory = self.most_memory.max(backplane.touched_bytes());
        self.most_memory
    }
}

impl Server {
    pub(super) fn tend_ranks(&mut self) -> io::Result<()> {
        self.see_off_leavers();
        self.seat_applicants()?;
        let mut attached = 0;
        for host in self.ranks.hosts_with(Seat::Attached) {
            attached += 1;
            // A rank that only sends to other peers is away from its backlog too.
            if self.backplane.has_backlog(host)
                || (self.is_away(host) && self.backplane.is_ringing(host))
            {
                self.backplane.serve(host, true);
            }
            self.jobs.activity[host.index()] = self.backplane.rank_activity(host);
        }
        self.backplane.set_crowded(attached > self.jobs.cores);
        Ok(())
    }

    /// Steps a NIC for its rank.
    pub(super) fn serve(&self, host: HostId) {
        self.backplane.serve(host, self.is_away(host));
    }

    fn is_away(&self, host: HostId) -> bool {
        self.ranks.seat(host) == Seat::Exited
            || self.jobs.activity[host.index()] == self.backplane.rank_activity(host)
    }

    /// Tells each peer of an exit once it has been sent all that the rank left for it.
    fn see_off_leavers(&mut self) {
        let mut leavers = std::mem::take(&mut self.jobs.leavers);
        let exits = std::mem::take(&mut self.ranks.exits);
        for &host in &exits {
            self.backplane.evict_rank(host);
            self.backplane.serve(host, true);
            let peers = (0..self.hosts as u32).map(HostId);
            leavers.push((host, peers.filter(|&peer| peer != host).collect()));
        }
        if !exits.is_empty() {
            self.drop_unwanted_streams();
        }
        for (host, peers) in &mut leavers {
            peers.retain(|&peer| {
                let waits = self.ranks.seat(peer) != Seat::Exited;
                if waits && self.has_undelivered(*host, peer) {
                    return true;
                }
                if self.network.is_local(peer) {
                    self.backplane.lose(peer, *host, Loss::Exited);
                } else {
                    self.streams.say_farewell(*host, peer);
                    self.send_stream(*host, peer);
                }
                false
            });
        }
        leavers.retain(|(_, peers)| !peers.is_empty());
        self.jobs.leavers = leavers;
    }

    fn has_undelivered(&self, from: HostId, to: HostId) -> bool {
        let bridge = self.backplane.bridge();
        self.backplane.has_queued(from, to)
            || !(self.network.is_direct(from, to)
                || self.streams.is_drained(&self.network, bridge, from, to))
    }

    /// Restarts the streams that stalled on the ring of a rank that will never empty it.
    fn drop_unwanted_streams(&mut self) {
        for (from, to) in self.streams.stalled() {
            self.receive_stream(from, to);
        }
    }

    fn seat_applicants(&mut self) -> io::Result<()> {
        let is_new = |applicant: &Applicant| self.starts_next_job(applicant.request.host);
        if self.jobs.changing || self.ranks.applicants.iter().any(is_new) {
            self.jobs.changing = true;
            self.drop_unwanted_streams();
            let bridge = self.backplane.bridge();
            let drained = |(from, to)| self.streams.is_drained(&self.network, bridge, from, to);
            if !self.streams.pairs().into_iter().all(drained) {
                return Ok(());
            }
            self.clear_last_job()?;
        }
        for applicant in std::mem::take(&mut self.ranks.applicants) {
            self.seat(applicant)?;
        }
        Ok(())
    }

    /// Whether a rank for `host` belongs to a new job, and is not a late one of the last.
    fn starts_next_job(&self, host: HostId) -> bool {
        let any = |seat: Seat| self.ranks.hosts_with(seat).next().is_some();
        let is_awaited = |late: HostId| {
            self.backplane.has_arrivals(late)
                || (self.jobs.leavers.iter()).any(|(_, peers)| peers.contains(&late))
        };
        let is_late = || match self.jobs.size {
            0 => self.ranks.hosts_with(Seat::Unused).any(is_awaited),
            size => host.0 < size,
        };
        any(Seat::Exited)
            && !any(Seat::Attached)
            && self.is_on_one_machine()
            && (self.ranks.seat(host) == Seat::Exited || !is_late())
    }

    fn is_on_one_machine(&self) -> bool {
        (0..self.hosts as u32).all(|host| self.network.is_local(HostId(host)))
    }

    fn clear_last_job(&mut self) -> io::Result<()> {
        self.jobs.most_memory(&self.backplane);
        self.traffic.read(&self.backplane, &mut self.network);
        self.traffic.restart();
        self.backplane.reset_nics()?;
        self.ranks.clear_seats();
        self.jobs.leavers.clear();
        self.jobs.changing = false;
        Ok(())
    }

    fn seat(&mut self, applicant: Applicant) -> io::Result<()> {
        let Applicant { socket, request } = &applicant;
        let host = request.host;
        let refusal = match self.ranks.seat(host) {
            _ if !self.network.is_local(host) => "its switch runs on another machine",
            Seat::Attached => "another process has this host's NIC; is each rank's number set?",
            Seat::Exited if self.is_on_one_machine() => {
                // It is early for the next job.
                self.ranks.applicants.push(applicant);
                return Ok(());
            }
            Seat::Exited => "a fabric on several machines runs one job, and this rank has ended",
            Seat::Unused => {
                self.jobs.size = request.ranks;
                let topology = self.network.topology();
                let rate = topology.cable(topology.host(host).cable).rate();
                let is_framed = |peer: HostId| peer != host && !self.network.is_direct(host, peer);
                // A rank that is gone before the answer shows as an exit.
                let _ =
                    (self.backplane).admit(socket, *request, rate.unwrap_or_default(), is_framed);
                return self.ranks.give_seat(applicant);
            }
        };
        refuse(socket, refusal);
        Ok(())
    }
}
