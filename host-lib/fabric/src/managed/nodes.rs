//! The nodes of a managed network, with the routes and the output queue that they are lent.

use std::collections::VecDeque;
use std::sync::Arc;

use pioneer_net::cable::{Faulty, Signal, Timed};
use pioneer_net::nodes::{Context, NicNode, Output, SwitchNode};
use pioneer_net::{Attachment, LinkId, Network, NodePorts, NodeRef};
use pioneer_nic::Routing;
use pioneer_nic::heap::{Channels, Port};
use pioneer_protocol::HostId;
use pioneer_soft_switch::{Actions, SoftSwitch};

use super::control::ControlPlane;
use super::error::Error;
use crate::{CableId, SwitchId, Topology};

pub(super) type RealCable = Faulty<Timed<Signal>>;
/// An alarm names a board that is due to be polled.
pub(super) type Net = Network<SwitchNode, NicNode, RealCable, SwitchId>;

/// What a cable is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Medium {
    /// Whole tokens, passed in memory; the data needs no carrying.
    Crosspoint,
    /// Bytes that pass through this process.
    Bytes,
    /// A real wire between two real boards.
    Wire,
    /// It leads to another machine.
    Tcp,
    /// It has no end on this machine.
    Elsewhere,
    /// It leads to a host that has no NIC.
    Unused,
}

pub(super) struct Nodes {
    pub(super) topology: Arc<Topology>,
    pub(super) lanes: u8,
    pub(super) media: Vec<Medium>,
    pub(super) net: Net,
    pub(super) control: ControlPlane,
    pub(super) outputs: VecDeque<Output>,
}

impl Nodes {
    pub(super) fn with_net<T>(&mut self, act: impl FnOnce(&mut Net, &mut Context<'_>) -> T) -> T {
        let mut context = Context {
            routing: &self.control,
            outputs: &mut self.outputs,
        };
        act(&mut self.net, &mut context)
    }

    pub(super) fn with_switch<T>(
        &mut self,
        id: SwitchId,
        act: impl FnOnce(
            &mut SwitchNode,
            &mut NodePorts<'_, RealCable, SwitchId>,
            &mut Context<'_>,
        ) -> T,
    ) -> T {
        self.with_net(|net, context| net.with_switch(id, context, act))
    }

    /// Gives an input to a switch, if it runs in this process.
    pub(super) fn with_firmware(
        &mut self,
        id: SwitchId,
        input: impl FnOnce(&mut SoftSwitch, Actions<'_>),
    ) {
        self.with_switch(id, |node, ports, context| {
            if let SwitchNode::Local(local) = node {
                local.drive(ports, context, input);
            }
        });
    }

    pub(super) fn channels(&self, host: HostId) -> Option<&Channels> {
        self.net.hosts().get(host.index())?.channels()
    }

    pub(super) fn port(&self, host: HostId) -> Option<&Port> {
        self.net.hosts().get(host.index())?.port()
    }

    /// Gives an input to the channels of `host`, if it has a NIC on this machine.
    pub(super) fn with_channels(&mut self, host: HostId, input: impl FnOnce(&mut Channels)) {
        self.with_nic(host, |nic| nic.channels_mut().map(input));
    }

    /// Gives an input to the port of `host`, if it is on a byte link of this machine.
    pub(super) fn with_port(&mut self, host: HostId, input: impl FnOnce(&mut Port)) {
        self.with_nic(host, |nic| nic.port_mut().map(input));
    }

    fn with_nic(&mut self, host: HostId, input: impl FnOnce(&mut NicNode) -> Option<()>) {
        if host.index() < self.net.hosts().len() {
            self.with_net(|net, context| net.with_host(host, context, |nic, _, _| input(nic)));
        }
    }

    /// The links of a pair's present route.
    pub(super) fn route_links(&self, from: HostId, to: HostId) -> Vec<LinkId> {
        let (Some(request), links) = (self.control.request(from, to), &self.net.links) else {
            return Vec::new();
        };
        let uplink = links.leaving(NodeRef::Host(from)).map(|(_, link)| link);
        let exits = self.control.exits(from, &request.route);
        let exits = exits.filter_map(|exit| links.link(NodeRef::Switch(exit.switch()?), exit.port));
        uplink.chain(exits).collect()
    }

    /// Whether the sender of `link` is this machine's.
    pub(super) fn sends(&self, link: LinkId) -> bool {
        match self.net.links.from(link) {
            Attachment::Switch(switch, _) => self.control.runs(switch),
            Attachment::Host(host) => self.control.is_local(host),
            Attachment::Unused => false,
        }
    }

    /// Fails unless this process can get at `cable`.
    pub(super) fn check_reach(&self, cable: CableId) -> Result<(), Error> {
        check_reach(&self.topology, &self.media, cable)
    }
}

pub(super) fn check_reach(
    topology: &Topology,
    media: &[Medium],
    cable: CableId,
) -> Result<(), Error> {
    let why = match media.get(cable.index()).unwrap_or(&Medium::Unused) {
        Medium::Unused => return Err(Error::new(format!("cable {} is not in use", cable.0))),
        Medium::Wire => "is a real wire between two boards: unplug it by hand",
        Medium::Elsewhere => "has no end on this machine: ask a machine that it ends on",
        Medium::Crosspoint | Medium::Bytes | Medium::Tcp => return Ok(()),
    };
    let [a, b] = (topology.cable(cable).ends()).map(|end| topology.describe(end.node));
    Err(Error::new(format!("the cable from {a} to {b} {why}")))
}

/// The cables in use between two nodes, given as in `s0-s1`.
pub(super) fn cables_named(
    topology: &Topology,
    media: &[Medium],
    between: &str,
) -> Result<Vec<CableId>, Error> {
    let mut cables = topology.cables_named(between).map_err(Error::new)?;
    cables.retain(|&cable| media[cable.index()] != Medium::Unused);
    if cables.is_empty() {
        return Err(Error::new(format!(
            "the cable \"{between}\" leads to a host that the job does not use"
        )));
    }
    Ok(cables)
}
