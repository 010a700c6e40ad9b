//! Switches on boards, emulated or real. The manager knows them only by management frames.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Token};
use pioneer_fabric::SwitchId;
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Identity, Name, PortReport, Query, Reply, RouterCounters};
use pioneer_protocol::{HostId, Instant, PortId};

use super::agenda::Node;
use super::cabling::Attachment;
use super::outside::{Outside, write_some};
use super::switches::Firmware;
use super::{Error, Event, Network};
use pioneer_rig::{Board, BoardPort, BoardSource};

/// How often a board is asked for its links. Each time costs about a hundred bytes.
const POLL_PERIOD: Duration = Duration::from_millis(400);
/// How soon to try again a stream that was full.
const WRITE_RETRY: Duration = Duration::from_millis(2);

struct Stream {
    port: BoardPort,
    unsent: Vec<u8>,
}

pub(super) struct External {
    pub(super) board: Board,
    streams: BTreeMap<PortId, Stream>,
    poll_at: Instant,
    polls: usize,
    has_failed: bool,
    pub(super) counters: RouterCounters,
    pub(super) ports: BTreeMap<PortId, PortReport>,
}

impl External {
    pub(super) fn start(
        source: &BoardSource,
        name: &str,
        outside: &Outside,
    ) -> Result<Self, Error> {
        let mut board = source.start(name).map_err(Error::new)?;
        let mut streams = BTreeMap::new();
        for (id, port) in board.take_ports() {
            let source = &mut SourceFd(&port.as_fd().as_raw_fd());
            let registered = outside
                .registry()
                .register(source, Token(0), Interest::READABLE);
            registered.map_err(|cause| {
                Error::new(format!(
                    "cannot poll port {id} of board \"{name}\": {cause}"
                ))
            })?;
            streams.insert(
                id,
                Stream {
                    port,
                    unsent: Vec::new(),
                },
            );
        }
        Ok(Self {
            board,
            streams,
            poll_at: Instant::ZERO,
            polls: 0,
            has_failed: false,
            counters: RouterCounters::default(),
            ports: BTreeMap::new(),
        })
    }

    pub(super) fn has_port(&self, port: PortId) -> bool {
        self.streams.contains_key(&port)
    }

    pub(super) fn poll_soon(&mut self) {
        self.poll_at = Instant::ZERO;
    }
}

impl Network {
    /// The external board that runs `switch`, for its log and its power.
    pub fn board(&mut self, switch: SwitchId) -> Option<&mut Board> {
        self.external(switch).map(|external| &mut external.board)
    }

    /// Sends raw bytes into a port of an external board, whether or not it is cabled.
    pub fn inject(&mut self, switch: SwitchId, port: PortId, bytes: &[u8]) -> Result<(), Error> {
        let stream = self
            .external(switch)
            .and_then(|external| external.streams.get_mut(&port));
        let missing = || {
            Error::new(format!(
                "port {port} is not a board's port that leads to this machine"
            ))
        };
        stream.ok_or_else(missing)?.unsent.extend_from_slice(bytes);
        self.cabling.agenda.wake(Node::Switch(switch));
        Ok(())
    }

    /// Reads every port, cabled or not: an emulated board stalls on one that is left to fill.
    pub(super) fn read_board(&mut self, switch: SwitchId) {
        let Firmware::External(external) = &mut self.switches[switch.index()].firmware else {
            return;
        };
        let mut buffer = [0; 4096];
        let mut failure = None;
        for (&port, stream) in &mut external.streams {
            let link = self.cabling.leaving(switch, port);
            loop {
                match stream.port.read(&mut buffer) {
                    Ok(0) => break,
                    Ok(count) => link
                        .into_iter()
                        .for_each(|link| self.cabling.send_bytes(self.now, link, &buffer[..count])),
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => break failure = Some((port, error)),
                }
            }
        }
        self.report_stream(switch, failure);
    }

    /// Writes what is due to the board, polls it if it is time, and says when to come back.
    pub(super) fn run_board(&mut self, switch: SwitchId) -> Option<Instant> {
        let Firmware::External(external) = &mut self.switches[switch.index()].firmware else {
            return None;
        };
        let (mut failure, mut is_backed_up) = (None, false);
        for (&port, stream) in &mut external.streams {
            if let Some(link) = self.cabling.leaving(switch, port) {
                self.cabling
                    .take_bytes(self.now, link.reverse(), &mut self.arrivals);
                stream.unsent.append(&mut self.arrivals);
            }
            if let Err(error) = write_some(&mut stream.port, &mut stream.unsent) {
                stream.unsent.clear();
                failure = Some((port, error));
            }
            is_backed_up |= !stream.unsent.is_empty();
        }
        let mut poll_at = external.poll_at;
        if poll_at <= self.now {
            poll_at = self.now + POLL_PERIOD;
            external.poll_at = poll_at;
            external.polls += 1;
            match (external.board.check(), external.polls) {
                (Ok(()), turn) => self.poll_board(switch, turn),
                (Err(error), _) => self.fail_board(switch, error.to_string()),
            }
        }
        self.report_stream(switch, failure);
        Some(if is_backed_up {
            poll_at.min(self.now + WRITE_RETRY)
        } else {
            poll_at
        })
    }

    /// Tells the board the epoch, which it answers with its links, and asks for some of its counts.
    fn poll_board(&mut self, switch: SwitchId, turn: usize) {
        if self.meets_other_version(switch) {
            let board = self.topology.describe(switch).to_string();
            return self.fail_board(
                switch,
                format!("board {board} speaks another protocol version: flash it again"),
            );
        }
        let Some((host, path, arrival)) = self.way_to(switch) else {
            return;
        };
        let ports = self
            .cabling
            .ports(switch)
            .filter(|&port| self.cabling.leaving(switch, port).is_some());
        let number = switch.0 << u8::BITS | u32::from(arrival.0);
        let counts: Vec<_> = ports.map(Query::Port).chain([Query::Counters]).collect();
        for query in [
            Query::SetEpoch(self.supervisor.epoch()),
            counts[turn % counts.len()],
        ] {
            self.with_port(host, |port| port.query(path.clone(), number, query));
        }
    }

    fn meets_other_version(&self, switch: SwitchId) -> bool {
        let mut ports = self
            .topology
            .hosts_on(switch)
            .filter_map(|host| self.port(host));
        ports.any(|port| !port.link().is_up() && port.link().counters().wrong_version > 0)
    }

    /// The nearest NIC to `target` over cables that are up, its path, and the port where that ends.
    fn way_to(&self, target: SwitchId) -> Option<(HostId, Path, PortId)> {
        let mut seen = BTreeSet::from([target]);
        let mut frontier = VecDeque::from([(target, Vec::new(), None)]);
        while let Some((switch, path, arrival)) = frontier.pop_front() {
            for port in self.cabling.ports(switch) {
                let link = self
                    .cabling
                    .leaving(switch, port)
                    .filter(|link| self.supervisor.is_up(link.cable()));
                let arrival = arrival.unwrap_or(port);
                match link.map(|link| self.cabling.link(link).to) {
                    Some(Attachment::Host(host)) => {
                        return Some((host, Path::new(path).ok()?, arrival));
                    }
                    Some(Attachment::Switch(next, exit)) if seen.insert(next) => {
                        frontier.push_back((next, [&[exit], &path[..]].concat(), Some(arrival)));
                    }
                    _ => {}
                }
            }
        }
        None
    }

    /// A query's number holds the switch and the port at which it should have arrived.
    pub(super) fn hear_from_board(&mut self, number: u32, reply: Reply) {
        let (switch, arrival) = (SwitchId(number >> u8::BITS), PortId(number as u8));
        let Some(external) = self.external(switch) else {
            return;
        };
        match reply {
            Reply::Identity(identity) => self.hear_identity(switch, arrival, &identity),
            Reply::Counters(counters, _) => external.counters = counters,
            Reply::Port(report) => {
                external.ports.insert(report.port, report);
                if let Some(cause) = unequal_payloads(external.ports.values()) {
                    let board = self.topology.describe(switch).to_string();
                    self.fail_board(switch, format!("board {board} {cause}"));
                }
            }
            _ => {}
        }
    }

    fn hear_identity(&mut self, switch: SwitchId, arrival: PortId, identity: &Identity) {
        if let Some(message) = misfit(
            identity,
            self.topology.node(switch).name(),
            arrival,
            self.lanes,
        ) {
            return self.fail_board(switch, message);
        }
        self.supervisor.rise_above(identity.epoch);
        for port in self.cabling.ports(switch) {
            let Some(id) = self.cabling.leaving(switch, port) else {
                continue;
            };
            let (link, is_up) = (self.cabling.link_mut(id), identity.up.contains(port));
            // A NIC speaks for its own cable, and an end that was never up is still starting.
            link.was_up |= is_up;
            if link.was_up && matches!(link.to, Attachment::Switch(..)) {
                self.supervisor.observe(id.cable(), is_up);
            }
        }
    }

    fn report_stream(&mut self, switch: SwitchId, failure: Option<(PortId, io::Error)>) {
        if let Some((port, error)) = failure {
            let message = format!(
                "port {port} of board {} has failed: {error}",
                self.topology.describe(switch)
            );
            self.fail_board(switch, message);
        }
    }

    fn fail_board(&mut self, switch: SwitchId, message: String) {
        if self
            .external(switch)
            .is_some_and(|external| !std::mem::replace(&mut external.has_failed, true))
        {
            self.events.push_back(Event::Failed(message));
        }
    }

    pub(super) fn external(&mut self, switch: SwitchId) -> Option<&mut External> {
        match &mut self.switches.get_mut(switch.index())?.firmware {
            Firmware::External(external) => Some(external),
            _ => None,
        }
    }
}

/// Why the board that answered cannot serve where the topology has `port` of the switch `name`.
fn misfit(found: &Identity, name: &str, port: PortId, lanes: u8) -> Option<String> {
    // A board holds only as much of a long name as fits.
    if found.name != Name::new(name) || found.arrival != port {
        return Some(format!(
            "the cable for port {port} of \"{name}\" leads to port {} of \"{}\": compare the \
             topology with `pioneer fabric discover`",
            found.arrival, found.name
        ));
    }
    let has = found.lanes;
    (has < lanes)
        .then(|| format!("board \"{name}\" has {has} lanes, not {lanes}: use --lanes {has}"))
}

/// A NIC sizes its frames for its own link, so a board would drop those too long for the next.
fn unequal_payloads<'a>(ports: impl Iterator<Item = &'a PortReport>) -> Option<String> {
    let mut up = ports.filter(|report| report.payload > 0);
    let first = up.next()?;
    let other = up.find(|report| report.payload != first.payload)?;
    Some(format!(
        "carries {} bytes a frame on port {} but {} on port {}: build every board with the same \
         PAYLOAD",
        first.payload, first.port, other.payload, other.port
    ))
}

#[cfg(test)]
mod tests {
    use pioneer_protocol::Epoch;
    use pioneer_protocol::management::{Name, PortSet, Release};
    use pioneer_protocol::token::Role;

    use super::*;

    #[test]
    fn a_board_between_links_of_different_payloads_is_named() {
        let complaint = |payloads: &[u16]| {
            let mut reports = vec![PortReport::default(); payloads.len()];
            for (port, (report, &payload)) in (0..).zip(reports.iter_mut().zip(payloads)) {
                (report.port, report.payload) = (PortId(port), payload);
            }
            unequal_payloads(reports.iter())
        };
        assert_eq!(complaint(&[0, 512, 0, 512]), None);
        let cause = complaint(&[0, 512, 512, 256]).unwrap();
        assert!(cause.starts_with("carries 512 bytes a frame on port 1 but 256 on port 3"));
    }

    #[test]
    fn a_board_in_the_wrong_place_or_with_too_few_lanes_is_named() {
        let found = Identity {
            role: Role::Switch,
            name: Name::new("s1"),
            firmware: Release::CURRENT,
            ports: 6,
            lanes: 2,
            arrival: PortId(3),
            up: PortSet::default(),
            epoch: Epoch(0),
            mark: 0,
        };
        let complaint = |name, port, lanes| misfit(&found, name, PortId(port), lanes);
        assert_eq!(complaint("s1", 3, 2), None);
        assert!(
            complaint("s2", 3, 2)
                .unwrap()
                .contains("\"s2\" leads to port 3 of \"s1\"")
        );
        assert!(
            complaint("s1", 4, 2)
                .unwrap()
                .contains("port 4 of \"s1\" leads to port 3")
        );
        assert!(complaint("s1", 3, 4).unwrap().ends_with("use --lanes 2"));

        let long = "MF0;a-switch-with-a-long-name:MQM8700/U1";
        let name = Name::new(long);
        assert_eq!(
            misfit(&Identity { name, ..found }, long, PortId(3), 2),
            None
        );
    }
}
