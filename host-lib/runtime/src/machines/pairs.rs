//! The TCP connections of pairs of hosts: made when a pair first talks, and again whenever one drops.
//!
//! As with cables, the later machine dials. It learns that a pair wants to talk from its own NIC's
//! request for a channel, or from the other's token.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use pioneer_fabric::managed::{Alert, ManagedNetwork};
use pioneer_protocol::nic::Loss;
use pioneer_protocol::{HostId, Instant};
use pioneer_soft_nic::Backplane;
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::net::sockopt;
use tracing::debug;

use super::connection::{Connection, Dialler, REDIAL};
use super::handshake::{Introduction, Purpose};
use super::members::Members;

const FIRST_REDIAL: Duration = Duration::from_millis(5);
/// Longer than the cables take to report a split, which is the better explanation if there is one.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);
/// Handshakes under way at once in the whole job, so that no listener takes them for a flood.
const MOST_DIALLING: usize = 64;
/// A connection whose other end has been reset says nothing, until the kernel's probes find out.
const KEEPALIVE: Duration = Duration::from_secs(4);
/// One that gets nothing through for this long is replaced. If the peer was only not reading, that
/// loses nothing.
const STALL_LIMIT_MS: u32 = 20_000;

/// A host of this machine, and one of another.
type Pair = (HostId, HostId);

/// A pair that this machine has to dial.
struct Dial {
    pair: Pair,
    connection: Option<Connection>,
    next_try: Instant,
    give_up_at: Instant,
}

pub(super) struct Pairs {
    /// Every pair that has talked or wants to, with how many connections it has had.
    known: BTreeMap<Pair, u32>,
    dials: Vec<Dial>,
    /// The pairs that wait for their turn to dial.
    queue: VecDeque<Pair>,
    /// The pairs that the other machine has to dial again, each with its deadline.
    awaited: BTreeMap<Pair, Instant>,
    /// The pairs that could not be connected to a machine whose ranks have all ended.
    lost: Vec<Pair>,
    /// Reports a connection's end, and none of its data, which is the rank's business.
    hangups: OwnedFd,
    /// Connections that have proved the key, and wait to be given to their NICs.
    proven: Vec<(Pair, OwnedFd)>,
}

impl Pairs {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            known: BTreeMap::new(),
            dials: Vec::new(),
            queue: VecDeque::new(),
            awaited: BTreeMap::new(),
            lost: Vec::new(),
            hangups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            proven: Vec::new(),
        })
    }

    /// Readable when a connection has ended.
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.hangups.as_fd()
    }

    /// The deadlines in `awaited` are left to the cables' heartbeat.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let due = |dial: &Dial| {
            dial.connection
                .as_ref()
                .map_or(dial.next_try, |c| c.deadline)
        };
        let first = (self.dials.is_empty() && !self.queue.is_empty()).then_some(Instant::ZERO);
        self.dials.iter().map(due).chain(first).min()
    }

    /// One of the pair's hosts has something to send.
    pub(super) fn want(&mut self, network: &ManagedNetwork, pair: Pair) {
        if is_dialler(network, pair) && !self.known.contains_key(&pair) {
            self.known.insert(pair, 0);
            self.queue.push_back(pair);
        }
    }

    /// Takes a connection that another machine has dialled. Fails if it is for no pair of this job.
    pub(super) fn accept(
        &mut self,
        network: &ManagedNetwork,
        [listener, dialler]: [HostId; 2],
        (members, peer): (&mut Members, Introduction),
        socket: OwnedFd,
    ) -> io::Result<()> {
        let (control, pair) = (network.control(), (listener, dialler));
        if !control.is_local(listener)
            || !control.is_remote_pair(listener, dialler)
            || is_dialler(network, pair)
        {
            return Err(io::Error::other("it dialled for ranks of another job"));
        }
        members.admit(machine_of(network, dialler), peer)?;
        self.proven.push((pair, socket));
        Ok(())
    }

    /// Carries on the handshakes that this machine has begun, and begins those that are due.
    pub(super) fn dial(&mut self, network: &mut ManagedNetwork, dialler: &mut Dialler<'_>) {
        let (now, most) = (
            network.now(),
            MOST_DIALLING.div_ceil(dialler.machines.found.len()),
        );
        let mut due = std::mem::take(&mut self.dials);
        while let Some(mut dial) = due.pop().or_else(|| self.next_dial(now, most)) {
            let ((host, peer), machine) = (dial.pair, machine_of(network, dial.pair.1));
            match dial.advance(now, dialler, machine) {
                Ok(Some(socket)) => self.proven.push((dial.pair, socket)),
                Ok(None) => self.dials.push(dial),
                Err(error) if is_out_of_descriptors(&error) => {
                    network.raise(out_of_descriptors(self.known.len()));
                }
                Err(error) if now < dial.give_up_at => {
                    debug!(%host, %peer, %error, "a pair's connection has failed");
                    (dial.connection, dial.next_try) = (None, now + REDIAL);
                    self.dials.push(dial);
                }
                Err(_) if network.control().has_finished(machine) => self.lost.push(dial.pair),
                Err(error) => {
                    let machine = dialler.machines.describe(machine);
                    let advice = match error.kind() {
                        io::ErrorKind::AddrNotAvailable => {
                            "each pair needs a local port: widen net.ipv4.ip_local_port_range"
                        }
                        _ => "every machine must be able to reach those before it",
                    };
                    network.raise(Alert::Failed(format!(
                        "cannot connect host {host} to host {peer} on {machine}: {error}; {advice}"
                    )));
                }
            }
        }
        let has_finished =
            |(_, peer): Pair| network.control().has_finished(machine_of(network, peer));
        let overdue = (self.awaited).extract_if(.., |&pair, at| now >= *at && has_finished(pair));
        self.lost.extend(overdue.map(|(pair, _)| pair));
    }

    fn next_dial(&mut self, now: Instant, most: usize) -> Option<Dial> {
        let pair = self.queue.pop_front_if(|_| self.dials.len() < most)?;
        // A connection that has dropped once may do so again at once.
        let is_again = self.known.get(&pair).is_some_and(|&count| count > 0);
        Some(Dial {
            pair,
            connection: None,
            next_try: if is_again { now + FIRST_REDIAL } else { now },
            give_up_at: now + GIVE_UP_AFTER,
        })
    }

    /// The rank of `exited`, here or elsewhere, has ended. A peer with a connection hears of that
    /// there, behind the last message; any other is told now.
    pub(super) fn note_exit(
        &mut self,
        network: &ManagedNetwork,
        nics: &mut Backplane,
        exited: HostId,
    ) {
        let control = network.control();
        let others = network.topology().host_ids();
        for other in others.filter(|&other| control.is_remote_pair(exited, other)) {
            let pair @ (host, peer) = if control.is_local(other) {
                (other, exited)
            } else {
                (exited, other)
            };
            if control.has_exited(other) {
                nics.remote(host).close(peer);
                self.queue.retain(|&waiting| waiting != pair);
                self.dials.retain(|dial| dial.pair != pair);
            } else if peer == exited && !self.known.contains_key(&pair) {
                nics.lose(host, peer, Loss::Exited);
            }
        }
    }

    /// Gives new connections to their NICs, and takes away those that have ended.
    pub(super) fn update_nics(&mut self, network: &mut ManagedNetwork, nics: &mut Backplane) {
        for (pair @ (host, peer), socket) in std::mem::take(&mut self.proven) {
            let count = self.known.entry(pair).or_default();
            *count += 1;
            self.awaited.remove(&pair);
            let data = u64::from(*count) << 32 | u64::from(host.0 << 16 | peer.0);
            if let Err(error) = watch(&self.hangups, &socket, data) {
                let message = format!("cannot watch the connection of host {host}: {error}");
                network.raise(Alert::Failed(message));
            }
            debug!(%host, %peer, count, "a pair is connected");
            nics.remote(host).connect(peer, socket);
            nics.serve(host, false);
        }
        for (host, peer) in self.lost.drain(..) {
            nics.lose(host, peer, Loss::Unreachable);
        }
        let mut ended = Vec::with_capacity(self.known.len() + 1);
        let at_once = Timespec::default();
        let _ = epoll::wait(&self.hangups, spare_capacity(&mut ended), Some(&at_once));
        for data in ended.into_iter().map(|event| event.data.u64()) {
            let pair @ (host, peer) = (HostId(data as u32 >> 16), HostId(data as u32 & 0xffff));
            if self.known.get(&pair) == Some(&((data >> 32) as u32)) {
                debug!(%host, %peer, "a pair's connection has ended");
                nics.remote(host).disconnect(peer);
                match is_dialler(network, pair) {
                    _ if [host, peer].map(|end| network.control().has_exited(end)) == [true; 2] => {
                    }
                    true => self.queue.push_back(pair),
                    false => _ = self.awaited.insert(pair, network.now() + GIVE_UP_AFTER),
                }
            }
        }
    }

    pub(super) fn count(&self) -> usize {
        self.known.len()
    }
}

impl Dial {
    fn advance(
        &mut self,
        now: Instant,
        dialler: &mut Dialler<'_>,
        machine: usize,
    ) -> io::Result<Option<OwnedFd>> {
        let (host, peer) = self.pair;
        if self.connection.is_none() && now >= self.next_try {
            self.connection = Some(dialler.dial(now, machine, Purpose::Pair([peer, host]))?);
        }
        let Some(mut connection) = self.connection.take() else {
            return Ok(None);
        };
        match connection.shake_hands(now)? {
            Some((_, listener)) => {
                dialler.members.admit(machine, listener)?;
                connection.into_socket(dialler.registry).map(Some)
            }
            None => {
                self.connection = Some(connection);
                Ok(None)
            }
        }
    }
}

fn machine_of(network: &ManagedNetwork, host: HostId) -> usize {
    (network.control()).machine_of(network.topology().host(host).switch)
}

fn is_dialler(network: &ManagedNetwork, (host, peer): Pair) -> bool {
    machine_of(network, host) > machine_of(network, peer)
}

fn watch(hangups: &OwnedFd, socket: &OwnedFd, data: u64) -> io::Result<()> {
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE)?;
    sockopt::set_tcp_user_timeout(socket, STALL_LIMIT_MS)?;
    // Once only, since the rank's copy of the descriptor keeps it in the set.
    let flags = epoll::EventFlags::RDHUP | epoll::EventFlags::ONESHOT;
    Ok(epoll::add(
        hangups,
        socket,
        epoll::EventData::new_u64(data),
        flags,
    )?)
}

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

pub(super) fn out_of_descriptors(pairs: usize) -> Alert {
    Alert::Failed(format!(
        "the fabric's process is out of descriptors after {pairs} pairs of ranks: it needs one for \
         each pair that talks across machines; raise the hard limit, `ulimit -Hn`"
    ))
}
