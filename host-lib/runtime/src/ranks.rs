//! The processes that attach to the fabric's socket, and which host each has.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use pioneer_protocol::{HostId, Instant};
use pioneer_soft_nic::{AttachRequest, refuse};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

/// Where the rank of a host stands in the current job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RankState {
    Absent,
    Attached,
    Exited,
}

/// A process that has asked for a NIC and waits for the answer.
pub(crate) struct PendingAttach {
    pub(crate) socket: UnixStream,
    pub(crate) request: AttachRequest,
    /// When it was first found to have no host.
    pub(crate) waits_since: Option<Instant>,
}

enum Connection {
    /// It has sent this much of its request.
    Asking(Vec<u8>),
    Attached(HostId),
}

pub(crate) struct Ranks {
    listener: UnixListener,
    epoll: OwnedFd,
    connections: HashMap<RawFd, (UnixStream, Connection)>,
    states: Vec<RankState>,
    /// The hosts whose process has ended since the caller last looked.
    pub(crate) exits: Vec<HostId>,
    pub(crate) pending: Vec<PendingAttach>,
}

impl Ranks {
    pub(crate) fn listen(socket: &Path, hosts: usize) -> io::Result<Self> {
        let listener = UnixListener::bind(socket)?;
        listener.set_nonblocking(true)?;
        let ranks = Self {
            listener,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            connections: HashMap::new(),
            states: vec![RankState::Absent; hosts],
            exits: Vec::new(),
            pending: Vec::new(),
        };
        ranks.watch(ranks.listener.as_fd())?;
        Ok(ranks)
    }

    /// Readable when [`Ranks::read_sockets`] has work.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    pub(crate) fn state(&self, host: HostId) -> RankState {
        self.states[host.index()]
    }

    pub(crate) fn hosts_in(&self, state: RankState) -> impl Iterator<Item = HostId> {
        let hosts = (0..).map(HostId).zip(&self.states);
        hosts.filter_map(move |(host, &other)| (other == state).then_some(host))
    }

    /// Frees every NIC for the next job. Nobody is attached.
    pub(crate) fn forget_exits(&mut self) {
        self.states.fill(RankState::Absent);
    }

    pub(crate) fn attach(&mut self, rank: PendingAttach) -> io::Result<()> {
        let host = rank.request.host;
        self.states[host.index()] = RankState::Attached;
        self.keep(rank.socket, Connection::Attached(host))
    }

    /// Collects new requests and exits.
    pub(crate) fn read_sockets(&mut self) -> io::Result<()> {
        let mut ready = Vec::with_capacity(self.connections.len() + 1);
        let at_once = Timespec::default();
        rustix::io::retry_on_intr(|| {
            epoll::wait(&self.epoll, spare_capacity(&mut ready), Some(&at_once))
        })?;
        for event in ready {
            match self.connections.remove(&(event.data.u64() as RawFd)) {
                Some((socket, connection)) => self.read(socket, connection)?,
                None => self.accept()?,
            }
        }
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        loop {
            let socket = match self.listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => return Err(error),
            };
            socket.set_nonblocking(true)?;
            self.keep(socket, Connection::Asking(Vec::new()))?;
        }
    }

    fn read(&mut self, mut socket: UnixStream, connection: Connection) -> io::Result<()> {
        epoll::delete(&self.epoll, &socket)?;
        let mut request = match connection {
            // An attached rank says nothing more, so this is its end.
            Connection::Attached(host) => {
                self.states[host.index()] = RankState::Exited;
                self.exits.push(host);
                return Ok(());
            }
            Connection::Asking(request) => request,
        };
        let mut more = [0; AttachRequest::BYTES];
        match socket.read(&mut more[request.len()..]) {
            Ok(count @ 1..) => request.extend(&more[request.len()..][..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return Ok(()),
        }
        let Ok(&request) = request.as_slice().try_into() else {
            return self.keep(socket, Connection::Asking(request));
        };
        match self.examine(&socket, request) {
            Ok(request) => self.pending.push(PendingAttach {
                socket,
                request,
                waits_since: None,
            }),
            Err(reason) => refuse(&socket, &reason),
        }
        Ok(())
    }

    fn examine(
        &self,
        socket: &UnixStream,
        request: [u8; AttachRequest::BYTES],
    ) -> Result<AttachRequest, String> {
        if !socket_peercred(socket).is_ok_and(|peer| peer.uid == geteuid()) {
            return Err("the fabric belongs to another user".into());
        }
        let request = AttachRequest::decode(request)?;
        match self.states.len() {
            hosts if request.host.index() < hosts => Ok(request),
            hosts => Err(format!(
                "rank {} has no host, as the fabric has {hosts}: start fewer ranks, or give \
                 `pioneer run` a larger --topology or --hosts-per-switch",
                request.host
            )),
        }
    }

    fn keep(&mut self, socket: UnixStream, connection: Connection) -> io::Result<()> {
        self.watch(socket.as_fd())?;
        self.connections
            .insert(socket.as_raw_fd(), (socket, connection));
        Ok(())
    }

    fn watch(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        let data = epoll::EventData::new_u64(socket.as_raw_fd() as u64);
        Ok(epoll::add(
            &self.epoll,
            socket,
            data,
            epoll::EventFlags::IN,
        )?)
    }
}
