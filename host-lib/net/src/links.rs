//! The links between the nodes, and the events that are on their way to each node.

use std::ops::Range;

use fastrand::Rng;
use pioneer_protocol::token::Role;
use pioneer_protocol::{HostId, Instant, PortId};
use pioneer_topology::{CableId, End, SwitchId, Topology};

use crate::cable::Cable;
use crate::cache::{self, Table};
use crate::fault_plan::Change;
use crate::queue::EventQueue;

/// One direction of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(u32);

impl LinkId {
    /// The link from the cable's first end to its second, and the link back.
    pub fn both(cable: CableId) -> [Self; 2] {
        [Self(2 * cable.0), Self(2 * cable.0 + 1)]
    }

    /// The cable that it is part of.
    pub fn cable(self) -> CableId {
        CableId(self.0 / 2)
    }

    /// The other direction of the same cable.
    pub fn reverse(self) -> Self {
        Self(self.0 ^ 1)
    }

    /// Its place in a table with two entries for each cable.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The ports that it leads from and to.
    pub fn ends(self, topology: &Topology) -> [End; 2] {
        let mut ends = topology.cable(self.cable()).ends();
        ends.rotate_left(self.index() % 2);
        ends
    }
}

/// Names a node of a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRef {
    /// A switch.
    Switch(SwitchId),
    /// The NIC of a host.
    Host(HostId),
}

/// Where a link starts or ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// At a port of a switch.
    Switch(SwitchId, PortId),
    /// At the NIC of a host.
    Host(HostId),
    /// Nowhere: the cable has an adapter at one end that is no host of this network.
    Unused,
}

impl Attachment {
    /// The node, and its port.
    pub fn node(self) -> Option<(NodeRef, PortId)> {
        match self {
            Self::Switch(switch, port) => Some((NodeRef::Switch(switch), port)),
            Self::Host(host) => Some((NodeRef::Host(host), PortId(0))),
            Self::Unused => None,
        }
    }
}

/// A [`NodeRef`] in four bytes. The switches come first, and then the hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeIndex(u32);

/// Something that happens in a network whose cables carry `S` and whose owner sets alarms `A`.
pub enum Event<S, A> {
    /// A signal reaches the end of a link.
    Arrival {
        /// The node there.
        node: NodeIndex,
        /// Its port.
        port: PortId,
        /// The link's generation when the signal was sent. See [`Links::is_lost`].
        generation: u8,
        /// What arrives.
        signal: S,
    },
    /// A node's deadline may have come.
    Timer(NodeRef),
    /// A planned fault, or the end of a reboot.
    Fault(Change),
    /// The owner's own.
    Alarm(A),
}

/// One direction of a cable, and what it is made of.
#[repr(align(64))]
pub struct Link<C> {
    /// What carries its signals.
    pub cable: C,
    to: NodeIndex,
    to_port: PortId,
    has_carrier: bool,
    /// Counts the changes of its carrier, as does the link back.
    generation: u8,
}

impl<C> Link<C> {
    /// Whether a signal sent now would get through.
    pub fn has_carrier(&self) -> bool {
        self.has_carrier
    }
}

#[derive(Clone, Copy, Default)]
struct NodeTimer {
    /// An [`Event::Timer`] for it is due now.
    is_ready: bool,
    /// Its earliest timer in the future. Timers are never taken back, so later ones may be stale.
    timer: Option<Instant>,
}

/// Every link of a network, and its event queue.
pub struct Links<C: Cable, A> {
    /// The link that leaves by each port, in the order of [`Links::port_index`]. Behind them lie
    /// the links that are not used.
    links: Table<Option<Link<C>>>,
    ids: Vec<Option<LinkId>>,
    /// For each [`LinkId`], where it starts and its place in `links`.
    starts: Vec<(Attachment, u32)>,
    /// For each node and for the end, how many ports come before.
    first_ports: Vec<u32>,
    timers: Vec<NodeTimer>,
    switches: u32,
    /// Until then no signal can be lost, so an arrival need not look at its link.
    has_lost_a_carrier: bool,
    pub(crate) queue: EventQueue<Event<C::Signal, A>>,
    /// Decides every random fault, so that one seed replays them all.
    random: Rng,
}

impl<C: Cable, A> Links<C, A> {
    /// Lays the cables of the switches and the first `hosts` hosts, with no carrier yet.
    pub fn new(
        topology: &Topology,
        hosts: usize,
        seed: u64,
        mut cable: impl FnMut(LinkId) -> C,
    ) -> Self {
        let spans = topology.switches().iter().map(|switch| switch.port_span());
        let (mut first_ports, mut ports) = (vec![0], 0);
        for span in spans.chain(std::iter::repeat_n(1, hosts)) {
            ports += span;
            first_ports.push(ports as u32);
        }
        let mut this = Self {
            links: cache::table(ports, || None),
            ids: vec![None; ports],
            starts: Vec::new(),
            timers: vec![NodeTimer::default(); first_ports.len() - 1],
            first_ports,
            switches: topology.switches().len() as u32,
            has_lost_a_carrier: false,
            queue: EventQueue::new(),
            random: Rng::with_seed(seed),
        };
        let attach = |near: End, far: End| match near.switch() {
            Some(switch) => Some(Attachment::Switch(switch, near.port)),
            None => (topology.host_at(far.switch()?, far.port))
                .filter(|host| host.index() < hosts)
                .map(Attachment::Host),
        };
        for id in (0..2 * topology.cables().len() as u32).map(LinkId) {
            let [near, far] = id.ends(topology);
            let ends = attach(near, far).zip(attach(far, near));
            let (from, to) = ends.unwrap_or((Attachment::Unused, Attachment::Unused));
            let [start, end] = [from, to]
                .map(|end| (end.node()).map(|(node, port)| (this.node_index(node), port)));
            let place = match start {
                Some((node, port)) => this.port_index(node, port),
                None => {
                    this.links.push(None);
                    this.ids.push(None);
                    this.links.len() - 1
                }
            };
            let (to, to_port) = end.unwrap_or_default();
            this.starts.push((from, place as u32));
            this.ids[place] = Some(id);
            this.links[place] = Some(Link {
                cable: cable(id),
                to,
                to_port,
                has_carrier: false,
                generation: 0,
            });
        }
        this
    }

    /// The network's time.
    pub fn now(&self) -> Instant {
        self.queue.now()
    }

    /// Has [`Event::Alarm`] happen at `time`.
    pub fn set_alarm(&mut self, time: Instant, alarm: A) {
        self.queue.push(time, Event::Alarm(alarm));
    }

    /// One link. It panics if the network has no such link.
    pub fn get(&self, link: LinkId) -> &Link<C> {
        self.at(self.starts[link.index()].1 as usize)
    }

    fn get_mut(&mut self, link: LinkId) -> &mut Link<C> {
        let place = self.starts[link.index()].1 as usize;
        self.links[place].as_mut().expect("every link has a place")
    }

    /// The link that leaves by the port with this [index](Self::port_index).
    #[inline]
    pub fn at(&self, port: usize) -> &Link<C> {
        self.links[port].as_ref().expect("the port has a cable")
    }

    /// The memory of those links, for a simulator that fetches it ahead of its use.
    #[inline]
    pub fn memory(&self) -> &[impl Sized] {
        &self.links
    }

    /// The sender of `link`.
    pub fn from(&self, link: LinkId) -> Attachment {
        self.starts[link.index()].0
    }

    /// The receiver of `link`.
    pub fn to(&self, link: LinkId) -> Attachment {
        self.from(link.reverse())
    }

    /// What carries a link's signals.
    pub fn cable_mut(&mut self, link: LinkId) -> &mut C {
        &mut self.get_mut(link).cable
    }

    /// Every link, in order.
    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &Link<C>)> {
        let ids = (0..self.starts.len() as u32).map(LinkId);
        ids.map(|id| (id, self.get(id)))
    }

    /// Whether `cable` joins two nodes of this network.
    pub fn is_used(&self, cable: CableId) -> bool {
        let start = self.starts.get(2 * cable.index());
        start.is_some_and(|&(from, _)| from != Attachment::Unused)
    }

    /// The link that leaves `node` by `port`, if it has that port and a cable is laid there.
    pub fn link(&self, node: NodeRef, port: PortId) -> Option<LinkId> {
        *self.ids[self.ports_of(self.node_index(node))].get(port.index())?
    }

    /// The links that leave `node`, each with its port.
    pub fn leaving(&self, node: NodeRef) -> impl Iterator<Item = (PortId, LinkId)> {
        let ids = &self.ids[self.ports_of(self.node_index(node))];
        (ids.iter().zip(0..=u8::MAX)).filter_map(|(link, port)| Some((PortId(port), (*link)?)))
    }

    /// The short name of `node`.
    #[inline]
    pub fn node_index(&self, node: NodeRef) -> NodeIndex {
        NodeIndex(match node {
            NodeRef::Switch(switch) => switch.0,
            NodeRef::Host(host) => self.switches + host.0,
        })
    }

    /// The node with this short name.
    #[inline]
    pub fn node(&self, node: NodeIndex) -> NodeRef {
        match node.0.checked_sub(self.switches) {
            Some(host) => NodeRef::Host(HostId(host)),
            None => NodeRef::Switch(SwitchId(node.0)),
        }
    }

    /// The place of a port among those of all nodes. The node must have that port.
    #[inline]
    pub fn port_index(&self, node: NodeIndex, port: PortId) -> usize {
        self.first_ports[node.0 as usize] as usize + port.index()
    }

    /// How many ports the nodes have in all.
    pub fn port_count(&self) -> usize {
        self.first_ports[self.timers.len()] as usize
    }

    /// Whether the link that a signal arrives by has lost its carrier since `generation`.
    #[inline]
    pub fn is_lost(&self, node: NodeIndex, port: PortId, generation: u8) -> bool {
        self.has_lost_a_carrier && self.at(self.port_index(node, port)).generation != generation
    }

    /// Says whether that is a change. A cable loses whatever is on it with its carrier.
    pub(crate) fn set_carrier(&mut self, cable: CableId, has_carrier: bool) -> bool {
        let has_changed = self.get(LinkId::both(cable)[0]).has_carrier != has_carrier;
        self.has_lost_a_carrier |= has_changed && !has_carrier;
        for id in LinkId::both(cable).into_iter().filter(|_| has_changed) {
            let link = self.get_mut(id);
            link.has_carrier = has_carrier;
            link.generation = link.generation.wrapping_add(1);
            link.cable.clear();
        }
        has_changed
    }

    #[inline]
    pub(crate) fn ports(&mut self, node: NodeRef) -> NodePorts<'_, C, A> {
        NodePorts {
            ports: self.ports_of(self.node_index(node)),
            links: self,
        }
    }

    /// Makes sure of an [`Event::Timer`] for `node` no later than `deadline`.
    pub(crate) fn set_timer(&mut self, node: NodeRef, deadline: Instant) {
        let place = self.node_index(node).0 as usize;
        let state = &mut self.timers[place];
        if state.is_ready || state.timer.is_some_and(|timer| timer <= deadline) {
            return;
        } else if deadline <= self.queue.now() {
            state.is_ready = true;
        } else {
            state.timer = Some(deadline);
        }
        self.queue.push(deadline, Event::Timer(node));
    }

    /// Says whether an [`Event::Timer`] for `node` is still wanted.
    pub(crate) fn take_timer(&mut self, node: NodeRef) -> bool {
        let (place, now) = (self.node_index(node).0 as usize, self.now());
        let state = &mut self.timers[place];
        std::mem::take(&mut state.is_ready) | state.timer.take_if(|timer| *timer <= now).is_some()
    }

    #[inline]
    fn ports_of(&self, node: NodeIndex) -> Range<usize> {
        self.port_index(node, PortId(0))..self.first_ports[node.0 as usize + 1] as usize
    }
}

/// The ends of the cables of one node. A NIC has only port 0.
pub trait Ports<S> {
    /// The network's time.
    fn now(&self) -> Instant;

    /// The link that leaves by `port`, if a cable is laid there.
    fn link(&self, port: PortId) -> Option<LinkId>;

    /// What is at the far end, while the cable on `port` has a carrier.
    fn peer(&self, port: PortId) -> Option<Role>;

    /// Whether a signal would start to leave by `port` at once.
    fn is_idle(&self, port: PortId) -> bool;

    /// Puts a signal on the cable. With no carrier it is lost.
    fn send(&mut self, port: PortId, signal: S);
}

/// The [`Ports`] that a network lends to one node.
pub struct NodePorts<'a, C: Cable, A> {
    links: &'a mut Links<C, A>,
    ports: Range<usize>,
}

impl<C: Cable, A> NodePorts<'_, C, A> {
    #[inline]
    fn place(&self, port: PortId) -> Option<usize> {
        Some(self.ports.start + port.index()).filter(|&place| place < self.ports.end)
    }

    /// The link that leaves by `port`, while it has a carrier.
    #[inline]
    fn live_link(&self, port: PortId) -> Option<&Link<C>> {
        let link = self.links.links[self.place(port)?].as_ref();
        link.filter(|link| link.has_carrier)
    }
}

impl<C: Cable, A> Ports<C::Signal> for NodePorts<'_, C, A> {
    fn now(&self) -> Instant {
        self.links.now()
    }

    fn link(&self, port: PortId) -> Option<LinkId> {
        self.links.ids[self.place(port)?]
    }

    fn peer(&self, port: PortId) -> Option<Role> {
        Some(match self.links.node(self.live_link(port)?.to) {
            NodeRef::Switch(_) => Role::Switch,
            NodeRef::Host(_) => Role::Nic,
        })
    }

    #[inline]
    fn is_idle(&self, port: PortId) -> bool {
        (self.live_link(port)).is_some_and(|link| link.cable.is_idle(self.now()))
    }

    #[inline(always)]
    fn send(&mut self, port: PortId, signal: C::Signal) {
        let Some(place) = self.place(port) else {
            return;
        };
        let Links {
            links,
            queue,
            random,
            ..
        } = self.links;
        if let Some(link) = &mut links[place]
            && link.has_carrier
        {
            let (node, port, generation) = (link.to, link.to_port, link.generation);
            (link.cable).send(
                queue.now(),
                signal,
                random,
                #[inline(always)]
                |time, signal| {
                    let arrival = Event::Arrival {
                        node,
                        port,
                        generation,
                        signal,
                    };
                    queue.push(time, arrival);
                },
            );
        }
    }
}
