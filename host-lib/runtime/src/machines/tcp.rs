//! This machine's ends of the cables that run over TCP: one connection for each cable.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use pioneer_fabric::managed::{Alert, Boards, Config, Error, ManagedNetwork};
use pioneer_fabric::{CableId, SwitchId};
use pioneer_protocol::{HostId, Instant, PortId};
use pioneer_soft_nic::Backplane;
use sha2::{Digest, Sha256};
use tracing::debug;

use super::connection::{Connection, Record};
use super::handshake::{Introduction, Purpose};
use super::list::Machines;
use super::members::Members;
use super::pairs::{Dialler, Pairs, is_out_of_descriptors, out_of_descriptors};

/// The time between attempts to dial.
const REDIAL: Duration = Duration::from_millis(100);
/// The time between repeats of the reports, which also show that a connection is alive.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// Connections that may be in their handshake at once. One more displaces the oldest.
const MOST_STRANGERS: usize = 128;
/// Warnings about strangers, after which they are only counted.
const MOST_WARNINGS: u64 = 10;

struct TcpCable {
    machine: usize,
    /// The far end.
    switch: SwitchId,
    port: PortId,
    connection: Option<Connection>,
    /// When to dial next. Never, if the other machine does the dialling or the cable is cut.
    dial_at: Option<Instant>,
    is_cut: bool,
    last_complaint: String,
}

pub(crate) struct TcpCables {
    machines: Machines,
    members: Members,
    poll: Poll,
    events: Events,
    listener: Option<TcpListener>,
    strangers: VecDeque<Connection>,
    cables: BTreeMap<CableId, TcpCable>,
    pairs: Pairs,
    /// `receive` has run since the NICs were last told of their connections.
    pairs_need_update: bool,
    reports: Vec<u8>,
    heartbeat_at: Instant,
    turned_away: u64,
}

impl TcpCables {
    /// Shares the switches of `config` between `machines`, and listens if any of them will dial.
    pub(crate) fn new(machines: Machines, config: &mut Config) -> Result<Self, Error> {
        let placement = machines.placement(&config.topology)?;
        config.placement = Some(placement.clone());
        let lanes = config.settle()?;
        let (topology, of_switch) = (&config.topology, placement.of_switch);
        let ends: Vec<_> = topology.cables().iter().map(|cable| cable.ends()).collect();

        let mut cables = BTreeMap::new();
        for (id, &[a, b]) in (0..).map(CableId).zip(&ends) {
            for (near, far) in [(a, b), (b, a)] {
                if let Some((own, switch)) = near.switch().zip(far.switch())
                    && let machine = of_switch[switch.index()]
                    && of_switch[own.index()] == machines.this
                    && machine != machines.this
                {
                    let cable = TcpCable {
                        machine,
                        switch,
                        port: far.port,
                        connection: None,
                        dial_at: (machine < machines.this).then_some(Instant::ZERO),
                        is_cut: false,
                        last_complaint: String::new(),
                    };
                    cables.insert(id, cable);
                }
            }
        }

        let mut shared = format!(
            "{} {} {lanes} {of_switch:?} {ends:?}",
            config.hosts, config.engine
        );
        shared.push_str(&config.boards.to_string());
        shared.extend(config.roots.iter().map(|root| format!(" {}", root.index())));
        shared.extend(config.torus_config.as_ref().map(ToString::to_string));
        let own = Introduction {
            fabric: (Sha256::digest(shared).iter()).fold(0, |n, &byte| n << 8 | u64::from(byte)),
            process: getrandom::u64().map_err(|cause| {
                Error::new(format!("the system gives no random numbers: {cause}"))
            })?,
        };

        let address = machines.all[machines.this].address;
        let cannot_listen = |cause| Error::new(format!("cannot listen on {address}: {cause}"));
        let poll = Poll::new().map_err(cannot_listen)?;
        let pairs = Pairs::new().map_err(cannot_listen)?;
        let hangups = &mut SourceFd(&pairs.descriptor().as_raw_fd());
        (poll
            .registry()
            .register(hangups, Token(0), Interest::READABLE))
        .map_err(cannot_listen)?;
        let is_dialled = cables.values().any(|cable| cable.machine > machines.this)
            || (config.boards == Boards::Crosspoint && machines.this + 1 < machines.all.len());
        let listener = is_dialled.then(|| listen(address, poll.registry()));
        Ok(Self {
            listener: listener.transpose().map_err(cannot_listen)?,
            machines,
            members: Members::new(own),
            poll,
            events: Events::with_capacity(1024),
            strangers: VecDeque::new(),
            cables,
            pairs,
            pairs_need_update: false,
            reports: Vec::new(),
            heartbeat_at: Instant::ZERO,
            turned_away: 0,
        })
    }

    pub(crate) fn turned_away(&self) -> u64 {
        self.turned_away
    }

    /// Readable when [`receive`](Self::receive) has work.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }

    pub(crate) fn next_deadline(&self) -> Instant {
        let of_cables = (self.cables.values()).filter_map(|cable| match &cable.connection {
            Some(connection) => Some(connection.deadline),
            None => cable.dial_at,
        });
        let of_strangers = self.strangers.front().map(|stranger| stranger.deadline);
        (of_cables
            .chain(of_strangers)
            .chain(self.pairs.next_deadline()))
        .fold(self.heartbeat_at, Instant::min)
    }

    /// Accepts, dials and reads whatever is ready, and gives it to the network.
    pub(crate) fn receive(&mut self, network: &mut ManagedNetwork, now: Instant) {
        let polled = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        if polled.is_ok() && self.events.is_empty() && now < self.next_deadline() {
            return;
        }
        network.set_time(now);
        self.accept(network);
        for stranger in std::mem::take(&mut self.strangers) {
            self.question(network, stranger);
        }
        for id in self.cables.keys().copied().collect::<Vec<_>>() {
            if let Err(error) = self.serve(network, id) {
                self.hang_up(network, id, &error);
            }
        }
        let dialler = &mut Dialler {
            machines: &self.machines,
            members: &mut self.members,
            registry: self.poll.registry(),
        };
        self.pairs.dial(network, dialler);
        self.pairs_need_update = true;
        if now >= self.heartbeat_at {
            self.heartbeat_at = now + HEARTBEAT;
            self.repeat_reports();
        }
    }

    /// Has `host` connected to `peer`, which is on another machine, if that is up to this one.
    pub(crate) fn want(&mut self, network: &ManagedNetwork, host: HostId, peer: HostId) {
        self.pairs.want(network, (host, peer));
    }

    /// Gives the NICs their new connections, and takes away those that have ended.
    pub(crate) fn update_nics(&mut self, network: &mut ManagedNetwork, nics: &mut Backplane) {
        if std::mem::take(&mut self.pairs_need_update) {
            self.pairs.update_nics(network, nics);
        }
        for host in network.control_mut().take_exits() {
            self.pairs.note_exit(network, nics, host);
        }
    }

    /// Sends what the network has for other machines, and drops the connections of cut cables.
    pub(crate) fn transmit(&mut self, network: &mut ManagedNetwork) {
        if let Some(reports) = network.control_mut().take_updates() {
            self.reports = reports;
            self.repeat_reports();
        }
        for (&id, cable) in &mut self.cables {
            if cable.is_cut == network.is_intact(id) {
                cable.is_cut = !cable.is_cut;
                cable.connection = None;
                let dials = !cable.is_cut && cable.machine < self.machines.this;
                cable.dial_at = dials.then_some(network.now());
                network.set_connected(id, false);
            }
            let bytes = network.take_arrived(cable.switch, cable.port);
            if let Some(connection) = cable.trusted() {
                bytes.inspect(|bytes| connection.send(Record::Link, bytes));
                // A failed connection is left for `receive`, which first reads what it had sent.
                let _ = connection.flush();
            }
        }
    }

    fn repeat_reports(&mut self) {
        for connection in self.cables.values_mut().filter_map(TcpCable::trusted) {
            connection.send(Record::Reports, &self.reports);
        }
    }

    fn accept(&mut self, network: &mut ManagedNetwork) {
        let now = network.now();
        while let Some(accepted) = self.listener.as_ref().map(TcpListener::accept) {
            let socket = match accepted {
                Ok(socket) => socket,
                Err(error) if is_out_of_descriptors(&error) => {
                    return network.raise(out_of_descriptors(self.pairs.count()));
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(_) => return,
            };
            let identity = (&self.machines.key, self.members.own);
            self.strangers.extend(Connection::open(
                now,
                self.poll.registry(),
                socket,
                identity,
                None,
            ));
            if self.strangers.len() > MOST_STRANGERS
                && let Some(oldest) = self.strangers.pop_front()
            {
                self.turn_away(network, oldest.address, "too many connections were waiting");
            }
        }
    }

    fn question(&mut self, network: &mut ManagedNetwork, mut stranger: Connection) {
        let (id, peer) = match stranger.shake_hands(network.now()) {
            Ok(Some((Purpose::Cable(id), peer))) => (id, peer),
            Ok(Some((Purpose::Pair(hosts), peer))) => {
                let (address, socket) =
                    (stranger.address, stranger.into_socket(self.poll.registry()));
                let members = &mut self.members;
                let accepted = socket
                    .and_then(|socket| self.pairs.accept(network, hosts, (members, peer), socket));
                if let Err(error) = accepted {
                    self.turn_away(network, address, &error.to_string());
                }
                return;
            }
            Ok(None) => return self.strangers.push_back(stranger),
            Err(error) => return self.turn_away(network, stranger.address, &error.to_string()),
        };
        let this = self.machines.this;
        let Some(cable) = self
            .cables
            .get_mut(&id)
            .filter(|cable| cable.machine > this)
        else {
            return self.turn_away(
                network,
                stranger.address,
                "it dialled a cable that does not end here",
            );
        };
        if let Err(error) = self.members.admit(cable.machine, peer) {
            return self.turn_away(network, stranger.address, &error.to_string());
        }
        if cable.is_cut {
            return;
        }
        stranger.send(Record::Reports, &self.reports);
        // The dialler has given up on the old connection, even if we have not noticed yet.
        cable.connection = Some(stranger);
        network.set_connected(id, false);
        network.set_connected(id, true);
        debug!(cable.machine, "a machine has connected");
    }

    fn serve(&mut self, network: &mut ManagedNetwork, id: CableId) -> io::Result<()> {
        let now = network.now();
        let Some(cable) = self.cables.get_mut(&id) else {
            return Ok(());
        };
        if cable.connection.is_none() && cable.dial_at.is_some_and(|at| at <= now) {
            let address = self.machines.all[cable.machine].address;
            let (socket, identity) = (
                (TcpStream::connect(address)?, address),
                (&self.machines.key, self.members.own),
            );
            cable.connection = Some(Connection::open(
                now,
                self.poll.registry(),
                socket,
                identity,
                Some(Purpose::Cable(id)),
            )?);
        }
        if let Some(mut connection) = cable
            .connection
            .take_if(|connection| !connection.is_trusted())
        {
            if let Some((_, peer)) = connection.shake_hands(now)? {
                self.members.admit(cable.machine, peer)?;
                connection.send(Record::Reports, &self.reports);
                network.set_connected(id, true);
                debug!(cable.machine, "connected to a machine");
            }
            cable.connection = Some(connection);
        }
        let (switch, port) = (cable.switch, cable.port);
        let Some(connection) = cable.trusted() else {
            return Ok(());
        };
        connection.receive(now, |kind, body| match kind {
            Record::Link => network.send_from(switch, port, body.to_vec()),
            Record::Reports => network.control_mut().merge(body),
        })
    }

    fn hang_up(&mut self, network: &mut ManagedNetwork, id: CableId, error: &io::Error) {
        let Some(cable) = self.cables.get_mut(&id) else {
            return;
        };
        if cable
            .connection
            .take()
            .is_some_and(|connection| connection.is_trusted())
        {
            debug!(cable.machine, %error, "a connection has dropped");
            network.set_connected(id, false);
        }
        cable.dial_at = cable.dial_at.map(|_| network.now() + REDIAL);
        if error.kind() == ErrorKind::PermissionDenied && cable.last_complaint != error.to_string()
        {
            cable.last_complaint = error.to_string();
            let (number, address) = (cable.machine, self.machines.all[cable.machine].address);
            network.raise(Alert::Warning(format!(
                "cannot join machine {number} at {address}: {error}"
            )));
        }
    }

    fn turn_away(&mut self, network: &mut ManagedNetwork, address: SocketAddr, why: &str) {
        self.turned_away += 1;
        if self.turned_away <= MOST_WARNINGS {
            network.raise(Alert::Warning(format!(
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
}

fn listen(address: SocketAddr, registry: &Registry) -> io::Result<TcpListener> {
    let mut listener = TcpListener::bind(address)?;
    registry.register(&mut listener, Token(0), Interest::READABLE)?;
    Ok(listener)
}
