//! Finds the port on which an earlier machine of the job listens, and what is wrong if it cannot be
//! joined. Cables and pairs dial a machine only once it has been found.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use pioneer_fabric::managed::{Alert, ManagedNetwork};
use pioneer_protocol::Instant;

use super::connection::{Connection, Dialler, REDIAL};
use super::handshake::{Introduction, Purpose, Refusal};
use super::list::Machines;

/// The time between attempts on a port that something else holds.
const REDIAL_STRANGER: Duration = Duration::from_secs(1);
/// Where no launcher names the job, a fabric with another key may be that of another job which is
/// starting too. This is how long ours then has to appear on another port.
const OTHER_KEY_GRACE: Duration = Duration::from_secs(5);

/// One of the ports that the machine may have taken.
struct Candidate {
    address: SocketAddr,
    connection: Option<Connection>,
    next_try: Instant,
}

pub(super) struct Search {
    pub(super) machine: usize,
    candidates: Vec<Candidate>,
    /// What the machine's first port last answered.
    pub(super) last_error: Option<String>,
    other_key_since: Option<Instant>,
}

pub(super) enum Outcome {
    Pending,
    Found(SocketAddr),
    /// The failure has been raised.
    Failed,
}

impl Search {
    pub(super) fn new(machines: &Machines, machine: usize) -> Self {
        let addresses = machines.candidates(machine).into_iter().enumerate();
        let candidates = addresses.map(|(at, address)| Candidate {
            address,
            connection: None,
            // The first port is nearly always the one.
            next_try: Instant::ZERO + REDIAL * u32::from(at > 0),
        });
        Self {
            machine,
            candidates: candidates.collect(),
            last_error: None,
            other_key_since: None,
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let due = |it: &Candidate| it.connection.as_ref().map_or(it.next_try, |c| c.deadline);
        self.candidates.iter().map(due).min()
    }

    pub(super) fn advance(
        &mut self,
        network: &mut ManagedNetwork,
        dialler: &Dialler<'_>,
    ) -> Outcome {
        let (now, has_one_port) = (network.now(), self.candidates.len() == 1);
        let is_certain = has_one_port || dialler.machines.is_named();
        for (at, candidate) in self.candidates.iter_mut().enumerate() {
            let address = candidate.address;
            let name = || dialler.machines.describe(self.machine);
            let complaint = |cause| format!("cannot join {} at {address}: {cause}", name());
            let error = match candidate.advance(now, dialler, self.machine) {
                Ok(None) => continue,
                Ok(Some(peer)) => {
                    let Some(cause) = dialler.members.own.settings.difference(&peer.settings)
                    else {
                        return Outcome::Found(address);
                    };
                    network.raise(Alert::Failed(complaint(cause)));
                    return Outcome::Failed;
                }
                Err(error) => error,
            };
            let refusal = Refusal::of(&error);
            let is_final = match refusal {
                Some(Refusal::OtherKey { .. }) if is_certain => true,
                Some(Refusal::OtherKey { is_complete: false }) => {
                    if self.other_key_since.is_none() {
                        network.raise(Alert::Warning(complaint(error.to_string())));
                    }
                    now >= *self.other_key_since.get_or_insert(now) + OTHER_KEY_GRACE
                }
                Some(_) => has_one_port,
                None => false,
            };
            if is_final {
                network.raise(Alert::Failed(complaint(error.to_string())));
                return Outcome::Failed;
            }
            candidate.next_try = now + refusal.map_or(REDIAL, |_| REDIAL_STRANGER);
            if at == 0 {
                self.last_error = Some(format!("{address}: {error}"));
            }
        }
        Outcome::Pending
    }
}

impl Candidate {
    fn advance(
        &mut self,
        now: Instant,
        dialler: &Dialler<'_>,
        machine: usize,
    ) -> io::Result<Option<Introduction>> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None if now < self.next_try => return Ok(None),
            None => dialler.dial_at(now, machine, self.address, Purpose::Search)?,
        };
        let peer = connection.shake_hands(now)?;
        self.connection = Some(connection);
        Ok(peer.map(|(_, peer)| peer))
    }
}
