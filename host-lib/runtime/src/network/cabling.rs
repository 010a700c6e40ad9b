//! The cables in use, each as two links, and whatever is on its way along them.

use std::collections::VecDeque;

use pioneer_fabric::{CableId, End, SwitchId, Topology};
use pioneer_protocol::{HostId, Instant, PortId, Token};

use super::agenda::{Agenda, Node};
use super::wire::Wire;

/// Where a cable ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attachment {
    /// At a port of a switch.
    Switch(SwitchId, PortId),
    /// At the NIC of a host.
    Host(HostId),
}

impl Attachment {
    pub(super) fn node(self) -> Node {
        match self {
            Self::Switch(switch, _) => Node::Switch(switch),
            Self::Host(host) => Node::Host(host),
        }
    }
}

/// What a cable is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Medium {
    /// Whole tokens, passed in memory; the data needs no carrying.
    Crosspoint,
    /// Bytes that pass through this process.
    Bytes,
    /// A real wire between two real boards.
    Wire,
    Tcp,
    /// It is on other machines altogether.
    Elsewhere,
}

/// One direction of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LinkId(usize);

impl LinkId {
    pub(super) fn both(cable: CableId) -> [Self; 2] {
        [Self(2 * cable.index()), Self(2 * cable.index() + 1)]
    }

    pub(super) fn cable(self) -> CableId {
        CableId(self.0 as u32 / 2)
    }

    pub(super) fn reverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

pub(super) struct Link {
    pub(super) from: Attachment,
    pub(super) to: Attachment,
    pub(super) medium: Medium,
    pub(super) wire: Option<Box<Wire>>,
    pub(super) is_cut: bool,
    /// Whether anything sent now would get through.
    pub(super) has_carrier: bool,
    /// Whether the sending end's link layer was up when it last ran.
    pub(super) was_up: bool,
    /// Direct traffic, and what the sending switch counted before it last rebooted.
    pub(super) frames: u64,
    pub(super) bytes: u64,
    pub(super) retransmits: u64,
}

pub(super) struct Cabling {
    /// `None` for a cable to a host that has no NIC.
    links: Vec<Option<Link>>,
    from_ports: Vec<Vec<Option<LinkId>>>,
    from_hosts: Vec<LinkId>,
    /// Tokens on crosspoint cables, in the order in which they were sent.
    tokens: VecDeque<(LinkId, Token)>,
    pub(super) agenda: Agenda,
}

impl Cabling {
    /// Every cable between switches and the first `hosts` hosts, with no carrier yet.
    pub(super) fn new(topology: &Topology, hosts: usize) -> Self {
        let attach = |near: End, far: End| match near.switch() {
            Some(switch) => Some(Attachment::Switch(switch, near.port)),
            None => topology
                .host_at(far.switch()?, far.port)
                .filter(|host| host.index() < hosts)
                .map(Attachment::Host),
        };
        let mut cabling = Self {
            links: Vec::new(),
            from_ports: topology
                .switches()
                .iter()
                .map(|node| vec![None; node.port_span()])
                .collect(),
            from_hosts: vec![LinkId(0); hosts],
            tokens: VecDeque::new(),
            agenda: Agenda::new(topology.switches().len(), hosts),
        };
        for [a, b] in topology.cables().iter().map(|cable| cable.ends()) {
            let ends = attach(a, b).zip(attach(b, a));
            cabling.add_link(ends);
            cabling.add_link(ends.map(|(from, to)| (to, from)));
        }
        cabling
    }

    fn add_link(&mut self, ends: Option<(Attachment, Attachment)>) {
        let id = LinkId(self.links.len());
        match ends {
            Some((Attachment::Switch(switch, port), _)) => {
                self.from_ports[switch.index()][port.index()] = Some(id)
            }
            Some((Attachment::Host(host), _)) => self.from_hosts[host.index()] = id,
            None => {}
        }
        self.links.push(ends.map(|(from, to)| Link {
            from,
            to,
            medium: Medium::Crosspoint,
            wire: None,
            is_cut: false,
            has_carrier: false,
            was_up: false,
            frames: 0,
            bytes: 0,
            retransmits: 0,
        }));
    }

    pub(super) fn is_used(&self, cable: CableId) -> bool {
        matches!(self.links.get(2 * cable.index()), Some(Some(_)))
    }

    pub(super) fn cables(&self) -> Vec<CableId> {
        (0..self.links.len() as u32 / 2)
            .map(CableId)
            .filter(|&cable| self.is_used(cable))
            .collect()
    }

    pub(super) fn link(&self, id: LinkId) -> &Link {
        self.links[id.0]
            .as_ref()
            .expect("only cables in use are looked up")
    }

    pub(super) fn link_mut(&mut self, id: LinkId) -> &mut Link {
        self.links[id.0]
            .as_mut()
            .expect("only cables in use are looked up")
    }

    pub(super) fn leaving(&self, switch: SwitchId, port: PortId) -> Option<LinkId> {
        *self.from_ports.get(switch.index())?.get(port.index())?
    }

    pub(super) fn leaving_host(&self, host: HostId) -> LinkId {
        self.from_hosts[host.index()]
    }

    /// The numbers that the ports of `switch` can have.
    pub(super) fn ports(&self, switch: SwitchId) -> impl Iterator<Item = PortId> + use<> {
        (0..self.from_ports[switch.index()].len() as u8).map(PortId)
    }

    pub(super) fn links_of(&self, switch: SwitchId) -> impl Iterator<Item = LinkId> + '_ {
        self.from_ports[switch.index()].iter().flatten().copied()
    }

    pub(super) fn send_token(&mut self, id: LinkId, token: Token) {
        if self.link(id).has_carrier {
            self.tokens.push_back((id, token));
        }
    }

    pub(super) fn next_token(&mut self) -> Option<(Attachment, Token)> {
        let (id, token) = self.tokens.pop_front()?;
        Some((self.link(id).to, token))
    }

    pub(super) fn has_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    pub(super) fn send_bytes(&mut self, now: Instant, id: LinkId, bytes: &[u8]) {
        if let Link {
            has_carrier: true,
            wire: Some(wire),
            to,
            ..
        } = self.link_mut(id)
        {
            wire.send(now, bytes);
            let node = to.node();
            self.agenda.wake(node);
        }
    }

    /// Swaps the bytes that have reached the end of a link into `buffer`.
    pub(super) fn take_bytes(&mut self, now: Instant, id: LinkId, buffer: &mut Vec<u8>) {
        buffer.clear();
        if let Link {
            wire: Some(wire),
            to,
            ..
        } = self.link_mut(id)
        {
            std::mem::swap(wire.arrived(now), buffer);
            let (node, more_at) = (to.node(), wire.next_arrival());
            self.agenda.wake_at(node, more_at);
        }
    }

    /// Says whether that is a change. A cable loses whatever is on it with its carrier.
    pub(super) fn set_carrier(&mut self, cable: CableId, has_carrier: bool) -> bool {
        let links = LinkId::both(cable);
        if self.link(links[0]).has_carrier == has_carrier {
            return false;
        }
        self.tokens.retain(|(id, _)| id.cable() != cable);
        for id in links {
            let link = self.link_mut(id);
            link.has_carrier = has_carrier;
            link.wire.iter_mut().for_each(|wire| wire.clear());
            let node = link.from.node();
            self.agenda.wake(node);
        }
        true
    }
}
