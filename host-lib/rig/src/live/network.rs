//! Runs a managed network on the real clock, and does its I/O with boards.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{self, Duration};

use mio::{Events, Poll};
use pioneer_fabric::SwitchId;
use pioneer_fabric::discovery::{DiscoveryError, Nics};
use pioneer_fabric::managed::{Alert, Boards, Config, Error, ManagedNetwork, Output};
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Query, Reply};
use pioneer_protocol::service::{BoardQuery, UpdateStep};
use pioneer_protocol::{HostId, Instant, PortId};

use super::capture::Capture;
use super::streams::BoardStreams;
use crate::{Board, BoardError, BoardSource, Gateway};

/// The longest sleep of a step, after which its caller gets to look at the network again.
const STEP: Duration = Duration::from_millis(20);
/// How often to look whether an emulator has died or a command of the rig file has failed.
const CHECK_PERIOD: Duration = Duration::from_millis(400);
/// How soon to try again a stream that was full.
const WRITE_RETRY: Duration = Duration::from_millis(2);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(20);
/// Replies wait for whoever asked, who may have gone.
const MOST_REPLIES: usize = 256;
/// How long a board may take to try an update and to roll back, before a job gives its hosts up.
const UPDATE_OUTAGE: Duration = Duration::from_secs(60);

/// A managed network in real time.
///
/// An owner with a loop of its own calls [`advance`](Self::advance) when the
/// [timeout](Self::timeout) is over or the [descriptor](Self::descriptor) is readable. Any other
/// calls [`step`](Self::step).
pub struct LiveNetwork {
    /// The network itself. Take its outputs through [`next_output`](Self::next_output).
    pub network: ManagedNetwork,
    /// One for each switch, or none if the switches are not boards.
    boards: Vec<BoardStreams>,
    capture: Option<Capture>,
    replies: VecDeque<(u32, Reply)>,
    poll: Poll,
    start: time::Instant,
    check_at: Instant,
}

impl LiveNetwork {
    /// Starts the boards that `config` names, and the clock.
    ///
    /// # Errors
    ///
    /// If a board cannot be started or the capture cannot be written, and as
    /// [`ManagedNetwork::new`].
    pub fn start(mut config: Config) -> Result<Self, Error> {
        let lanes = config.settle()?;
        let source = match &config.boards {
            Boards::Qemu => Some(BoardSource::qemu().map(|source| source.with_lanes(lanes))),
            Boards::Renode => Some(BoardSource::renode().map(|source| source.with_lanes(lanes))),
            Boards::Rig(path) => Some(BoardSource::rig(path)),
            Boards::Crosspoint | Boards::Relay => None,
        };
        let (poll, mut boards) = (new_poll()?, Vec::new());
        if let Some(source) = source.transpose().map_err(Error::new)? {
            for switch in config.topology.switches() {
                boards.push(BoardStreams::start(
                    &source,
                    switch.name(),
                    poll.registry(),
                )?);
            }
        }
        for streams in &mut boards {
            streams.board.wait().map_err(Error::new)?;
        }
        Self::with_boards(config, boards, poll)
    }

    pub(super) fn with_boards(
        mut config: Config,
        boards: Vec<BoardStreams>,
        poll: Poll,
    ) -> Result<Self, Error> {
        if config.boards.are_external() || config.placement.is_some() {
            config.nonce_seed = fastrand::u64(..);
        }
        config.board_ports = boards.iter().map(BoardStreams::ports).collect();
        let capture = config.capture.clone();
        Ok(Self {
            network: ManagedNetwork::new(config)?,
            boards,
            capture: capture.as_deref().map(Capture::create).transpose()?,
            replies: VecDeque::new(),
            poll,
            start: time::Instant::now(),
            check_at: Instant::ZERO,
        })
    }

    /// The time since the start.
    pub fn now(&self) -> Instant {
        Instant::ZERO + self.start.elapsed()
    }

    /// Reads the boards, does all that is due at `now`, and writes to the boards.
    pub fn advance(&mut self, now: Instant) {
        self.network.set_time(now);
        let has_input = !self.boards.is_empty() && self.wait_for_input(Duration::ZERO);
        self.advance_with(has_input, now);
    }

    fn advance_with(&mut self, has_input: bool, now: Instant) {
        let network = &mut self.network;
        network.set_time(now);
        let must_check = now >= self.check_at;
        if must_check {
            self.check_at = now + CHECK_PERIOD;
        }
        for (switch, streams) in (0..).map(SwitchId).zip(&mut self.boards) {
            if has_input {
                streams.receive(network, switch);
            }
            if must_check && let Err(error) = streams.board.check() {
                streams.fail(network, error.to_string());
            }
        }
        network.advance(now);
        for (switch, streams) in (0..).map(SwitchId).zip(&mut self.boards) {
            streams.transmit(network, switch);
        }
    }

    /// The network's next output, other than captured frames, resets and replies, which are dealt with here.
    pub fn next_output(&mut self) -> Option<Output> {
        loop {
            match (self.network.next_output()?, &mut self.capture) {
                (Output::Captured(frame), Some(file)) => file.record(self.network.now(), &frame),
                (Output::Reset(switch), _) => {
                    let streams = &mut self.boards[switch.index()];
                    if let Err(error) = streams.board.reset() {
                        streams.fail(&mut self.network, error.to_string());
                    }
                }
                (Output::Reply { number, reply, .. }, _) => {
                    if self.replies.len() == MOST_REPLIES {
                        self.replies.pop_front();
                    }
                    self.replies.push_back((number, *reply));
                }
                (output, _) => return Some(output),
            }
        }
    }

    /// How long until [`advance`](Self::advance) has work, unless input comes first.
    pub fn timeout(&self) -> Duration {
        let of_boards = (self.boards.iter()).map(|streams| match streams.is_backed_up() {
            true => WRITE_RETRY,
            false => CHECK_PERIOD,
        });
        let of_network = self.network.next_deadline().map(|due| due - self.now());
        of_boards.chain(of_network).min().unwrap_or(Duration::MAX)
    }

    /// Readable when a board has sent something.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.poll.registry().as_fd()
    }

    /// Waits briefly for work, and does it. It drops the outputs.
    ///
    /// # Errors
    ///
    /// If a board has failed.
    pub fn step(&mut self) -> Result<(), DiscoveryError> {
        let has_input = self.wait_for_input(self.timeout().min(STEP));
        self.advance_with(has_input, self.now());
        while self.next_output().is_some() {}
        while let Some(alert) = self.network.next_alert() {
            if let Alert::Failed(cause) = alert {
                return Err(DiscoveryError::Failed(cause));
            }
        }
        Ok(())
    }

    /// Sends management queries from a NIC, and gives the numbers that their replies will have.
    pub fn send_queries(&mut self, nic: usize, path: &Path, queries: &[Query]) -> Vec<u32> {
        if queries.contains(&Query::Board(BoardQuery::Update(UpdateStep::Restart))) {
            let end = self.now() + UPDATE_OUTAGE;
            self.network.control_mut().allow_outage(end);
        }
        let send = |&query| self.network.query(HostId(nic as u32), path.clone(), query);
        queries.iter().map(send).collect()
    }

    /// Takes the replies with these numbers that have come.
    pub fn take_replies(&mut self, numbers: &[u32]) -> Vec<(u32, Reply)> {
        let replies = self.replies.drain(..);
        let (wanted, others): (VecDeque<_>, _) =
            replies.partition(|(number, _)| numbers.contains(number));
        self.replies = others;
        wanted.into()
    }

    /// Steps until `is_done` or for `limit`, and says whether it is done.
    ///
    /// # Errors
    ///
    /// If a board has failed.
    pub fn run_until(
        &mut self,
        limit: Duration,
        is_done: impl Fn(&ManagedNetwork) -> bool,
    ) -> Result<bool, DiscoveryError> {
        let end = self.now() + limit;
        while !is_done(&self.network) && self.now() < end {
            self.step()?;
        }
        Ok(is_done(&self.network))
    }

    /// The board that runs `switch`, for its log and its power.
    pub fn board(&mut self, switch: SwitchId) -> Option<&mut Board> {
        (self.boards.get_mut(switch.index())).map(|streams| &mut streams.board)
    }

    /// The serial devices of all the boards.
    pub fn devices(&self) -> Vec<PathBuf> {
        self.boards
            .iter()
            .flat_map(|streams| streams.board.devices())
            .collect()
    }

    /// Sends raw bytes into a port of a board, whether or not it is cabled.
    ///
    /// # Errors
    ///
    /// If that port does not lead to this machine.
    pub fn inject(&mut self, switch: SwitchId, port: PortId, bytes: &[u8]) -> Result<(), Error> {
        let unsent = (self.boards.get_mut(switch.index())).and_then(|board| board.unsent(port));
        let missing = format!("port {port} is not a board's port that leads to this machine");
        unsent.ok_or(Error::new(missing))?.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes out the capture.
    ///
    /// # Errors
    ///
    /// If any of it was lost.
    pub fn flush_capture(&mut self) -> Result<(), Error> {
        self.capture.as_mut().map_or(Ok(()), Capture::flush)
    }

    /// The streams are edge-triggered, so after `true` the caller must read all of them.
    fn wait_for_input(&mut self, timeout: Duration) -> bool {
        let mut events = Events::with_capacity(256);
        self.poll.poll(&mut events, Some(timeout)).is_err() || !events.is_empty()
    }
}

pub(super) fn new_poll() -> Result<Poll, Error> {
    Poll::new().map_err(|cause| Error::new(format!("cannot make an epoll descriptor: {cause}")))
}

impl Gateway for LiveNetwork {
    fn connected(&mut self) -> Result<Vec<usize>, BoardError> {
        Ok(Nics::connected(self))
    }

    fn send(&mut self, nic: usize, path: &Path, queries: &[Query]) -> Result<Vec<u32>, BoardError> {
        Ok(self.send_queries(nic, path, queries))
    }

    fn receive(&mut self, numbers: &[u32]) -> Result<Vec<(u32, Reply)>, BoardError> {
        (self.step()).map_err(|error| BoardError::new("the fabric has failed", error))?;
        Ok(self.take_replies(numbers))
    }
}

impl Nics for LiveNetwork {
    fn connected(&self) -> Vec<usize> {
        let nics = self.network.nics().iter().enumerate();
        let connected = nics.filter(|(_, nic)| nic.port().is_some_and(|port| port.link().is_up()));
        connected.map(|(number, _)| number).collect()
    }

    fn ask(
        &mut self,
        nic: usize,
        path: &Path,
        query: Query,
    ) -> Result<Option<Reply>, DiscoveryError> {
        let (end, mut again_at, mut tries) = (self.now() + ANSWER_WITHIN, self.now(), Vec::new());
        while self.now() < end {
            if self.now() >= again_at {
                again_at = self.now() + ASK_AGAIN_AFTER;
                tries.push(self.network.query(HostId(nic as u32), path.clone(), query));
            }
            self.step()?;
            if let Some((_, reply)) = self.take_replies(&tries).pop() {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }

    fn wait(&mut self, time: Duration) -> Result<(), DiscoveryError> {
        self.run_until(time, |_| false).map(drop)
    }
}
