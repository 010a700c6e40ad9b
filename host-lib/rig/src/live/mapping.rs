//! Mapping the boards of a rig file with no topology: every serial port is taken for a host.

use std::path::Path;
use std::time::Duration;

use pioneer_fabric::discovery::{DiscoveryError, Map, Nics, discover_settled};
use pioneer_fabric::managed::{Boards, Config, Error};
use pioneer_fabric::{End, TopologyBuilder};
use pioneer_protocol::management::{Query, Reply};
use pioneer_protocol::{PortId, datagram};

use super::network::{LiveNetwork, new_poll};
use super::streams::BoardStreams;
use crate::{BoardSource, PORTS};

/// A board that was last cabled to some other NIC first has to find that link dead.
const LINK_UP_WITHIN: Duration = Duration::from_secs(10);

/// A NIC on each serial port of a rig file, for management alone.
pub struct RigMapper(LiveNetwork);

impl RigMapper {
    /// Opens every serial port, and waits a few seconds at most for their links.
    ///
    /// # Errors
    ///
    /// If the file has a mistake, or a port cannot be opened or fails.
    pub fn connect(rig_file: &Path) -> Result<Self, DiscoveryError> {
        let mut live = open(rig_file).map_err(|error| DiscoveryError::Failed(error.to_string()))?;
        live.run_until(LINK_UP_WITHIN, |network| network.control().all_up())?;
        Ok(Self(live))
    }

    /// Opens every serial port, for servicing the boards, and waits for nothing.
    ///
    /// # Errors
    ///
    /// If the file has a mistake, or a port cannot be opened.
    pub fn gateway(rig_file: &Path) -> Result<LiveNetwork, Error> {
        open(rig_file)
    }

    /// A line for each serial port that is not wired as the rig file says.
    ///
    /// # Errors
    ///
    /// If a port fails.
    pub fn wiring_mistakes(&mut self) -> Result<Vec<String>, DiscoveryError> {
        let (live, mut mistakes) = (&mut self.0, Vec::new());
        for host in live.network.topology().host_ids() {
            let reply = match live.connected().contains(&host.index()) {
                true => live.ask(host.index(), &datagram::Path::default(), Query::Identify)?,
                false => None,
            };
            let at = live.network.topology().host(host);
            let (board, port) = (live.network.topology().node(at.switch).name(), at.port);
            let link = live.network.nics()[host.index()].port();
            let counters = link.map(|port| *port.link().counters()).unwrap_or_default();
            let found = match reply {
                Some(Reply::Identity(peer)) if *peer.name == *board && peer.arrival == port => {
                    continue;
                }
                Some(Reply::Identity(peer)) => {
                    format!("leads to port {} of {}", peer.arrival, peer.name)
                }
                _ if counters.wrong_version > 0 => {
                    "speaks another version of the protocol; flash it again".to_owned()
                }
                _ if counters.bytes_received > 0 => {
                    "does not connect; check the baud rate and both wires".to_owned()
                }
                _ => "is silent; check its power and wiring".to_owned(),
            };
            mistakes.push(format!("the rig file's port {port} of {board} {found}"));
        }
        Ok(mistakes)
    }

    /// Maps the boards, once the links between them have had time to come up.
    ///
    /// # Errors
    ///
    /// As [`pioneer_fabric::discovery::discover`].
    pub fn map(&mut self) -> Result<Map, DiscoveryError> {
        let boards = self.0.network.topology().switches().len();
        discover_settled(&mut self.0, boards)
    }
}

fn open(rig_file: &Path) -> Result<LiveNetwork, Error> {
    let source = BoardSource::rig(rig_file).map_err(Error::new)?;
    let (poll, mut boards, mut builder) = (new_poll()?, Vec::new(), TopologyBuilder::new());
    for name in source.names() {
        let board = BoardStreams::start(&source, name, poll.registry())?;
        let switch = builder.add_switch(name);
        for port in (0..PORTS)
            .map(PortId)
            .filter(|&port| board.ports().contains(port))
        {
            let host = End::new(builder.add_adapter(format!("{name}:{port}")), PortId(1));
            (builder.connect(End::new(switch, port), host, None)).map_err(Error::new)?;
        }
        boards.push(board);
    }
    let mut config = Config::new(builder.build());
    config.boards = Boards::Rig(rig_file.to_owned());
    config.is_cabling_known = false;
    LiveNetwork::with_boards(config, boards, poll)
}
