//! The links between the nodes, and the events that are on their way to each node.

use fastrand::Rng;
use pioneer_protocol::token::Role;
use pioneer_protocol::{HostId, Instant, PortId};
use pioneer_topology::{CableId, End, SwitchId, Topology};

use crate::cable::Cable;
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
    fn node(self) -> Option<(NodeRef, PortId)> {
        match self {
            Self::Switch(switch, port) => Some((NodeRef::Switch(switch), port)),
            Self::Host(host) => Some((NodeRef::Host(host), PortId(0))),
            Self::Unused => None,
        }
    }
}

/// Something that happens in a network whose cables carry `S` and whose owner sets alarms `A`.
pub enum Event<S, A> {
    /// A signal reaches the end of a link.
    Arrival {
        /// The link.
        link: LinkId,
        /// The link's [generation](Link::generation) when the signal was sent.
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
pub struct Link<C> {
    /// The sender.
    pub from: Attachment,
    /// The receiver.
    pub to: Attachment,
    /// What carries its signals.
    pub cable: C,
    has_carrier: bool,
    generation: u8,
}

impl<C> Link<C> {
    /// Whether a signal sent now would get through.
    pub fn has_carrier(&self) -> bool {
        self.has_carrier
    }

    /// Counts the changes of its carrier. A signal that was sent in an earlier generation is lost.
    pub fn generation(&self) -> u8 {
        self.generation
    }
}

#[derive(Clone, Copy)]
struct NodeState {
    /// Where its ports start in [`Links::by_port`], and how many it has.
    first_port: u32,
    ports: u16,
    /// An [`Event::Timer`] for it is due now.
    is_ready: bool,
    /// Its earliest timer in the future. Timers are never taken back, so later ones may be stale.
    timer: Option<Instant>,
}

/// Every link of a network, and its event queue.
pub struct Links<C: Cable, A> {
    links: Vec<Link<C>>,
    by_port: Vec<Option<LinkId>>,
    /// The switches, then the hosts.
    nodes: Vec<NodeState>,
    switches: usize,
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
        let mut ports = 0;
        let nodes = spans.chain(std::iter::repeat_n(1, hosts)).map(|span| {
            ports += span;
            NodeState {
                first_port: (ports - span) as u32,
                ports: span as u16,
                is_ready: false,
                timer: None,
            }
        });
        let mut this = Self {
            nodes: nodes.collect(),
            links: Vec::with_capacity(2 * topology.cables().len()),
            by_port: vec![None; ports],
            switches: topology.switches().len(),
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
            if let Some((node, port)) = from.node() {
                let first = this.nodes[this.place(node)].first_port;
                this.by_port[first as usize + port.index()] = Some(id);
            }
            this.links.push(Link {
                from,
                to,
                cable: cable(id),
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

    /// One link. Panics if it is of another network.
    pub fn get(&self, link: LinkId) -> &Link<C> {
        &self.links[link.index()]
    }

    /// Both directions of a cable. Panics if it is of another network.
    pub fn both(&self, cable: CableId) -> &[Link<C>; 2] {
        &self.links.as_chunks().0[cable.index()]
    }

    /// The link that leaves by each port of `node`, where a cable is laid.
    pub fn ports_of_node(&self, node: NodeRef) -> &[Option<LinkId>] {
        self.ports_of(self.place(node))
    }

    /// What carries a link's signals. Panics if it is of another network.
    pub fn cable_mut(&mut self, link: LinkId) -> &mut C {
        &mut self.links[link.index()].cable
    }

    /// Every link, in order.
    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &Link<C>)> {
        (0..).map(LinkId).zip(&self.links)
    }

    /// Whether `cable` joins two nodes of this network.
    pub fn is_used(&self, cable: CableId) -> bool {
        let link = self.links.get(2 * cable.index());
        link.is_some_and(|link| link.from != Attachment::Unused)
    }

    /// The link that leaves `node` by `port`, if a cable is laid there.
    pub fn link(&self, node: NodeRef, port: PortId) -> Option<LinkId> {
        *self.ports_of(self.place(node)).get(port.index())?
    }

    /// The links that leave `node`, each with its port.
    pub fn leaving(&self, node: NodeRef) -> impl Iterator<Item = (PortId, LinkId)> {
        let ports = self.ports_of(self.place(node)).iter().zip(0..=u8::MAX);
        ports.filter_map(|(link, port)| Some((PortId(port), (*link)?)))
    }

    /// The node and port at which a link ends, unless its carrier has changed since `generation`.
    pub(crate) fn receiver(&self, link: LinkId, generation: u8) -> Option<(NodeRef, PortId)> {
        let link = self.get(link);
        link.to.node().filter(|_| link.generation == generation)
    }

    pub(crate) fn sender(&self, link: LinkId) -> Option<(NodeRef, PortId)> {
        self.get(link).from.node()
    }

    /// Says whether that is a change. A cable loses whatever is on it with its carrier.
    pub(crate) fn set_carrier(&mut self, cable: CableId, has_carrier: bool) -> bool {
        let has_changed = self.get(LinkId::both(cable)[0]).has_carrier != has_carrier;
        for id in LinkId::both(cable).into_iter().filter(|_| has_changed) {
            let link = &mut self.links[id.index()];
            link.has_carrier = has_carrier;
            link.generation = link.generation.wrapping_add(1);
            link.cable.clear();
        }
        has_changed
    }

    pub(crate) fn ports(&mut self, node: NodeRef) -> NodePorts<'_, C, A> {
        NodePorts {
            place: self.place(node),
            links: self,
        }
    }

    /// Makes sure of an [`Event::Timer`] for `node` no later than `deadline`.
    pub(crate) fn set_timer(&mut self, node: NodeRef, deadline: Instant) {
        let place = self.place(node);
        let state = &mut self.nodes[place];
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
        let (place, now) = (self.place(node), self.now());
        let state = &mut self.nodes[place];
        std::mem::take(&mut state.is_ready) | state.timer.take_if(|timer| *timer <= now).is_some()
    }

    fn place(&self, node: NodeRef) -> usize {
        match node {
            NodeRef::Switch(switch) => switch.index(),
            NodeRef::Host(host) => self.switches + host.index(),
        }
    }

    fn ports_of(&self, place: usize) -> &[Option<LinkId>] {
        let node = &self.nodes[place];
        &self.by_port[node.first_port as usize..][..node.ports.into()]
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

    /// Puts a signal on the cable. With no carrier it is lost.
    fn send(&mut self, port: PortId, signal: S);
}

/// The [`Ports`] that a network lends to one node.
pub struct NodePorts<'a, C: Cable, A> {
    links: &'a mut Links<C, A>,
    place: usize,
}

impl<C: Cable, A> Ports<C::Signal> for NodePorts<'_, C, A> {
    fn now(&self) -> Instant {
        self.links.now()
    }

    fn link(&self, port: PortId) -> Option<LinkId> {
        *self.links.ports_of(self.place).get(port.index())?
    }

    fn peer(&self, port: PortId) -> Option<Role> {
        let link = self.links.get(self.link(port)?);
        link.has_carrier.then_some(match link.to {
            Attachment::Switch(..) => Role::Switch,
            Attachment::Host(_) | Attachment::Unused => Role::Nic,
        })
    }

    #[inline]
    fn send(&mut self, port: PortId, signal: C::Signal) {
        let Some(link) = self.link(port) else { return };
        let Links {
            links,
            queue,
            random,
            ..
        } = self.links;
        if let Link {
            has_carrier: true,
            generation,
            ref mut cable,
            ..
        } = links[link.index()]
        {
            cable.send(queue.now(), signal, random, &mut |time, signal| {
                let arrival = Event::Arrival {
                    link,
                    generation,
                    signal,
                };
                queue.push(time, arrival);
            });
        }
    }
}
