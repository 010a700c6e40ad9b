//! A NIC on each serial port of a rig, for management alone. It needs no topology.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::time::{self, Duration};

use pioneer_protocol::datagram::{Message, Path};
use pioneer_protocol::link::{self, Event, Link};
use pioneer_protocol::management::{Query, Reply};
use pioneer_protocol::token::Role;
use pioneer_protocol::{Datagram, Frame, Instant, PortId};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{ANSWER_WITHIN, ASK_AGAIN_AFTER, DiscoveryError, Nics};
use pioneer_rig::{BoardPort, BoardSource, LANES};

/// A board that was last cabled to some other NIC first has to find that link dead.
const LINK_UP_WITHIN: Duration = Duration::from_secs(10);
/// The longest wait between two looks at the links' timers.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 5_000_000,
};

/// This machine's ends of the links to the boards of a rig file.
pub struct SerialNics {
    nics: Vec<Nic>,
    start: time::Instant,
    /// The number of the latest query, and its answer.
    asked: u32,
    answer: Option<Reply>,
}

struct Nic {
    board: String,
    port: PortId,
    stream: BoardPort,
    link: Link<Vec<u8>>,
}

impl SerialNics {
    /// Opens every serial port of a rig file, and waits a few seconds at most for their links.
    pub fn connect(source: &BoardSource) -> Result<Self, DiscoveryError> {
        let config = link::Config::new(Role::Nic, LANES, Frame::MAX_PAYLOAD as u16);
        let mut nics = Vec::new();
        for board in source.names() {
            for (port, stream) in source.start(board)?.take_ports() {
                let seed = RandomState::new().hash_one(port) as u32;
                nics.push(Nic {
                    board: board.to_owned(),
                    port,
                    stream,
                    link: Link::new(config, vec![0; config.memory()], seed),
                });
            }
        }
        let mut this = Self {
            nics,
            start: time::Instant::now(),
            asked: 0,
            answer: None,
        };
        this.serve_until(LINK_UP_WITHIN, |this| {
            this.nics.iter().all(|nic| nic.link.is_up())
        })?;
        // A board sees a link up a little later than this end does. Its answer proves that it has.
        for nic in this.connected() {
            this.ask(nic, &Path::default(), Query::Identify)?;
        }
        Ok(this)
    }

    /// A line for each serial port that is not wired as the rig file says.
    pub fn wiring_mistakes(&mut self) -> Result<Vec<String>, DiscoveryError> {
        let mut mistakes = Vec::new();
        for index in 0..self.nics.len() {
            let reply = if self.nics[index].link.is_up() {
                self.ask(index, &Path::default(), Query::Identify)?
            } else {
                None
            };
            let Nic {
                board, port, link, ..
            } = &self.nics[index];
            let found = match reply {
                Some(Reply::Identity(peer)) if *peer.name == **board && peer.arrival == *port => {
                    continue;
                }
                Some(Reply::Identity(peer)) => {
                    format!("leads to port {} of {}", peer.arrival, peer.name)
                }
                _ if link.counters().wrong_version > 0 => {
                    "speaks another version of the protocol; flash it again".to_owned()
                }
                _ if link.counters().bytes_received > 0 => {
                    "does not connect; check the baud rate and both wires".to_owned()
                }
                _ => "is silent; check its power and wiring".to_owned(),
            };
            mistakes.push(format!("the rig file's port {port} of {board} {found}"));
        }
        Ok(mistakes)
    }

    /// Keeps all links going, until `is_done` or for `limit`.
    fn serve_until(
        &mut self,
        limit: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), DiscoveryError> {
        let end = self.start.elapsed() + limit;
        loop {
            let elapsed = self.start.elapsed();
            for nic in &mut self.nics {
                let on_datagram = |datagram: Datagram| match datagram.message {
                    Message::Reply(number, reply) if number == self.asked => {
                        self.answer = Some(reply);
                    }
                    _ => {}
                };
                nic.serve(Instant::ZERO + elapsed, on_datagram)
                    .map_err(|error| {
                        DiscoveryError::Failed(format!(
                            "port {} of {}: {error}",
                            nic.port, nic.board
                        ))
                    })?;
            }
            if is_done(self) || elapsed >= end {
                return Ok(());
            }
            let mut streams: Vec<_> = (self.nics.iter())
                .map(|nic| PollFd::new(&nic.stream, PollFlags::IN))
                .collect();
            // Waking early does no harm.
            let _ = poll(&mut streams, Some(&TICK));
        }
    }
}

impl Nics for SerialNics {
    fn connected(&self) -> Vec<usize> {
        (0..self.nics.len())
            .filter(|&nic| self.nics[nic].link.is_up())
            .collect()
    }

    fn ask(
        &mut self,
        nic: usize,
        path: &Path,
        query: Query,
    ) -> Result<Option<Reply>, DiscoveryError> {
        self.asked += 1;
        self.answer = None;
        let datagram = Datagram {
            path: path.clone(),
            message: Message::Query(self.asked, query),
        };
        let start = time::Instant::now();
        while self.answer.is_none() && start.elapsed() < ANSWER_WITHIN {
            // A link that is down or full is one more way to lose a datagram.
            let _ = self.nics[nic].link.send_datagram(&datagram);
            self.serve_until(ASK_AGAIN_AFTER, |this| this.answer.is_some())?;
        }
        Ok(self.answer.take())
    }
}

impl Nic {
    fn serve(&mut self, now: Instant, mut on_datagram: impl FnMut(Datagram)) -> io::Result<()> {
        let mut buffer = [0; 4096];
        let mut bytes = match self.stream.read(&mut buffer) {
            Ok(0) => return Err(io::Error::other("the device has gone")),
            outcome => &buffer[..unless_blocked(outcome)?],
        };
        while !bytes.is_empty() {
            if let Some(Event::Datagram(datagram)) = self.link.receive(now, &mut bytes) {
                on_datagram(datagram);
            }
        }
        self.link.handle_timeout(now);
        while let output @ [_, ..] = self.link.output(now) {
            match unless_blocked(self.stream.write(output))? {
                0 => break,
                count => self.link.consume_output(count),
            }
        }
        Ok(())
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        outcome => outcome,
    }
}
