//! A whole fabric, with the time passed in: switches, the link side of each NIC, cables and the
//! manager.
//!
//! A pair of hosts is *direct* or *framed*. For a direct pair the [`Network`] only opens and closes
//! channels, and tells its owner of the crosspoints that the data then follows. For a framed pair
//! it carries the data too, as a reliable byte stream.
//!
//! ```
//! use pioneer_fabric::Builtin;
//! use pioneer_protocol::{HostId, Instant};
//! use pioneer_runtime::network::{Config, Network};
//!
//! let mut config = Config::new("ring:5".parse::<Builtin>()?.build(None)?);
//! config.faults = vec!["loss=0.1".parse()?];
//! let mut network = Network::new(config)?;
//!
//! network.stream_write(HostId(0), HostId(2), b"hello");
//! while network.stream_peek(HostId(2), HostId(0)) != b"hello" {
//!     network.advance(network.next_deadline().unwrap());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod agenda;
mod build;
mod cabling;
mod capture;
mod config;
mod event;
mod external;
mod faults;
mod hosts;
mod machines;
mod outside;
mod stats;
mod supervisor;
mod switches;
mod tally;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use pioneer_fabric::Topology;
use pioneer_protocol::{HostId, Instant};

use agenda::Node;
use cabling::{Attachment, Cabling};
use capture::Capture;
pub use config::{Boards, Config};
pub use event::Event;
use faults::Schedule;
use hosts::Nic;
pub use machines::{Key, Machine, Machines};
use outside::Outside;
pub use stats::{HostStats, LinkStats, Stats, SwitchStats};
use supervisor::Supervisor;
use switches::Switch;
pub use wire::Impairment;

/// Why a fabric cannot be built or changed as asked, in one line for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }
}

/// A fabric, or this machine's part of one.
///
/// Only [`advance`](Self::advance) does any work. Call it after anything else that takes
/// `&mut self`, at [`next_deadline`](Self::next_deadline), and when the
/// `descriptor` is readable; then take the [events](Self::next_event). The clock
/// may be virtual unless there are external boards or other machines.
///
/// A host that has no NIC on this machine sends and receives nothing.
pub struct Network {
    topology: Arc<Topology>,
    boards: Boards,
    lanes: u8,
    /// The caller's time at the first `advance`, from which `now` and all deadlines inside count.
    origin: Option<Instant>,
    now: Instant,
    is_paused: bool,
    switches: Vec<Switch>,
    nics: Vec<Nic>,
    cabling: Cabling,
    supervisor: Supervisor,
    schedule: Schedule,
    outside: Option<Outside>,
    capture: Option<Capture>,
    events: VecDeque<Event>,
    queries: u32,
    /// The bytes that a node is taking in, kept for its allocation.
    arrivals: Vec<u8>,
}

impl Network {
    /// How long hosts may be cut off before [`Event::Unreachable`].
    pub const UNREACHABLE_AFTER: Duration = Duration::from_secs(10);

    /// Does everything that is due at `now`, until nothing more is.
    pub fn advance(&mut self, now: Instant) {
        let origin = *self.origin.get_or_insert(now);
        self.now = self.now.max(Instant::ZERO + (now - origin));
        self.apply_faults();
        if self.is_paused {
            return;
        }
        self.read_outside();
        self.cabling.agenda.wake_due(self.now);
        loop {
            self.follow_manager();
            if self.cabling.agenda.ready_count() == 0 && !self.cabling.has_tokens() {
                break;
            }
            self.run_round();
        }
        self.events.extend(self.supervisor.end_start(self.now));
        self.events.extend(self.supervisor.take_alarm(self.now));
        self.write_outside();
    }

    /// When [`advance`](Self::advance) next has work, which may be at once.
    pub fn next_deadline(&self) -> Option<Instant> {
        let running = [
            self.cabling.has_tokens().then_some(self.now),
            self.cabling.agenda.next_deadline(),
            self.supervisor.next_deadline(),
            self.outside.as_ref().and_then(Outside::next_deadline),
        ];
        let running = running.into_iter().flatten().filter(|_| !self.is_paused);
        let deadline = running.chain(self.schedule.next_deadline()).min()?;
        Some(self.origin.unwrap_or_default() + (deadline.max(self.now) - Instant::ZERO))
    }

    /// The oldest event that has not been taken.
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Stops or restarts the firmware in this process. Crosspoints stay as they are meanwhile.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// The switches, hosts and cables.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Whether `host` has a NIC on this machine.
    pub(crate) fn is_local(&self, host: HostId) -> bool {
        self.supervisor.is_local(host)
    }

    /// Whether the data of two hosts goes by crosspoints, and not by streams. It never changes, and
    /// is the same in both directions.
    pub(crate) fn is_direct(&self, source: HostId, destination: HostId) -> bool {
        self.supervisor.is_direct(source, destination)
    }

    /// Whether every cable that ends on this machine is up.
    pub fn is_ready(&self) -> bool {
        self.supervisor.all_up()
    }

    /// Tells the other machines that this one's ranks have ended, so that losing it is no fault.
    pub fn finish(&mut self) {
        self.supervisor.finish();
    }

    /// Whether every machine has called [`finish`](Self::finish). Until then, others may need this
    /// one's switches and acks.
    pub fn all_finished(&self) -> bool {
        self.supervisor.all_finished()
    }

    /// Writes out the capture, and says whether any of it was lost.
    pub fn flush_capture(&mut self) -> Result<(), Error> {
        self.capture.as_mut().map_or(Ok(()), Capture::flush)
    }

    /// Runs the nodes that are ready, then their tokens. Requests made together thus race.
    fn run_round(&mut self) {
        for _ in 0..self.cabling.agenda.ready_count() {
            match self.cabling.agenda.next_ready() {
                Some(Node::Switch(switch)) => self.run_switch(switch),
                Some(Node::Host(host)) => self.run_nic(host),
                None => break,
            }
        }
        while let Some((to, token)) = self.cabling.next_token() {
            match to {
                Attachment::Switch(switch, port) => self.give_token(switch, port, token),
                Attachment::Host(host) => {
                    let now = self.now;
                    self.with_channels(host, |channels| channels.handle_token(now, token));
                }
            }
        }
    }

    fn follow_manager(&mut self) {
        let Some(epoch) = self.supervisor.reroute(self.now) else {
            return;
        };
        for switch in self.topology.switch_ids() {
            self.set_epoch(switch, epoch);
        }
        for host in (0..self.nics.len() as u32).map(HostId) {
            self.with_channels(host, |channels| channels.set_epoch(epoch));
        }
    }
}
