//! What a fabric is made of.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use pioneer_protocol::management::PortSet;

use super::error::Error;
use crate::{Engine, Fault, Routes, SwitchId, Topology, TorusConfig};

/// The ports of a board: the chip's six UARTs.
pub const BOARD_PORTS: u8 = 6;
/// The lanes of a board's link, in each direction.
pub const BOARD_LANES: u8 = 4;
const SOFT_LANES: u8 = 64;

/// What runs the switches, as `--boards` spells it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Boards {
    /// The firmware in this process sets crosspoints, and data goes straight from NIC to NIC.
    #[default]
    Crosspoint,
    /// The firmware in this process relays every frame over byte links.
    Relay,
    /// The STM32F405 image relays every frame, in one QEMU for each switch.
    Qemu,
    /// The same in Renode, whose UARTs keep time and whose watchdog and flash work.
    Renode,
    /// The real boards that this rig file names.
    Rig(PathBuf),
}

impl Boards {
    /// Whether the firmware runs outside this process.
    pub fn are_external(&self) -> bool {
        matches!(self, Self::Qemu | Self::Renode | Self::Rig(_))
    }
}

impl FromStr for Boards {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "crosspoint" => Ok(Self::Crosspoint),
            "relay" => Ok(Self::Relay),
            "qemu" => Ok(Self::Qemu),
            "renode" => Ok(Self::Renode),
            _ if text.contains(['/', '.']) || Path::new(text).is_file() => {
                Ok(Self::Rig(text.into()))
            }
            _ => Err(Error::new(format!(
                "unknown boards \"{text}\": use crosspoint, relay, qemu, renode or the path of a \
                 rig file"
            ))),
        }
    }
}

impl fmt::Display for Boards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crosspoint => f.pad("crosspoint"),
            Self::Relay => f.pad("relay"),
            Self::Qemu => f.pad("qemu"),
            Self::Renode => f.pad("renode"),
            Self::Rig(path) => path.display().fmt(f),
        }
    }
}

/// How the switches of a fabric are shared between machines. A host goes with its switch.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The machine of each switch.
    pub of_switch: Vec<usize>,
    /// How many machines there are.
    pub machines: usize,
    /// The number of this one.
    pub this: usize,
}

/// The settings of a managed network. Start from [`Config::new`].
#[derive(Clone, Debug)]
pub struct Config {
    /// The switches, hosts and cables.
    pub topology: Topology,
    /// How many of the topology's hosts get a NIC, counting from host 0.
    pub hosts: usize,
    /// How many of those, at the end, only wait for a process that starts later. Until then they are
    /// in no statistics, and may be cut off.
    pub spare_hosts: usize,
    /// How routes are computed.
    pub engine: Engine,
    /// The top switches for the engines that have some. Without any, they find their own.
    pub roots: Vec<SwitchId>,
    /// The shape for the engine `torus`. Without one, it is found from the cabling.
    pub torus_config: Option<TorusConfig>,
    /// Lanes in each direction of a link. `None` takes what the boards have.
    pub lanes: Option<u8>,
    /// What runs the switches. Loss, corruption and capture turn crosspoints into relays.
    pub boards: Boards,
    /// What goes wrong on purpose.
    pub faults: Vec<Fault>,
    /// Chooses the frames that loss and corruption strike.
    pub seed: u64,
    /// Chooses the links' nonces. Unless the whole fabric is in this process it must be random,
    /// since a board may remember those of an earlier job, and another machine may draw the same.
    pub nonce_seed: u64,
    /// The owner's pcap file, for every data frame that reaches a NIC.
    pub capture: Option<PathBuf>,
    /// Set if there are several machines.
    pub placement: Option<Placement>,
    /// For each external board, the ports that lead to this machine. A cable between two other
    /// ports is a real wire.
    pub board_ports: Vec<PortSet>,
    /// False if the topology only lists this machine's own cables, for a mapper. The manager then
    /// neither polls the boards nor minds that they seem to be apart.
    pub is_cabling_known: bool,
    /// How long a new channel on a crosspoint is safe from revocation while it has carried nothing.
    pub hold: Duration,
    /// How long a switch in this process waits for a grant before it refuses. `None` is for ever.
    pub setup_timeout: Option<Duration>,
    /// Routes to start with in place of the engine's, even if they can deadlock.
    pub unchecked_routes: Option<Routes>,
}

impl Config {
    /// A healthy crosspoint fabric on one machine, with a NIC for every host.
    pub fn new(topology: Topology) -> Self {
        let router = pioneer_firmware::router::Config::new(0, SOFT_LANES);
        Self {
            hosts: topology.hosts().len(),
            spare_hosts: 0,
            topology,
            engine: Engine::Auto,
            roots: Vec::new(),
            torus_config: None,
            lanes: None,
            boards: Boards::Crosspoint,
            faults: Vec::new(),
            seed: 0,
            nonce_seed: 0,
            capture: None,
            placement: None,
            board_ports: Vec::new(),
            is_cabling_known: true,
            unchecked_routes: None,
            hold: router.hold,
            setup_timeout: router.setup_timeout,
        }
    }

    /// Chooses the boards, and gives the lanes.
    ///
    /// # Errors
    ///
    /// If the topology has too few hosts, or the boards too few ports or lanes.
    pub fn settle(&mut self) -> Result<u8, Error> {
        let damages_frames = |fault: &Fault| matches!(fault, Fault::Loss(_) | Fault::Corrupt(_));
        let needs_bytes = self.capture.is_some() || self.faults.iter().any(damages_frames);
        if needs_bytes && self.boards == Boards::Crosspoint {
            self.boards = Boards::Relay;
        }
        let (hosts, room) = (self.hosts, self.topology.hosts().len());
        if hosts > room {
            return Err(Error::new(format!(
                "{hosts} hosts are needed and the topology has {room}: use a larger one, or more \
                 hosts on each switch"
            )));
        }
        if self.boards.are_external() && self.placement.is_some() {
            return Err(Error::new(
                "a fabric on several machines needs crosspoint or relay boards",
            ));
        }

        let (ports, most_lanes) = if self.boards.are_external() {
            (BOARD_PORTS, BOARD_LANES)
        } else {
            (u8::MAX, SOFT_LANES)
        };
        let topology = &self.topology;
        if let Some(switch) = topology
            .switch_ids()
            .find(|&s| topology.node(s).port_span() > ports.into())
        {
            return Err(Error::new(format!(
                "switch {} uses port {}, but these boards have ports 0 to {}",
                topology.describe(switch),
                topology.node(switch).port_span() - 1,
                ports - 1
            )));
        }
        match self.lanes.unwrap_or(most_lanes) {
            lanes if (1..=most_lanes).contains(&lanes) => Ok(lanes),
            lanes => Err(Error::new(format!(
                "a link of these boards has 1 to {most_lanes} lanes, not {lanes}"
            ))),
        }
    }
}
