//! Carries the cables of a network on to a board's ports.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use pioneer_fabric::SwitchId;
use pioneer_fabric::managed::{Alert, Error, ManagedNetwork};
use pioneer_protocol::PortId;
use pioneer_protocol::management::PortSet;

use crate::{Board, BoardPort, BoardSource};

struct Stream {
    port: BoardPort,
    unsent: Vec<u8>,
}

/// A board, and those of its ports that lead to this machine.
pub(super) struct BoardStreams {
    pub(super) board: Board,
    streams: BTreeMap<PortId, Stream>,
    has_failed: bool,
}

impl BoardStreams {
    pub(super) fn start(source: &BoardSource, name: &str, poll: &Registry) -> Result<Self, Error> {
        let mut board = source.start(name).map_err(Error::new)?;
        let mut streams = BTreeMap::new();
        for (id, port) in board.take_ports() {
            let source = &mut SourceFd(&port.as_fd().as_raw_fd());
            (poll.register(source, Token(0), Interest::READABLE)).map_err(|cause| {
                Error::new(format!(
                    "cannot poll port {id} of board \"{name}\": {cause}"
                ))
            })?;
            let unsent = Vec::new();
            streams.insert(id, Stream { port, unsent });
        }
        Ok(Self {
            board,
            streams,
            has_failed: false,
        })
    }

    pub(super) fn ports(&self) -> PortSet {
        self.streams.keys().copied().collect()
    }

    /// The bytes that wait to go into `port`.
    pub(super) fn unsent(&mut self, port: PortId) -> Option<&mut Vec<u8>> {
        self.streams.get_mut(&port).map(|stream| &mut stream.unsent)
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.streams
            .values()
            .any(|stream| !stream.unsent.is_empty())
    }

    /// Reads every port, cabled or not: an emulated board stalls on one that is left to fill.
    pub(super) fn receive(&mut self, network: &mut ManagedNetwork, switch: SwitchId) {
        self.each_stream(network, switch, |network, port, stream| {
            let mut bytes = Vec::new();
            let outcome = stream.port.read_to_end(&mut bytes);
            if !bytes.is_empty() {
                network.send_from(switch, port, bytes);
            }
            match outcome {
                Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
                _ => Ok(()),
            }
        });
    }

    /// Writes what has reached the board, as far as its ports take it.
    pub(super) fn transmit(&mut self, network: &mut ManagedNetwork, switch: SwitchId) {
        self.each_stream(network, switch, |network, port, stream| {
            (stream.unsent).extend(network.take_arrived(switch, port).unwrap_or_default());
            write_some(&mut stream.port, &mut stream.unsent).inspect_err(|_| stream.unsent.clear())
        });
    }

    /// Only a board's first failure is reported.
    pub(super) fn fail(&mut self, network: &mut ManagedNetwork, message: String) {
        if !std::mem::replace(&mut self.has_failed, true) {
            network.raise(Alert::Failed(message));
        }
    }

    fn each_stream(
        &mut self,
        network: &mut ManagedNetwork,
        switch: SwitchId,
        act: impl Fn(&mut ManagedNetwork, PortId, &mut Stream) -> io::Result<()>,
    ) {
        let streams = self.streams.iter_mut();
        let failures = streams.filter_map(|(&id, port)| Some((id, act(network, id, port).err()?)));
        if let Some((port, error)) = failures.reduce(|first, _| first) {
            let board = network.topology().describe(switch).to_string();
            let message = format!("port {port} of board {board} has failed: {error}");
            self.fail(network, message);
        }
    }
}

/// Moves as much of `pending` to `stream` as it takes without blocking.
///
/// # Errors
///
/// If the stream has failed or is closed.
pub fn write_some(stream: &mut impl Write, pending: &mut Vec<u8>) -> io::Result<()> {
    while !pending.is_empty() {
        match stream.write(pending) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => _ = pending.drain(..count),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
