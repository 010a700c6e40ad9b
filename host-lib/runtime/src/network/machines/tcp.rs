//! This machine's ends of the cables that run over TCP: one connection for each cable.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use pioneer_fabric::CableId;
use pioneer_protocol::Instant;
use sha2::{Digest, Sha256};

use super::Machines;
use super::connection::{Connection, Record};
use super::handshake::Introduction;
use crate::network::Error;

/// The time between attempts to dial.
const REDIAL: Duration = Duration::from_millis(100);
/// The time between repeats of the reports, which also show that a connection is alive.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// Connections that may be in their handshake at once. One more displaces the oldest.
const MOST_STRANGERS: usize = 128;
/// Warnings about strangers, after which they are only counted.
const MOST_WARNINGS: u64 = 10;

pub(crate) enum News {
    Connected(CableId),
    Bytes(CableId, Vec<u8>),
    Reports(Vec<u8>),
    Dropped(CableId),
    Warning(String),
}

struct TcpCable {
    machine: usize,
    connection: Option<Connection>,
    /// When to dial next. Never, if the other machine does the dialling or the cable is cut.
    dial_at: Option<Instant>,
    is_cut: bool,
    peer_process: Option<u64>,
    last_complaint: String,
}

pub(crate) struct TcpCables {
    machines: Machines,
    own: Introduction,
    registry: Registry,
    listener: Option<TcpListener>,
    strangers: VecDeque<Connection>,
    cables: BTreeMap<CableId, TcpCable>,
    reports: Vec<u8>,
    heartbeat_at: Instant,
    turned_away: u64,
    news: VecDeque<News>,
}

impl TcpCables {
    /// `cables` names the machine at each far end, and `settings` is what all machines must share.
    pub(crate) fn new(
        machines: Machines,
        cables: Vec<(CableId, usize)>,
        settings: &str,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let address = machines.all[machines.this].address;
        let cannot_listen = |cause| Error::new(format!("cannot listen on {address}: {cause}"));
        let is_dialled = cables.iter().any(|&(_, machine)| machine > machines.this);
        let listener = is_dialled
            .then(|| listen(address, registry))
            .transpose()
            .map_err(cannot_listen)?;

        let fabric = Sha256::digest(settings)
            .iter()
            .fold(0, |n, &byte| n << 8 | u64::from(byte));
        let cables = cables.into_iter().map(|(id, machine)| {
            let cable = TcpCable {
                machine,
                connection: None,
                dial_at: (machine < machines.this).then_some(Instant::ZERO),
                is_cut: false,
                peer_process: None,
                last_complaint: String::new(),
            };
            (id, cable)
        });
        Ok(Self {
            cables: cables.collect(),
            own: Introduction {
                fabric,
                process: crate::network::outside::random_seed()?,
            },
            registry: registry.try_clone().map_err(cannot_listen)?,
            machines,
            listener,
            strangers: VecDeque::new(),
            reports: Vec::new(),
            heartbeat_at: Instant::ZERO,
            turned_away: 0,
            news: VecDeque::new(),
        })
    }

    pub(crate) fn turned_away(&self) -> u64 {
        self.turned_away
    }

    pub(crate) fn next_news(&mut self) -> Option<News> {
        self.news.pop_front()
    }

    pub(crate) fn next_deadline(&self) -> Instant {
        let of_cables = self
            .cables
            .values()
            .filter_map(|cable| match &cable.connection {
                Some(connection) => Some(connection.deadline),
                None => cable.dial_at,
            });
        let of_strangers = self.strangers.front().map(|stranger| stranger.deadline);
        let of_news = (!self.news.is_empty()).then_some(Instant::ZERO);
        of_cables
            .chain(of_strangers)
            .chain(of_news)
            .fold(self.heartbeat_at, Instant::min)
    }

    /// Sends link bytes, which are lost if the cable has no connection.
    pub(crate) fn send(&mut self, cable: CableId, bytes: &[u8]) {
        if let Some(connection) = self.cables.get_mut(&cable).and_then(TcpCable::trusted) {
            connection.send(Record::Link, bytes);
        }
    }

    /// Sends these reports to every neighbour, now and from time to time.
    pub(crate) fn publish(&mut self, reports: Vec<u8>) {
        self.reports = reports;
        self.repeat_reports();
    }

    pub(crate) fn set_cut(&mut self, now: Instant, id: CableId, is_cut: bool) {
        let Some(cable) = self.cables.get_mut(&id) else {
            return;
        };
        cable.is_cut = is_cut;
        cable.dial_at = (!is_cut && cable.machine < self.machines.this).then_some(now);
        if is_cut && cable.connection.take().is_some() {
            self.news.push_back(News::Dropped(id));
        }
    }

    /// Accepts, dials and reads whatever is ready.
    pub(crate) fn receive(&mut self, now: Instant) {
        self.accept(now);
        for stranger in std::mem::take(&mut self.strangers) {
            self.question(now, stranger);
        }
        for id in self.cables.keys().copied().collect::<Vec<_>>() {
            if let Err(error) = self.serve(now, id) {
                self.hang_up(now, id, &error);
            }
        }
        if now >= self.heartbeat_at {
            self.heartbeat_at = now + HEARTBEAT;
            self.repeat_reports();
        }
    }

    /// A connection that has failed is left for `receive`, which first reads its last words.
    pub(crate) fn flush(&mut self) {
        for connection in self.cables.values_mut().filter_map(TcpCable::trusted) {
            let _ = connection.flush();
        }
    }

    fn repeat_reports(&mut self) {
        for connection in self.cables.values_mut().filter_map(TcpCable::trusted) {
            connection.send(Record::Reports, &self.reports);
        }
    }

    fn accept(&mut self, now: Instant) {
        while let Some(Ok(socket)) = self.listener.as_ref().map(TcpListener::accept) {
            let identity = (&self.machines.key, self.own);
            self.strangers.extend(Connection::open(
                now,
                &self.registry,
                socket,
                identity,
                None,
            ));
            if self.strangers.len() > MOST_STRANGERS
                && let Some(oldest) = self.strangers.pop_front()
            {
                self.turn_away(oldest.address, "too many connections were waiting");
            }
        }
    }

    fn question(&mut self, now: Instant, mut stranger: Connection) {
        let (id, peer) = match stranger.shake_hands(now) {
            Ok(Some(proven)) => proven,
            Ok(None) => return self.strangers.push_back(stranger),
            Err(error) => return self.turn_away(stranger.address, &error.to_string()),
        };
        let this = self.machines.this;
        let Some(cable) = self
            .cables
            .get_mut(&id)
            .filter(|cable| cable.machine > this)
        else {
            return self.turn_away(
                stranger.address,
                "it dialled a cable that does not end here",
            );
        };
        if let Err(error) = cable.admit(self.own, peer) {
            return self.turn_away(stranger.address, &error.to_string());
        }
        if cable.is_cut {
            return;
        }
        stranger.send(Record::Reports, &self.reports);
        // The dialler has given up on the old connection, even if we have not noticed yet.
        if cable.connection.replace(stranger).is_some() {
            self.news.push_back(News::Dropped(id));
        }
        self.news.push_back(News::Connected(id));
    }

    fn serve(&mut self, now: Instant, id: CableId) -> io::Result<()> {
        let Some(cable) = self.cables.get_mut(&id) else {
            return Ok(());
        };
        if cable.connection.is_none() && cable.dial_at.is_some_and(|at| at <= now) {
            let address = self.machines.all[cable.machine].address;
            let (socket, identity) = (
                (TcpStream::connect(address)?, address),
                (&self.machines.key, self.own),
            );
            cable.connection = Some(Connection::open(
                now,
                &self.registry,
                socket,
                identity,
                Some(id),
            )?);
        }
        if let Some(mut connection) = cable
            .connection
            .take_if(|connection| !connection.is_trusted())
        {
            if let Some((_, peer)) = connection.shake_hands(now)? {
                cable.admit(self.own, peer)?;
                connection.send(Record::Reports, &self.reports);
                self.news.push_back(News::Connected(id));
            }
            cable.connection = Some(connection);
        }
        let Some(connection) = cable.trusted() else {
            return Ok(());
        };
        connection.receive(now, |kind, body| {
            self.news.push_back(match kind {
                Record::Link => News::Bytes(id, body.to_vec()),
                Record::Reports => News::Reports(body.to_vec()),
            });
        })
    }

    fn hang_up(&mut self, now: Instant, id: CableId, error: &io::Error) {
        let Some(cable) = self.cables.get_mut(&id) else {
            return;
        };
        if cable
            .connection
            .take()
            .is_some_and(|connection| connection.is_trusted())
        {
            self.news.push_back(News::Dropped(id));
        }
        cable.dial_at = cable.dial_at.map(|_| now + REDIAL);
        if error.kind() == ErrorKind::PermissionDenied && cable.last_complaint != error.to_string()
        {
            cable.last_complaint = error.to_string();
            let (number, address) = (cable.machine, self.machines.all[cable.machine].address);
            self.news.push_back(News::Warning(format!(
                "cannot join machine {number} at {address}: {error}"
            )));
        }
    }

    fn turn_away(&mut self, address: SocketAddr, why: &str) {
        self.turned_away += 1;
        if self.turned_away <= MOST_WARNINGS {
            self.news.push_back(News::Warning(format!(
                "turned away a connection from {address}: {why}"
            )));
        }
    }
}

impl TcpCable {
    fn trusted(&mut self) -> Option<&mut Connection> {
        self.connection
            .as_mut()
            .filter(|connection| connection.is_trusted())
    }

    /// Checks that a holder of the key is also part of this very job.
    fn admit(&mut self, own: Introduction, peer: Introduction) -> io::Result<()> {
        let why = if peer.fabric != own.fabric {
            "its topology, ranks, routing, lanes or list of machines differs from ours"
        } else if *self.peer_process.get_or_insert(peer.process) != peer.process {
            "its fabric process has restarted since the job began"
        } else {
            return Ok(());
        };
        Err(io::Error::new(ErrorKind::PermissionDenied, why))
    }
}

fn listen(address: SocketAddr, registry: &Registry) -> io::Result<TcpListener> {
    let mut listener = TcpListener::bind(address)?;
    registry.register(&mut listener, Token(0), Interest::READABLE)?;
    Ok(listener)
}
