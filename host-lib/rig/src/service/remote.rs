//! One board, as management datagrams reach it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use pioneer_protocol::PortId;
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Identity, Name, Query, Reply};
use pioneer_protocol::service::{BoardQuery, BoardReply, Crash, Status, UartCounters};
use pioneer_protocol::token::Role;

use crate::BoardError;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// A board is silent for seconds while it erases or restarts, and an emulated one for longer.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// How long a search waits for each switch. A cable that was just cut still shows as up.
const HOP_WITHIN: Duration = Duration::from_secs(20);
const FOUND_WITHIN: Duration = Duration::from_secs(20);
/// A switch that answers the query after this many of these has dropped them on purpose.
const STATUS_TRIES: usize = 3;

/// NICs that carry management datagrams: this process's own, or those of a running job.
///
/// Each method fails if a serial port, or the connection to the job, has.
pub trait Gateway {
    /// The NICs whose links are up.
    fn connected(&mut self) -> Result<Vec<usize>, BoardError>;

    /// Sends each query once, in order, and gives the numbers that their replies will have.
    fn send(&mut self, nic: usize, path: &Path, queries: &[Query]) -> Result<Vec<u32>, BoardError>;

    /// Keeps the links going for a moment, and takes those replies that have come.
    fn receive(&mut self, numbers: &[u32]) -> Result<Vec<(u32, Reply)>, BoardError>;
}

/// The NIC and the ports by which a switch is reached.
#[derive(Clone)]
struct Way {
    nic: usize,
    ports: Vec<PortId>,
}

impl Way {
    /// Sends all the queries, again and again, until the last is answered. Links keep order, so by
    /// then the others are answered too, or lost. `None` if the time runs out.
    fn ask(
        &self,
        gateway: &mut dyn Gateway,
        queries: &[Query],
        limit: Duration,
    ) -> Result<Option<Vec<Reply>>, BoardError> {
        let Ok(path) = Path::new(self.ports.iter().copied()) else {
            return Ok(None);
        };
        let (start, mut numbers, mut replies) = (Instant::now(), Vec::new(), BTreeMap::new());
        let mut again_at = start;
        while start.elapsed() < limit {
            if Instant::now() >= again_at {
                // Ever less often, so as not to swamp a link that is only slow.
                again_at = Instant::now() + ASK_AGAIN_AFTER + start.elapsed() / 2;
                numbers.extend(gateway.send(self.nic, &path, queries)?);
            }
            replies.extend(gateway.receive(&numbers)?);
            let mut rounds = numbers.chunks(queries.len());
            if let Some(round) = rounds.rfind(|round| replies.contains_key(&round[round.len() - 1]))
            {
                return Ok(Some(
                    round
                        .iter()
                        .filter_map(|number| replies.remove(number))
                        .collect(),
                ));
            }
        }
        Ok(None)
    }

    /// The switch at the end, and whether it knows the queries for boards.
    fn identify(&self, gateway: &mut dyn Gateway) -> Result<Option<(Identity, bool)>, BoardError> {
        let mut found = None;
        for _ in 0..STATUS_TRIES {
            let queries = [Query::Board(BoardQuery::Status), Query::Identify];
            let mut replies = self.ask(gateway, &queries, HOP_WITHIN)?.unwrap_or_default();
            match replies.pop() {
                Some(Reply::Identity(identity)) if identity.role == Role::Switch => {
                    found = Some((identity, !replies.is_empty()));
                }
                _ => return Ok(None),
            }
            if !replies.is_empty() {
                break;
            }
        }
        Ok(found)
    }
}

/// How much of a board's log has been read.
#[derive(Debug, Default)]
pub struct LogPosition {
    start_id: u32,
    offset: u32,
    /// The front of a frame whose end has not been read.
    partial: Vec<u8>,
    /// The front of the next frame has been overwritten.
    is_torn: bool,
}

/// A board that answers over the fabric. Each method fails if the gateway does, or if the board is
/// silent for a minute.
pub struct RemoteBoard<'a> {
    gateway: &'a mut dyn Gateway,
    name: String,
    way: Way,
    ports: u8,
}

impl<'a> RemoteBoard<'a> {
    /// Searches the fabric for the board of this name, nearest switches first.
    ///
    /// # Errors
    ///
    /// If it is not found within 20 s, or it or every way to it has an image from before these
    /// queries.
    pub fn find(gateway: &'a mut dyn Gateway, name: &str) -> Result<Self, BoardError> {
        let (start, mut outdated) = (Instant::now(), BTreeSet::new());
        while start.elapsed() < FOUND_WITHIN {
            let nics = gateway.connected()?.into_iter();
            let mut ways: VecDeque<_> = nics
                .map(|nic| Way {
                    nic,
                    ports: Vec::new(),
                })
                .collect();
            let mut seen = BTreeSet::new();
            while let Some(way) = ways.pop_front() {
                let Some((switch, is_modern)) = way.identify(gateway)? else {
                    continue;
                };
                match (switch.name == Name::new(name), is_modern) {
                    (true, true) => {
                        let (name, ports) = (name.to_owned(), switch.ports);
                        return Ok(Self {
                            gateway,
                            name,
                            way,
                            ports,
                        });
                    }
                    (true, false) => {
                        let cause = "its image is too old to be read or updated over the fabric; \
                                     flash it once through a probe";
                        return Err(BoardError::board(name, cause));
                    }
                    (false, false) => _ = outdated.insert(switch.name.escape_debug().to_string()),
                    (false, true) if seen.insert(switch.name.to_string()) => {
                        let onward = switch.up.iter().filter(|&port| port != switch.arrival);
                        ways.extend(onward.map(|port| Way {
                            nic: way.nic,
                            ports: [&way.ports[..], &[port]].concat(),
                        }));
                    }
                    (false, true) => {}
                }
            }
            pause(gateway, ASK_AGAIN_AFTER / 4)?;
        }
        let cause = match Vec::from_iter(outdated).join(", ") {
            none if none.is_empty() => {
                "it does not answer; check its power, wiring, name and baud rate".to_owned()
            }
            old => format!(
                "it does not answer, or lies behind an image too old to pass these queries on: \
                 flash {old} once through a probe"
            ),
        };
        Err(BoardError::board(name, cause))
    }

    /// What it runs, and since when.
    pub fn status(&mut self) -> Result<Status, BoardError> {
        match self.ask_board(&[BoardQuery::Status])? {
            BoardReply::Status(status) => Ok(status),
            _ => Err(self.confused()),
        }
    }

    /// Its last crash since it got power.
    pub fn crash(&mut self) -> Result<Option<Crash>, BoardError> {
        match self.ask_board(&[BoardQuery::Crash])? {
            BoardReply::Crash(crash) => Ok(crash),
            _ => Err(self.confused()),
        }
    }

    /// What each port has lost since the board started.
    pub fn uarts(&mut self) -> Result<Vec<UartCounters>, BoardError> {
        let ports = 0..self.ports;
        let counters = |port| match self.ask_board(&[BoardQuery::Uart(PortId(port))])? {
            BoardReply::Uart(counters) => Ok(counters),
            _ => Err(self.confused()),
        };
        ports.map(counters).collect()
    }

    /// The whole `defmt` frames of its log after `position`, if they are of the start `start_id`.
    /// `None` means that the board has restarted since.
    pub fn log(
        &mut self,
        start_id: u32,
        position: &mut LogPosition,
    ) -> Result<Option<Vec<u8>>, BoardError> {
        if position.start_id != start_id {
            *position = LogPosition {
                start_id,
                ..LogPosition::default()
            };
        }
        let mut frames = Vec::new();
        loop {
            let reply = self.ask_board(&[BoardQuery::Log(position.offset)])?;
            let BoardReply::Log {
                start_id: now,
                offset,
                bytes,
            } = reply
            else {
                return Err(self.confused());
            };
            if now != start_id {
                return Ok(Some(frames).filter(|frames| !frames.is_empty()));
            } else if bytes.is_empty() {
                return Ok(Some(frames));
            }
            position.advance(offset, &bytes, &mut frames);
        }
    }

    /// Keeps the links going for `time`.
    pub fn wait(&mut self, time: Duration) -> Result<(), BoardError> {
        pause(self.gateway, time)
    }

    /// The ports whose links to other switches are up.
    pub(super) fn trunks(&mut self) -> Result<BTreeSet<PortId>, BoardError> {
        let mut trunks = BTreeSet::new();
        for port in (0..self.ports).map(PortId) {
            match self.ask(&[Query::Port(port)])? {
                Reply::Port(report) => {
                    trunks.extend((report.peer == Some(Role::Switch)).then_some(port))
                }
                _ => return Err(self.confused()),
            }
        }
        Ok(trunks)
    }

    /// The answer to the last of the queries.
    pub(super) fn ask_board(&mut self, queries: &[BoardQuery]) -> Result<BoardReply, BoardError> {
        let queries: Vec<_> = queries.iter().copied().map(Query::Board).collect();
        match self.ask(&queries)? {
            Reply::Board(reply) => Ok(reply),
            _ => Err(self.confused()),
        }
    }

    fn ask(&mut self, queries: &[Query]) -> Result<Reply, BoardError> {
        let replies = self.way.ask(self.gateway, queries, ANSWER_WITHIN)?;
        let last = replies.and_then(|mut replies| replies.pop());
        last.ok_or_else(|| self.failure("it has stopped answering; check its power and wiring"))
    }

    pub(super) fn confused(&self) -> BoardError {
        self.failure("its answer makes no sense; is it a board with Pioneer's image?")
    }

    pub(super) fn failure(&self, cause: impl std::fmt::Display) -> BoardError {
        BoardError::board(&self.name, cause)
    }
}

impl LogPosition {
    /// Takes in the bytes at `offset`, and adds those that are in whole frames to `frames`.
    fn advance(&mut self, offset: u32, bytes: &[u8], frames: &mut Vec<u8>) {
        self.is_torn |= offset != self.offset;
        self.offset = offset.wrapping_add(bytes.len() as u32);
        for &byte in bytes {
            self.partial.push(byte);
            if byte == 0 {
                let frame = std::mem::take(&mut self.partial);
                frames.extend(frame.into_iter().filter(|_| !self.is_torn));
                self.is_torn = false;
            }
        }
    }
}

fn pause(gateway: &mut dyn Gateway, time: Duration) -> Result<(), BoardError> {
    let start = Instant::now();
    while start.elapsed() < time {
        gateway.receive(&[])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::LogPosition;

    #[test]
    fn frames_come_whole_and_one_that_was_partly_overwritten_is_left_out() {
        let (mut position, mut frames) = (LogPosition::default(), Vec::new());
        position.advance(0, b"one\0tw", &mut frames);
        position.advance(6, b"o\0thr", &mut frames);
        position.advance(2000, b"ine\0ten\0e", &mut frames);
        assert_eq!(
            (&frames[..], position.offset),
            (&b"one\0two\0ten\0"[..], 2009)
        );
    }
}
