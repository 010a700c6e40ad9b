//! What a fabric is made of.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use pioneer_fabric::{Engine, Fault, SwitchId, Topology, TorusConfig};

use super::{Error, Machines};
use pioneer_rig as boards;

const SOFT_LANES: u8 = 64;

/// What runs the switches, as `--boards` spells it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boards {
    /// The firmware in this process sets crosspoints, and data goes straight from NIC to NIC.
    #[default]
    Crosspoint,
    /// The firmware in this process relays every frame over byte links.
    Relay,
    /// The STM32F405 image relays every frame, in one QEMU for each switch.
    Qemu,
    /// The real boards that this rig file names.
    Rig(PathBuf),
}

impl Boards {
    pub(super) fn are_external(&self) -> bool {
        matches!(self, Self::Qemu | Self::Rig(_))
    }
}

impl FromStr for Boards {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "crosspoint" => Ok(Self::Crosspoint),
            "relay" => Ok(Self::Relay),
            "qemu" => Ok(Self::Qemu),
            _ if text.contains(['/', '.']) || Path::new(text).is_file() => {
                Ok(Self::Rig(text.into()))
            }
            _ => Err(Error::new(format!(
                "unknown boards \"{text}\": use crosspoint, relay, qemu or the path of a rig file"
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
            Self::Rig(path) => path.display().fmt(f),
        }
    }
}

/// The settings of a [`Network`](super::Network). Start from [`Config::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The switches, hosts and cables.
    pub topology: Topology,
    /// How many of the topology's hosts get a NIC, counting from host 0.
    pub hosts: usize,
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
    /// A pcap file for every data frame that reaches a NIC.
    pub capture: Option<PathBuf>,
    /// The machines that share the switches, if there are several.
    pub machines: Option<Machines>,
    /// How long a new channel on a crosspoint is safe from being taken back while it has carried nothing.
    pub(crate) hold: Duration,
    /// How long a switch in this process waits for a grant before it refuses. `None` is for ever.
    pub(crate) setup_timeout: Option<Duration>,
}

impl Config {
    /// A healthy crosspoint fabric on one machine, with a NIC for every host.
    pub fn new(topology: Topology) -> Self {
        let router = pioneer_firmware::router::Config::new(0, SOFT_LANES);
        Self {
            hosts: topology.hosts().len(),
            topology,
            engine: Engine::Auto,
            roots: Vec::new(),
            torus_config: None,
            lanes: None,
            boards: Boards::Crosspoint,
            faults: Vec::new(),
            seed: 0,
            capture: None,
            machines: None,
            hold: router.hold,
            setup_timeout: router.setup_timeout,
        }
    }

    /// Checks the settings against each other, chooses the boards, and gives the lanes.
    pub(super) fn settle(&mut self) -> Result<u8, Error> {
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
        if self.boards.are_external() && self.machines.is_some() {
            return Err(Error::new(
                "a fabric on several machines needs crosspoint or relay boards",
            ));
        }

        let (ports, lanes, most_lanes) = if self.boards.are_external() {
            (boards::PORTS, boards::LANES, boards::LANES)
        } else {
            (u8::MAX, SOFT_LANES, SOFT_LANES)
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
        match self.lanes.unwrap_or(lanes) {
            lanes if (1..=most_lanes).contains(&lanes) => Ok(lanes),
            lanes => Err(Error::new(format!(
                "a link of these boards has 1 to {most_lanes} lanes, not {lanes}"
            ))),
        }
    }
}
