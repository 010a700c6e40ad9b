//! This machine's ends of the cables that run over TCP: one connection for each cable.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use pioneer_fabric::managed::{Alert, Boards, Config, Error, ManagedNetwork};
use pioneer_fabric::{CableId, SwitchId};
use pioneer_protocol::{HostId, Instant, PortId};
use pioneer_soft_nic::Backplane;
use tracing::debug;

use super::connection::{Connection, Dialler, REDIAL, Record};
use super::handshake::{Identity, Introduction, Purpose};
use super::list::Machines;
use super::listener::{LISTENER, Listener};
use super::members::Members;
use super::pairs::{Pairs, out_of_descriptors};
use super::search::{Outcome, Search};
use super::settings::Settings;
use crate::waiting::Reminder;

/// The time between repeats of the reports, which also show that a connection is alive.
const HEARTBEAT: Duration = Duration::from_millis(500);

struct TcpCable {
    machine: usize,
    /// The far end.
    switch: SwitchId,
    port: PortId,
    connection: Option<Connection>,
    /// When to dial next. Never, if the other machine does the dialling or has not been found, or if
    /// the cable is cut.
    dial_at: Option<Instant>,
    is_cut: bool,
    last_complaint: String,
}

pub(crate) struct TcpCables {
    machines: Machines,
    members: Members,
    poll: Poll,
    events: Events,
    listener: Listener,
    is_dialled: bool,
    /// For the earlier machines that have not been found yet.
    searches: Vec<Search>,
    reminder: Reminder,
    cables: BTreeMap<CableId, TcpCable>,
    pairs: Pairs,
    /// `receive` has run since the NICs were last told of their connections.
    pairs_need_update: bool,
    reports: Vec<u8>,
    heartbeat_at: Instant,
}

impl TcpCables {
    /// Shares the switches of `config` between `machines`.
    pub(crate) fn new(machines: Machines, config: &mut Config) -> Result<Self, Error> {
        let placement = machines.placement(&config.topology)?;
        config.placement = Some(placement.clone());
        let lanes = config.settle()?;
        let (topology, of_switch) = (&config.topology, &placement.of_switch);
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
                        dial_at: None,
                        is_cut: false,
                        last_complaint: String::new(),
                    };
                    cables.insert(id, cable);
                }
            }
        }

        let own = Introduction {
            settings: Settings::of(config, &placement, lanes),
            process: getrandom::u64().map_err(|cause| {
                Error::new(format!("the system gives no random numbers: {cause}"))
            })?,
        };

        let cannot_poll = |cause| Error::new(format!("cannot watch connections: {cause}"));
        let poll = Poll::new().map_err(cannot_poll)?;
        let pairs = Pairs::new().map_err(cannot_poll)?;
        let hangups = &mut SourceFd(&pairs.descriptor().as_raw_fd());
        (poll
            .registry()
            .register(hangups, Token(0), Interest::READABLE))
        .map_err(cannot_poll)?;
        // On crosspoints any two machines may have a pair, with or without a cable.
        let meets = |&machine: &usize| {
            config.boards == Boards::Crosspoint || cables.values().any(|it| it.machine == machine)
        };
        let earlier = (0..machines.this).filter(meets);
        Ok(Self {
            listener: Listener::default(),
            is_dialled: (machines.this + 1..placement.machines).any(|later| meets(&later)),
            searches: (earlier.map(|machine| Search::new(&machines, machine))).collect(),
            reminder: Reminder::default(),
            machines,
            members: Members::new(own),
            poll,
            events: Events::with_capacity(1024),
            cables,
            pairs,
            pairs_need_update: false,
            reports: Vec::new(),
            heartbeat_at: Instant::ZERO,
        })
    }

    /// Listens, if any machine will dial this one. Fails if it finds no free port.
    pub(crate) fn listen(&mut self) -> Result<(), Error> {
        if !self.is_dialled {
            return Ok(());
        }
        let candidates = self.machines.candidates(self.machines.this);
        self.listener.open(&candidates, self.poll.registry())
    }

    pub(crate) fn turned_away(&self) -> u64 {
        self.listener.turned_away
    }

    /// A phrase that names the machines which have never joined this one, and what may explain it.
    pub(crate) fn missing_machines(&self) -> Option<String> {
        let mut missing: BTreeSet<_> = self.cables.values().map(|it| it.machine).collect();
        missing.retain(|&machine| !self.members.knows(machine));
        missing.extend(self.searches.iter().map(|search| search.machine));
        let mut phrase = self.machines.describe(*missing.first()?);
        if missing.len() > 1 {
            phrase += &format!(" and {} more", missing.len() - 1);
        }
        let clue = match self.searches.first() {
            Some(search) => &search.last_error,
            None => &self.listener.last_warning,
        };
        let clue = clue.as_ref().map(|clue| format!("; {clue}"));
        Some(format!(
            "{phrase} to join the job{}",
            clue.unwrap_or_default()
        ))
    }

    /// Readable when [`receive`](Self::receive) has work.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }

    pub(crate) fn next_deadline(&self) -> Instant {
        let of_cables = (self.cables.values()).filter_map(|cable| match &cable.connection {
            Some(connection) if connection.has_more => Some(Instant::ZERO),
            Some(connection) => Some(connection.deadline),
            None => cable.dial_at,
        });
        (of_cables
            .chain(self.listener.next_deadline())
            .chain(self.searches.iter().filter_map(Search::next_deadline))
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
        // Even an `accept` that finds nobody makes a socket.
        let is_called = self.events.iter().any(|event| event.token() == LISTENER);
        if is_called || now >= self.heartbeat_at {
            self.accept(network);
        }
        for (connection, purpose, peer) in self.listener.take_proven(network) {
            let address = connection.address;
            if let Err(why) = self.admit(network, connection, purpose, peer) {
                self.listener.turn_away(network, address, &why);
            }
        }
        self.search(network);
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
            if self.reminder.is_due(now - Instant::ZERO)
                && let Some(missing) = self.missing_machines()
            {
                network.raise(Alert::Warning(format!("waiting for {missing}")));
            }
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
                let dials = !cable.is_cut && self.machines.found[cable.machine].is_some();
                cable.dial_at = dials.then_some(network.now());
                network.set_connected(id, false);
            }
            let pieces = network.take_pieces(cable.switch, cable.port);
            if let Some(connection) = cable.trusted() {
                pieces.inspect(|pieces| connection.send_link_bytes(pieces));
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

    /// Whether every machine that dials a cable to this one has done so.
    fn is_complete(&self) -> bool {
        let is_awaited =
            |it: &TcpCable| it.machine > self.machines.this && !self.members.knows(it.machine);
        !self.cables.values().any(is_awaited)
    }

    fn accept(&mut self, network: &mut ManagedNetwork) {
        let is_complete = self.is_complete();
        let identity = || Identity {
            key: self.machines.key.clone(),
            own: self.members.own,
            label: self.machines.label(self.machines.this),
            is_complete,
        };
        if (self
            .listener
            .accept(network, self.poll.registry(), identity))
        .is_err()
        {
            network.raise(out_of_descriptors(self.pairs.count()));
        }
    }

    /// Looks for the earlier machines, and has the cables to those that are found dialled.
    fn search(&mut self, network: &mut ManagedNetwork) {
        for mut search in std::mem::take(&mut self.searches) {
            let dialler = Dialler {
                machines: &self.machines,
                members: &mut self.members,
                registry: self.poll.registry(),
            };
            match search.advance(network, &dialler) {
                Outcome::Pending => self.searches.push(search),
                Outcome::Found(address) => {
                    debug!(search.machine, %address, "found a machine");
                    self.machines.found[search.machine] = Some(address);
                    let cables = self.cables.values_mut();
                    for cable in cables.filter(|it| it.machine == search.machine && !it.is_cut) {
                        cable.dial_at = Some(network.now());
                    }
                }
                Outcome::Failed => {}
            }
        }
    }

    /// Puts a connection that has proved the key to its purpose, or says why not.
    fn admit(
        &mut self,
        network: &mut ManagedNetwork,
        mut stranger: Connection,
        purpose: Purpose,
        peer: Introduction,
    ) -> Result<(), String> {
        if let Some(why) = self.members.own.settings.difference(&peer.settings) {
            if !self.is_complete() {
                let address = stranger.address.ip();
                let message = format!("the machine at {address} cannot join: {why}");
                network.raise(Alert::Failed(message));
                return Ok(());
            }
            return Err(why);
        }
        let id = match purpose {
            Purpose::Search => return Ok(()),
            Purpose::Cable(id) => id,
            Purpose::Pair(hosts) => {
                let socket = stranger.into_socket(self.poll.registry());
                let accept =
                    |socket| (self.pairs).accept(network, hosts, (&mut self.members, peer), socket);
                return socket.and_then(accept).map_err(|error| error.to_string());
            }
        };
        let cable = (self
            .cables
            .get_mut(&id)
            .filter(|it| it.machine > self.machines.this))
        .ok_or("it dialled a cable that does not end here")?;
        self.members
            .admit(cable.machine, peer)
            .map_err(|error| error.to_string())?;
        if cable.is_cut {
            return Ok(());
        }
        stranger.send(Record::Reports, &self.reports);
        // The dialler has given up on the old connection, even if we have not noticed yet.
        cable.connection = Some(stranger);
        network.set_connected(id, false);
        network.set_connected(id, true);
        debug!(cable.machine, "a machine has connected");
        Ok(())
    }

    fn serve(&mut self, network: &mut ManagedNetwork, id: CableId) -> io::Result<()> {
        let now = network.now();
        let Some(cable) = self.cables.get_mut(&id) else {
            return Ok(());
        };
        if cable.connection.is_none() && cable.dial_at.is_some_and(|at| at <= now) {
            let dialler = Dialler {
                machines: &self.machines,
                members: &mut self.members,
                registry: self.poll.registry(),
            };
            cable.connection = Some(dialler.dial(now, cable.machine, Purpose::Cable(id))?);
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
            let machine = self.machines.describe(cable.machine);
            network.raise(Alert::Warning(format!("cannot join {machine}: {error}")));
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
