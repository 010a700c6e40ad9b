//! The port on which later machines dial this one, and the connections that have yet to prove the key.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use mio::net::TcpListener;
use mio::{Interest, Registry, Token};
use pioneer_fabric::managed::{Alert, Error, ManagedNetwork};
use pioneer_protocol::Instant;
use tracing::{debug, info};

use super::connection::Connection;
use super::handshake::{Identity, Introduction, Purpose, Refusal};
use super::pairs::is_out_of_descriptors;

/// The token of its socket's events. All others have 0.
pub(super) const LISTENER: Token = Token(1);
/// Connections that may be in their handshake at once. One more displaces the oldest.
const MOST_STRANGERS: usize = 128;
/// Warnings about strangers, after which they are only counted.
const MOST_WARNINGS: u64 = 10;

#[derive(Default)]
pub(super) struct Listener {
    socket: Option<TcpListener>,
    strangers: VecDeque<Connection>,
    pub(super) turned_away: u64,
    warnings: u64,
    /// The last that was said of a stranger, which may explain why a machine is missing.
    pub(super) last_warning: Option<String>,
}

impl Listener {
    /// Listens on the first of `candidates` that is free.
    pub(super) fn open(
        &mut self,
        candidates: &[SocketAddr],
        registry: &Registry,
    ) -> Result<(), Error> {
        let mut failures = Vec::new();
        for &address in candidates {
            let bound = TcpListener::bind(address).and_then(|mut socket| {
                registry.register(&mut socket, LISTENER, Interest::READABLE)?;
                Ok(socket)
            });
            match bound {
                Ok(socket) => {
                    info!(%address, "listening for other machines");
                    self.socket = Some(socket);
                    return Ok(());
                }
                Err(cause) => failures.push(format!("{address}: {cause}")),
            }
        }
        let failures = failures.join(", nor on ");
        Err(Error::new(format!("cannot listen on {failures}")))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.strangers.front().map(|stranger| stranger.deadline)
    }

    /// Takes in new connections. Fails only if this process is out of descriptors.
    pub(super) fn accept(
        &mut self,
        network: &mut ManagedNetwork,
        registry: &Registry,
        identity: impl Fn() -> Identity,
    ) -> io::Result<()> {
        while let Some(accepted) = self.socket.as_ref().map(TcpListener::accept) {
            let socket = match accepted {
                Ok(socket) => socket,
                Err(error) if is_out_of_descriptors(&error) => return Err(error),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(_) => break,
            };
            let stranger = Connection::open(network.now(), registry, socket, identity(), None);
            self.strangers.extend(stranger);
            if self.strangers.len() > MOST_STRANGERS
                && let Some(oldest) = self.strangers.pop_front()
            {
                self.turn_away(network, oldest.address, "too many connections were waiting");
            }
        }
        Ok(())
    }

    /// Carries every handshake on, and gives the connections that have now proved the key.
    pub(super) fn take_proven(
        &mut self,
        network: &mut ManagedNetwork,
    ) -> Vec<(Connection, Purpose, Introduction)> {
        let mut proven = Vec::new();
        for mut stranger in std::mem::take(&mut self.strangers) {
            match stranger.shake_hands(network.now()) {
                Ok(Some((purpose, peer))) => proven.push((stranger, purpose, peer)),
                Ok(None) => self.strangers.push_back(stranger),
                // That is how jobs which share this machine find their ports.
                Err(error) if Refusal::of(&error) == Some(Refusal::OtherJob) => {
                    debug!(%stranger.address, "another job has looked here for its machine");
                    self.turned_away += 1;
                }
                Err(error) => self.turn_away(network, stranger.address, &error.to_string()),
            }
        }
        proven
    }

    pub(super) fn turn_away(
        &mut self,
        network: &mut ManagedNetwork,
        address: SocketAddr,
        why: &str,
    ) {
        let warning = format!("turned away a connection from {address}: {why}");
        self.turned_away += 1;
        self.warnings += 1;
        if self.warnings <= MOST_WARNINGS {
            network.raise(Alert::Warning(warning.clone()));
        }
        self.last_warning = Some(warning);
    }
}
