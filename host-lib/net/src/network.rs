//! Nodes on their links: it hands each event to its node, and applies the faults.

use pioneer_protocol::{HostId, Instant};
use pioneer_topology::{CableId, SwitchId};

use crate::cable::Cable;
use crate::fault_plan::{Change, FaultPlan};
use crate::links::{Attachment, Event, LinkId, Links, NodePorts, NodeRef};
use crate::node::Node;

/// Switches `S` and NICs `H`, joined by cables `C`, for an owner that sets alarms `A`.
///
/// The owner [sets the time](Self::set_time), [takes the events that are due](Self::pop_due), and
/// gives [`handle`](Self::handle) those that it does not deal with itself. Methods that take an id
/// panic if the network has no such node or cable.
pub struct Network<S, H, C: Cable, A> {
    switches: Vec<S>,
    hosts: Vec<H>,
    /// The links and the event queue.
    pub links: Links<C, A>,
    plan: FaultPlan,
    first_frame_at: Option<Instant>,
    cables: Vec<CableState>,
    /// The switches that are booting, once for each reboot under way.
    booting: Vec<SwitchId>,
}

#[derive(Clone, Copy, Default)]
struct CableState {
    is_connected: bool,
    is_cut: bool,
}

impl<S, H, C: Cable, A> Network<S, H, C, A> {
    /// A network at time zero, with a node for each that `links` was laid for. Its cables have no
    /// carrier until they are [connected](Self::set_connected).
    pub fn new(switches: Vec<S>, hosts: Vec<H>, links: Links<C, A>, plan: FaultPlan) -> Self {
        Self {
            switches,
            hosts,
            cables: vec![CableState::default(); links.iter().count() / 2],
            links,
            plan,
            first_frame_at: None,
            booting: Vec::new(),
        }
    }

    /// Every switch, by its id.
    pub fn switches(&self) -> &[S] {
        &self.switches
    }

    /// Every host's NIC, by its id.
    pub fn hosts(&self) -> &[H] {
        &self.hosts
    }

    /// Moves the clock forward to `now`, and handles nothing.
    pub fn set_time(&mut self, now: Instant) {
        self.links.queue.set_time(now);
    }

    /// When the next event is due, which may be now.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.links.queue.next_deadline()
    }

    /// The next batch of events that are due. Handle them in order.
    pub fn pop_due(&mut self) -> Option<Vec<Event<C::Signal, A>>> {
        self.links.queue.pop_due()
    }

    /// Takes back a batch, to save allocating the next.
    pub fn recycle(&mut self, batch: Vec<Event<C::Signal, A>>) {
        self.links.queue.recycle(batch);
    }

    /// A data frame has been sent. The times of planned faults run from the first such call.
    pub fn start_fault_clock(&mut self) {
        if self.first_frame_at.is_none() {
            let now = *self.first_frame_at.insert(self.links.now());
            for &(delay, change) in &self.plan.changes {
                self.links.queue.push(now + delay, Event::Fault(change));
            }
        }
    }

    /// When the fault clock started.
    pub fn first_frame_at(&self) -> Option<Instant> {
        self.first_frame_at
    }

    /// The switches that are booting.
    pub fn booting(&self) -> &[SwitchId] {
        &self.booting
    }

    /// Whether `cable` is not cut, and no switch at its ends is booting.
    pub fn is_intact(&self, cable: CableId) -> bool {
        let is_booting = |link| match self.links.from(link) {
            Attachment::Switch(switch, _) => self.booting.contains(&switch),
            Attachment::Host(_) | Attachment::Unused => false,
        };
        !self.cables[cable.index()].is_cut && !LinkId::both(cable).into_iter().any(is_booting)
    }

    /// Gives a switch an input from the owner.
    #[inline(always)]
    pub fn with_switch<X, T>(
        &mut self,
        id: SwitchId,
        context: &mut X,
        input: impl FnOnce(&mut S, &mut NodePorts<'_, C, A>, &mut X) -> T,
    ) -> T
    where
        S: Node<X>,
    {
        let node = &mut self.switches[id.index()];
        drive(node, NodeRef::Switch(id), &mut self.links, context, input)
    }

    /// Gives a NIC an input from the owner.
    #[inline(always)]
    pub fn with_host<X, T>(
        &mut self,
        id: HostId,
        context: &mut X,
        input: impl FnOnce(&mut H, &mut NodePorts<'_, C, A>, &mut X) -> T,
    ) -> T
    where
        H: Node<X>,
    {
        let node = &mut self.hosts[id.index()];
        drive(node, NodeRef::Host(id), &mut self.links, context, input)
    }

    /// Hands an event to its node, or applies its fault. It drops alarms, and signals whose link
    /// has lost its carrier under them.
    #[inline(always)]
    pub fn handle<X>(&mut self, event: Event<C::Signal, A>, context: &mut X)
    where
        S: Node<X, Signal = C::Signal>,
        H: Node<X, Signal = C::Signal>,
    {
        match event {
            Event::Arrival {
                node,
                port,
                generation,
                signal,
            } => match self.links.node(node) {
                _ if self.links.is_lost(node, port, generation) => {}
                NodeRef::Switch(id) => {
                    self.with_switch(
                        id,
                        context,
                        #[inline(always)]
                        |s, ports, x| s.receive(port, signal, ports, x),
                    );
                }
                NodeRef::Host(id) => {
                    self.with_host(id, context, |h, ports, x| h.receive(port, signal, ports, x));
                }
            },
            Event::Timer(node) if self.links.take_timer(node) => match node {
                NodeRef::Switch(id) => {
                    self.with_switch(id, context, |s, ports, x| s.poll(ports, x))
                }
                NodeRef::Host(id) => self.with_host(id, context, |h, ports, x| h.poll(ports, x)),
            },
            Event::Fault(change) => drop(self.apply(change, context)),
            Event::Timer(_) | Event::Alarm(_) => {}
        }
    }

    /// Says whether the owner has `cable` in place. It has a carrier while it is also intact.
    pub fn set_connected<X>(&mut self, cable: CableId, is_connected: bool, context: &mut X)
    where
        S: Node<X, Signal = C::Signal>,
        H: Node<X, Signal = C::Signal>,
    {
        self.cables[cable.index()].is_connected = is_connected;
        self.update_carriers(&[cable], context);
    }

    /// Makes a change now, and gives the cables that it concerns.
    pub fn apply<X>(&mut self, change: Change, context: &mut X) -> Vec<CableId>
    where
        S: Node<X, Signal = C::Signal>,
        H: Node<X, Signal = C::Signal>,
    {
        let cables = match change {
            Change::Cut(cable) | Change::Repair(cable) => {
                self.cables[cable.index()].is_cut = change == Change::Cut(cable);
                vec![cable]
            }
            Change::Reboot(switch) => {
                self.booting.push(switch);
                self.cables_of(switch)
            }
            Change::Booted(switch) => {
                if let Some(at) = self.booting.iter().position(|&other| other == switch) {
                    self.booting.swap_remove(at);
                }
                self.cables_of(switch)
            }
        };
        self.update_carriers(&cables, context);
        if let Change::Reboot(switch) = change {
            self.switches[switch.index()].reboot(context);
            let end = self.links.now() + self.plan.reboot_time;
            (self.links.queue).push(end, Event::Fault(Change::Booted(switch)));
        }
        cables
    }

    fn cables_of(&self, switch: SwitchId) -> Vec<CableId> {
        let links = self.links.leaving(NodeRef::Switch(switch));
        links.map(|(_, link)| link.cable()).collect()
    }

    /// Every carrier changes before any node hears of it, so that a switch that loses its power
    /// sends nothing about its first dead link over the others.
    fn update_carriers<X>(&mut self, cables: &[CableId], context: &mut X)
    where
        S: Node<X, Signal = C::Signal>,
        H: Node<X, Signal = C::Signal>,
    {
        let mut changed = Vec::new();
        for &cable in cables {
            let has_carrier = self.cables[cable.index()].is_connected && self.is_intact(cable);
            if self.links.set_carrier(cable, has_carrier) {
                changed.extend(LinkId::both(cable));
            }
        }
        for link in changed {
            match self.links.from(link).node() {
                Some((NodeRef::Switch(id), port)) => {
                    self.with_switch(id, context, |s, ports, x| s.carrier_changed(port, ports, x));
                }
                Some((NodeRef::Host(id), port)) => {
                    self.with_host(id, context, |h, ports, x| h.carrier_changed(port, ports, x));
                }
                None => {}
            }
        }
    }
}

/// Every input goes through here, so that no node's deadline is ever missed.
#[inline(always)]
fn drive<N: Node<X>, C: Cable, A, X, T>(
    node: &mut N,
    id: NodeRef,
    links: &mut Links<C, A>,
    context: &mut X,
    input: impl FnOnce(&mut N, &mut NodePorts<'_, C, A>, &mut X) -> T,
) -> T {
    let result = input(node, &mut links.ports(id), context);
    if let Some(deadline) = node.next_deadline() {
        links.set_timer(id, deadline);
    }
    result
}
