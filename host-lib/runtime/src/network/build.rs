//! Putting a [`Network`] together from its [`Config`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use pioneer_fabric::{CableId, Fault, SwitchId};
use pioneer_firmware::switch;
use pioneer_nic::heap::{Channels, Port};
use pioneer_protocol::management::Name;
use pioneer_protocol::token::Role;
use pioneer_protocol::{Frame, HostId, Instant, link};

use super::cabling::{Attachment, Cabling, LinkId, Medium};
use super::capture::Capture;
use super::external::External;
use super::faults::Schedule;
use super::hosts::Nic;
use super::machines::TcpCables;
use super::outside::{self, Outside};
use super::supervisor::Supervisor;
use super::switches::{Firmware, Switch};
use super::wire::{Impairment, Wire};
use super::{Boards, Config, Error, Network};
use pioneer_rig::BoardSource;

/// How long a link may take to come up for the first time, before routes avoid it.
const SOFT_START: Duration = Duration::from_secs(3);
const BOARD_START: Duration = Duration::from_secs(20);
const MACHINE_START: Duration = Duration::from_secs(60);

impl Network {
    /// Builds the fabric. It starts any external boards, and listens if other machines will dial.
    pub fn new(mut config: Config) -> Result<Self, Error> {
        let lanes = config.settle()?;
        let topology = Arc::new(std::mem::take(&mut config.topology));
        let mut network = Self {
            boards: config.boards.clone(),
            lanes,
            origin: None,
            now: Instant::ZERO,
            is_paused: false,
            switches: Vec::new(),
            nics: Vec::new(),
            cabling: Cabling::new(&topology, config.hosts),
            supervisor: Supervisor::new(&config, topology.clone(), lanes)?,
            schedule: Schedule::default(),
            outside: None,
            capture: None,
            events: VecDeque::new(),
            queries: 0,
            arrivals: Vec::new(),
            topology,
        };

        // A board may remember the nonces of an earlier job, and another machine may draw ours.
        let is_alone = !config.boards.are_external() && config.machines.is_none();
        let mut nonces = Rng::with_seed(if is_alone {
            config.seed
        } else {
            outside::random_seed()?
        });
        network.outside = (!is_alone).then(Outside::new).transpose()?;
        network.add_switches(&config, &mut nonces)?;
        network.add_nics(&config, &mut nonces);
        network.add_cables(&config)?;
        network.plan_faults(&config.faults)?;
        network.capture = config.capture.as_deref().map(Capture::create).transpose()?;
        Ok(network)
    }

    fn add_switches(&mut self, config: &Config, nonces: &mut Rng) -> Result<(), Error> {
        let source = match &config.boards {
            Boards::Qemu => Some(BoardSource::qemu().map_err(Error::new)?),
            Boards::Rig(path) => Some(BoardSource::rig(path).map_err(Error::new)?),
            Boards::Crosspoint | Boards::Relay => None,
        };
        let source = source.map(|source| source.with_lanes(self.lanes));
        for id in self.topology.switch_ids() {
            let node = self.topology.node(id);
            let settings = switch_settings(config, node.port_span() as u8, self.lanes);
            let firmware = match source.as_ref().zip(self.outside.as_ref()) {
                Some((source, outside)) => {
                    Firmware::External(Box::new(External::start(source, node.name(), outside)?))
                }
                None if !self.supervisor.runs(id) => Firmware::Remote,
                None if has_byte_links(config) => {
                    Firmware::relay(settings, Name::new(node.name()), nonces.u32(..))
                }
                None => Firmware::crosspoint(settings),
            };
            self.switches
                .push(Switch::new(firmware, settings, nonces.fork()));
        }
        Ok(())
    }

    fn add_nics(&mut self, config: &Config, nonces: &mut Rng) {
        let settings = switch_settings(config, 1, self.lanes);
        let (mut link, hold) = (settings.link, settings.router.hold);
        link.role = Role::Nic;
        let nic = |host: HostId| {
            if !self.supervisor.is_local(host) {
                Nic::Remote
            } else if has_byte_links(config) {
                let name = Name::new(self.topology.node(self.topology.host(host).adapter).name());
                Nic::Bytes(Box::new(Port::new(host, name, link, nonces.u32(..), hold)))
            } else {
                Nic::Crosspoint(Box::new(Channels::new(host, hold)))
            }
        };
        self.nics = (0..config.hosts as u32).map(HostId).map(nic).collect();
    }

    fn add_cables(&mut self, config: &Config) -> Result<(), Error> {
        let mut dice = Rng::with_seed(config.seed);
        let mut to_machines = Vec::new();
        for cable in self.cabling.cables() {
            let medium = self.medium(config, cable)?;
            for id in LinkId::both(cable) {
                let sender = self.switch_at(self.cabling.link(id).from);
                // The machine that sends a frame is the one that may damage it.
                let faults = if self.supervisor.runs(sender) {
                    &config.faults[..]
                } else {
                    &[]
                };
                let link = self.cabling.link_mut(id);
                link.medium = medium;
                if matches!(medium, Medium::Bytes | Medium::Tcp) {
                    link.wire = Some(Box::new(Wire::new(impairment(faults), dice.u64(..))));
                }
                if medium == Medium::Tcp && !self.supervisor.runs(sender) {
                    to_machines.push((cable, self.supervisor.machine_of(sender)));
                }
            }
            match medium {
                Medium::Crosspoint | Medium::Elsewhere => {}
                Medium::Tcp => self.supervisor.await_cable(cable, MACHINE_START),
                _ if config.boards.are_external() => {
                    self.supervisor.await_cable(cable, BOARD_START)
                }
                _ => self.supervisor.await_cable(cable, SOFT_START),
            }
            self.update_carrier(cable);
        }
        if let Some((machines, outside)) = config.machines.clone().zip(self.outside.as_mut()) {
            let ends: Vec<_> = self
                .topology
                .cables()
                .iter()
                .map(|cable| cable.ends())
                .collect();
            let placement = machines.placement(&self.topology)?;
            let mut shared = format!(
                "{} {} {} {placement:?} {ends:?}",
                config.hosts, config.engine, self.lanes
            );
            shared.extend(config.roots.iter().map(|root| format!(" {}", root.index())));
            shared.extend(config.torus_config.as_ref().map(ToString::to_string));
            outside.tcp = Some(TcpCables::new(
                machines,
                to_machines,
                &shared,
                outside.registry(),
            )?);
        }
        Ok(())
    }

    fn medium(&self, config: &Config, cable: CableId) -> Result<Medium, Error> {
        let ends = LinkId::both(cable).map(|id| self.cabling.link(id).from);
        match ends.map(|end| self.supervisor.runs(self.switch_at(end))) {
            [false, false] => return Ok(Medium::Elsewhere),
            [true, false] | [false, true] => return Ok(Medium::Tcp),
            [true, true] if !has_byte_links(config) => return Ok(Medium::Crosspoint),
            [true, true] => {}
        }
        let beyond_reach = ends.map(|end| match end {
            Attachment::Switch(switch, port) => match &self.switches[switch.index()].firmware {
                Firmware::External(board) if !board.has_port(port) => Some((switch, port)),
                _ => None,
            },
            Attachment::Host(_) => None,
        });
        match beyond_reach {
            [None, None] => Ok(Medium::Bytes),
            [Some(_), Some(_)] => Ok(Medium::Wire),
            [Some((switch, port)), None] | [None, Some((switch, port))] => {
                Err(Error::new(format!(
                    "the cable on port {port} of {} ends at this machine, but the rig file gives that \
                 port no serial device",
                    self.topology.describe(switch)
                )))
            }
        }
    }

    /// The switch at `end`, or the one that the host there is cabled to.
    pub(super) fn switch_at(&self, end: Attachment) -> SwitchId {
        match end {
            Attachment::Switch(switch, _) => switch,
            Attachment::Host(host) => self.topology.host(host).switch,
        }
    }
}

/// Across machines even crosspoint switches speak the link layer, as some of their ports must.
fn has_byte_links(config: &Config) -> bool {
    config.boards != Boards::Crosspoint || config.machines.is_some()
}

/// The settings of a switch in this process, which a NIC's end of the link shares.
fn switch_settings(config: &Config, ports: u8, lanes: u8) -> switch::Config {
    let mut settings = switch::Config::new(ports, lanes, Frame::MAX_PAYLOAD as u16);
    settings.router.setup_timeout = config.setup_timeout;
    if config.boards == Boards::Crosspoint {
        settings.router.hold = config.hold;
    }
    if !config.boards.are_external() {
        suit_fast_cable(&mut settings.link, config.machines.is_some());
    }
    settings
}

fn suit_fast_cable(link: &mut link::Config, may_be_tcp: bool) {
    // A loss costs a window of frames, and a round trip over TCP needs a window to fill it.
    (link.buffers, link.window) = if may_be_tcp { (64, 64) } else { (8, 8) };
    link.datagram_room = 4096;
    link.min_timeout = if may_be_tcp {
        Duration::from_millis(2)
    } else {
        Duration::from_micros(50)
    };
    // These cables report a lost carrier, so an idle fabric need never wake.
    link.keep_alive = Duration::MAX;
}

fn impairment(faults: &[Fault]) -> Impairment {
    let either = |a: f64, b: f64| a + b - a * b;
    faults
        .iter()
        .fold(Impairment::default(), |all, fault| match *fault {
            Fault::Loss(loss) => Impairment {
                loss: either(all.loss, loss),
                ..all
            },
            Fault::Corrupt(corrupt) => Impairment {
                corrupt: either(all.corrupt, corrupt),
                ..all
            },
            _ => all,
        })
}
