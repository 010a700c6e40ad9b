//! The loop of the fabric's thread: it waits for input, and gives each part its turn.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use pioneer_fabric::managed::{Alert, Config, Error, Output, Stats};
use pioneer_protocol::Instant;
use pioneer_protocol::nic::MAX_HOSTS;
use pioneer_rig::LiveNetwork;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{info, warn};

use crate::jobs::Jobs;
use crate::machines::{Machines, TcpCables};
use crate::nics::Nics;
use crate::ranks::Ranks;
use crate::router::Router;

/// How often the fabric looks for ranks that have left messages behind in their NICs.
const TICK: Duration = Duration::from_millis(5);
/// The same, while a rank holds messages back to share a write. Two looks find one that it has left.
const WATCH_PERIOD: Duration = Duration::from_micros(150);

pub(crate) struct Server {
    pub(crate) live: LiveNetwork,
    pub(crate) nics: Nics,
    pub(crate) failure: Option<String>,
    pub(crate) warnings: Vec<String>,
    jobs: Jobs,
    router: Router,
    tcp: Option<TcpCables>,
    /// Set if routes will change, so that direct traffic has to be booked to its links as it goes.
    has_faults: bool,
    bell_is_ringing: bool,
    next_tick: Instant,
    next_look: Instant,
    outputs: Vec<Output>,
}

impl Server {
    pub(crate) fn new(
        mut config: Config,
        machines: Option<Machines>,
        socket: &Path,
    ) -> Result<Self, Error> {
        let hosts = config.hosts;
        if hosts > MAX_HOSTS {
            return Err(Error::new(format!(
                "a job has at most {MAX_HOSTS} ranks, not {hosts}"
            )));
        }
        let tcp = machines.map(|machines| TcpCables::new(machines, &mut config));
        let mut tcp = tcp.transpose()?;
        let nics = Nics::new(&config).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::OutOfMemory => "; raise `ulimit -v`",
                _ => "",
            };
            Error::new(format!(
                "cannot map the memory of {hosts} NICs: {error}{advice}"
            ))
        })?;
        let ranks = Ranks::listen(socket, hosts).map_err(|error| {
            Error::new(format!("cannot listen at {}: {error}", socket.display()))
        })?;
        let has_faults = !config.faults.is_empty();
        let mut live = LiveNetwork::start(config)?;
        // Only now, when the first routes are ready, could a caller be answered.
        tcp.iter_mut().try_for_each(TcpCables::listen)?;
        Ok(Self {
            tcp,
            has_faults,
            router: Router::new(&mut live.network),
            live,
            nics,
            jobs: Jobs::new(ranks),
            failure: None,
            warnings: Vec::new(),
            bell_is_ringing: false,
            next_tick: Instant::ZERO,
            next_look: Instant::ZERO,
            outputs: Vec::new(),
        })
    }

    /// Waits until there is work. Says whether `commands` is readable.
    pub(crate) fn wait(&mut self, commands: BorrowedFd<'_>) -> bool {
        let backplane = &self.nics.backplane;
        // The bell is cleared only now, so that whoever rang it did not have to wait for that.
        if self.bell_is_ringing {
            let _ = rustix::io::read(backplane.bell(), &mut [0; 8]);
        }
        let due = (self.tcp.iter().map(TcpCables::next_deadline))
            .chain(self.nics.is_watching().then_some(self.next_look))
            .fold(self.next_tick, Instant::min);
        let wait = match backplane.arm_bell() {
            true => self.live.timeout().min(due - self.live.now()),
            false => Duration::ZERO,
        };
        let (bell, ranks) = (backplane.bell(), self.jobs.ranks.descriptor());
        // A fabric has boards or other machines, never both.
        let cables = (self.tcp.as_ref()).map_or(self.live.descriptor(), TcpCables::descriptor);
        let mut sources = [bell, ranks, commands, cables]
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        // After a signal nothing is marked readable, and the caller simply comes back.
        let _ = poll(&mut sources, Timespec::try_from(wait).ok().as_ref());
        let [rung, sockets, commanded, _] = sources.map(|source| !source.revents().is_empty());
        self.bell_is_ringing = rung;
        if sockets {
            self.next_tick = Instant::ZERO;
            if let Err(error) = self.jobs.ranks.read_sockets() {
                self.fail(format!(
                    "cannot attach a rank: {error}; is `ulimit -n` too low?"
                ));
            }
        }
        commanded
    }

    pub(crate) fn stats(&mut self) -> Stats {
        let mut stats = self.nics.stats(&mut self.live.network);
        stats.turned_away = self.tcp.as_ref().map_or(0, TcpCables::turned_away);
        stats
    }

    /// Does all that is due.
    pub(crate) fn work(&mut self) {
        let now = self.live.now();
        self.advance(now);
        // A step for a rank brings a call of its own, which need not cost another wait.
        for _ in 0..2 {
            if self.nics.answer_calls(&mut self.live.network) {
                self.advance(now);
            }
        }
        if now >= self.next_look {
            self.next_look = now + WATCH_PERIOD;
            self.nics.send_held_messages(&mut self.live.network);
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            if self.has_faults {
                self.nics.book_traffic(&mut self.live.network);
            }
            if let Err(error) = self.jobs.tick(&mut self.nics, &mut self.live.network) {
                self.fail(format!("cannot give a rank its NIC: {error}"));
            }
            self.advance(now);
        }
    }

    /// Runs the network until it rests, and carries out what it decides.
    fn advance(&mut self, now: Instant) {
        let epoch = self.live.network.control().epoch();
        self.router.collect(&mut self.live.network);
        loop {
            self.receive_from_machines(now);
            self.live.advance(now);
            (self.tcp.iter_mut()).for_each(|tcp| tcp.transmit(&mut self.live.network));
            (self.outputs).extend(std::iter::from_fn(|| self.live.next_output()));
            if self.outputs.is_empty() {
                break;
            }
            self.nics.carry_out(&mut self.live.network, &self.outputs);
            self.outputs.clear();
        }
        self.router.start(&mut self.live.network);
        if self.live.network.control().epoch() != epoch {
            info!(epoch = self.live.network.control().epoch().0, "new routes");
        }
        while let Some(alert) = self.live.network.next_alert() {
            match alert {
                Alert::Warning(message) => self.warnings.push(message),
                Alert::Failed(message) => self.fail(message),
                Alert::Unreachable { hosts, message } => {
                    let missing = self.tcp.as_ref().and_then(TcpCables::missing_machines);
                    self.fail(missing.map_or(message, |it| format!("gave up waiting for {it}")));
                    self.nics.cut_off(self.live.network.topology(), &hosts);
                }
            }
        }
    }

    fn receive_from_machines(&mut self, now: Instant) {
        let (Some(tcp), network, nics) = (&mut self.tcp, &mut self.live.network, &mut self.nics)
        else {
            return;
        };
        (nics.wanted_connections.drain(..)).for_each(|(host, peer)| tcp.want(network, host, peer));
        tcp.receive(network, now);
        tcp.update_nics(network, &mut nics.backplane);
    }

    fn fail(&mut self, message: String) {
        warn!(message, "the fabric has failed");
        self.failure.get_or_insert(message);
    }
}
