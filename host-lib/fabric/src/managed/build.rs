//! Makes the nodes and cables that a [`Config`] describes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use pioneer_firmware::switch;
use pioneer_net::nodes::{LocalSwitch, NicNode, SwitchNode};
use pioneer_net::{FaultPlan, Impairment, LinkId, Links, Network};
use pioneer_nic::heap::{Channels, Port};
use pioneer_protocol::management::Name;
use pioneer_protocol::token::Role;
use pioneer_protocol::{Frame, HostId, link};
use pioneer_soft_switch::SoftSwitch;

use super::config::{Boards, Config};
use super::control::ControlPlane;
use super::error::Error;
use super::nodes::{Medium, Nodes, RealCable, cables_named, check_reach};
use crate::{CableId, End, SwitchId, Topology};

/// How long a link may take to come up for the first time, before routes avoid it.
const SOFT_START: Duration = Duration::from_secs(3);
const BOARD_START: Duration = Duration::from_secs(20);
const MACHINE_START: Duration = Duration::from_secs(60);
/// How long a switch in this process stays down when it reboots.
const REBOOT_TIME: Duration = Duration::from_millis(250);
/// The most frames that a NIC sends at a time.
const NIC_WINDOW: u8 = 16;

struct Builder<'a> {
    config: &'a Config,
    topology: &'a Topology,
    control: &'a ControlPlane,
    lanes: u8,
    nonces: Rng,
}

/// Takes the topology out of `config`.
pub(super) fn nodes(config: &mut Config) -> Result<Nodes, Error> {
    let lanes = config.settle()?;
    let topology = Arc::new(std::mem::take(&mut config.topology));
    // A name that is wrong is reported before the routes, which can take minutes.
    FaultPlan::new(&topology, &config.faults, REBOOT_TIME, |name: &str| {
        topology.cables_named(name)
    })
    .map_err(|cause| Error::new(format!("fault {cause}")))?;
    let control = ControlPlane::new(config, topology.clone(), lanes)?;
    let mut builder = Builder {
        config,
        topology: &topology,
        control: &control,
        lanes,
        nonces: Rng::with_seed(config.nonce_seed),
    };
    let links = Links::new(&topology, config.hosts, config.seed, |id| builder.cable(id));
    let cables = || (0..topology.cables().len() as u32).map(CableId);
    let media = cables().map(|cable| match links.is_used(cable) {
        true => builder.medium(cable),
        false => Ok(Medium::Unused),
    });
    let media = media.collect::<Result<Vec<_>, _>>()?;
    let plan = builder.fault_plan(&media)?;
    let switches = topology.switch_ids().map(|id| builder.switch(id)).collect();
    let hosts = topology.host_ids().take(config.hosts);
    let hosts = hosts.map(|host| builder.nic(host)).collect();

    let mut nodes = Nodes {
        topology: topology.clone(),
        lanes,
        media,
        net: Network::new(switches, hosts, links, plan),
        control,
        outputs: VecDeque::new(),
    };
    for cable in cables() {
        let medium = nodes.media[cable.index()];
        match medium {
            Medium::Crosspoint | Medium::Elsewhere | Medium::Unused => {}
            Medium::Tcp => nodes.control.await_cable(cable, MACHINE_START),
            _ if config.boards.are_external() => nodes.control.await_cable(cable, BOARD_START),
            Medium::Bytes | Medium::Wire => nodes.control.await_cable(cable, SOFT_START),
        }
        if matches!(medium, Medium::Crosspoint | Medium::Bytes) {
            nodes.with_net(|net, context| net.set_connected(cable, true, context));
        }
    }
    Ok(nodes)
}

impl Builder<'_> {
    fn switch(&mut self, id: SwitchId) -> SwitchNode {
        if self.config.boards.are_external() || !self.control.runs(id) {
            return SwitchNode::External(Box::default());
        }
        let node = self.topology.node(id);
        let settings = self.settings(node.port_span() as u8);
        let switch = match self.has_byte_links() {
            true => SoftSwitch::relay(settings, Name::new(node.name()), self.nonces.fork()),
            false => SoftSwitch::crosspoint(settings),
        };
        let has_direct_pairs = self.config.boards == Boards::Crosspoint;
        let local = LocalSwitch::new(self.topology, id, switch, has_direct_pairs);
        SwitchNode::Local(Box::new(local))
    }

    fn nic(&mut self, host: HostId) -> NicNode {
        let settings = self.settings(1);
        let (mut link, hold) = (settings.link, settings.router.hold);
        link.role = Role::Nic;
        // A switch need store no frame while its own window is the wider.
        link.window = link.window.min(NIC_WINDOW);
        if !self.control.is_local(host) {
            NicNode::remote(host)
        } else if self.has_byte_links() {
            let name = Name::new(self.topology.node(self.topology.host(host).adapter).name());
            let port = Port::new(host, name, link, self.nonces.u32(..), hold);
            NicNode::framed(host, port, self.config.capture.is_some())
        } else {
            NicNode::crosspoint(host, Channels::new(host, hold), self.lanes)
        }
    }

    fn cable(&self, link: LinkId) -> RealCable {
        let mut cable = RealCable::default();
        // The machine that sends a frame is the one that may damage it.
        if self.is_here(link.ends(self.topology)) {
            cable.impairment = Impairment::of(&self.config.faults);
        }
        cable
    }

    /// Whether the near end of a cable is on this machine. A host is where its switch is.
    fn is_here(&self, [near, far]: [End; 2]) -> bool {
        let switch = near.switch().or(far.switch());
        switch.is_some_and(|switch| self.control.runs(switch))
    }

    fn medium(&self, cable: CableId) -> Result<Medium, Error> {
        let [a, b] = self.topology.cable(cable).ends();
        match [self.is_here([a, b]), self.is_here([b, a])] {
            [false, false] => return Ok(Medium::Elsewhere),
            [true, false] | [false, true] => return Ok(Medium::Tcp),
            [true, true] if !self.has_byte_links() => return Ok(Medium::Crosspoint),
            [true, true] => {}
        }
        let is_beyond_reach = |end: &End| {
            let ports = (end.switch()).and_then(|id| self.config.board_ports.get(id.index()));
            ports.is_some_and(|ports| !ports.contains(end.port))
        };
        match [a, b].map(|end| Some(end).filter(is_beyond_reach)) {
            [None, None] => Ok(Medium::Bytes),
            [Some(_), Some(_)] => Ok(Medium::Wire),
            [Some(end), None] | [None, Some(end)] => Err(Error::new(format!(
                "the cable on port {} of {} ends at this machine, but the rig file gives that port \
                 no serial device",
                end.port,
                self.topology.describe(end.node)
            ))),
        }
    }

    /// Every machine may be given every fault; each applies those that are its own.
    fn fault_plan(&self, media: &[Medium]) -> Result<FaultPlan, Error> {
        let cables = |between: &str| {
            let cables = cables_named(self.topology, media, between)?;
            for &cable in cables.iter().filter(|_| self.config.boards.are_external()) {
                check_reach(self.topology, media, cable)?;
            }
            Ok(cables)
        };
        let cables = |between: &str| cables(between).map_err(|error: Error| error.to_string());
        FaultPlan::new(self.topology, &self.config.faults, REBOOT_TIME, cables)
            .map_err(|cause| Error::new(format!("fault {cause}")))
    }

    /// Across machines even crosspoint switches speak the link layer, as some of their ports must.
    fn has_byte_links(&self) -> bool {
        self.config.boards != Boards::Crosspoint || self.config.placement.is_some()
    }

    /// The settings of a switch in this process, which a NIC's end of the link shares.
    fn settings(&self, ports: u8) -> switch::Config {
        let mut settings = switch::Config::new(ports, self.lanes, Frame::MAX_PAYLOAD as u16);
        settings.router.setup_timeout = self.config.setup_timeout;
        if self.config.boards == Boards::Crosspoint {
            settings.router.hold = self.config.hold;
        }
        if self.config.boards.are_external() {
            // With less a line falls idle, and a wider window only holds up our acks behind our frames.
            (settings.link.buffers, settings.link.window) = (8, 3);
        } else {
            let loses = Impairment::of(&self.config.faults).error_rate() > 0.0;
            suit_fast_cable(&mut settings.link, self.config.placement.is_some(), loses);
            if self.config.boards == Boards::Relay && !loses {
                widen(&mut settings.link);
            }
        }
        settings
    }
}

fn suit_fast_cable(link: &mut link::Config, may_be_tcp: bool, loses: bool) {
    // A loss costs a window of frames, and a round trip over TCP needs a window to fill it.
    link.window = match (may_be_tcp, loses) {
        (true, _) => 64,
        (false, false) => 16,
        (false, true) => 8,
    };
    link.buffers = link.window;
    link.datagram_room = 4096;
    link.min_timeout = Duration::from_micros(if may_be_tcp { 2000 } else { 50 });
    // These cables report a lost carrier, so an idle fabric need never wake.
    link.keep_alive = Duration::MAX;
}

/// Suits a link that carries every frame and loses none, so that its frames seldom wait for credit.
fn widen(link: &mut link::Config) {
    link.buffers = link.buffers.saturating_mul(4);
    link.window = link.buffers.saturating_mul(2);
}
