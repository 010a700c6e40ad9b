//! A [`Network`] on the real clock, whose hosts are the NICs of a mapper or of a test.

use std::time::{self, Duration};

use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Query, Reply};
use pioneer_protocol::{HostId, Instant};

use super::{ANSWER_WITHIN, ASK_AGAIN_AFTER, DiscoveryError, Nics};
use crate::network::{Event, Network};

/// The longest sleep, after which a caller gets to look at the network again.
const STEP: Duration = Duration::from_millis(20);

/// Drives a network with byte links in real time, with no job on it.
pub struct LiveNetwork {
    network: Network,
    start: time::Instant,
    /// The number of each try of the latest query, and the answer to any of them.
    asked: Vec<u32>,
    answer: Option<Reply>,
}

impl LiveNetwork {
    /// Takes a network that has not been advanced yet.
    pub fn new(network: Network) -> Self {
        Self {
            network,
            start: time::Instant::now(),
            asked: Vec::new(),
            answer: None,
        }
    }

    /// The network.
    pub fn network(&mut self) -> &mut Network {
        &mut self.network
    }

    /// Waits briefly for work, and does it. It fails if a board has.
    pub fn step(&mut self) -> Result<(), DiscoveryError> {
        let now = || Instant::ZERO + self.start.elapsed();
        let due = self.network.next_deadline().map(|at| at - now());
        self.network.wait(due.unwrap_or(STEP).min(STEP));
        self.network.advance(now());
        while let Some(event) = self.network.next_event() {
            match event {
                Event::Reply { number, reply, .. } if self.asked.contains(&number) => {
                    self.answer = Some(*reply);
                }
                Event::Failed(cause) => return Err(DiscoveryError::Failed(cause)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Steps until `is_done` or for `limit`, and says whether it is done.
    pub fn run_until(
        &mut self,
        limit: Duration,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> Result<bool, DiscoveryError> {
        let start = time::Instant::now();
        while start.elapsed() < limit {
            self.step()?;
            if is_done(self) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Nics for LiveNetwork {
    fn connected(&self) -> Vec<usize> {
        let hosts = self.network.topology().host_ids();
        let hosts = hosts.filter(|&host| self.network.is_connected(host));
        hosts.map(HostId::index).collect()
    }

    fn ask(
        &mut self,
        nic: usize,
        path: &Path,
        query: Query,
    ) -> Result<Option<Reply>, DiscoveryError> {
        self.answer = None;
        self.asked.clear();
        let start = time::Instant::now();
        while self.answer.is_none() && start.elapsed() < ANSWER_WITHIN {
            let number = self.network.query(HostId(nic as u32), path.clone(), query);
            self.asked.push(number);
            self.run_until(ASK_AGAIN_AFTER, |this| this.answer.is_some())?;
        }
        Ok(self.answer.take())
    }
}
