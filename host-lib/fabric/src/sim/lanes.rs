//! Every port and lane of a fabric: what its router keeps there, its buffer, and its turns.
//!
//! These tables are much larger than the processor's cache. So each holds what one kind of event
//! reads, and the lanes of a port lie side by side.
//!
//! Credits are not simulated: a sender sees at once how full the far end's buffer is.

use pioneer_firmware::router::platform::{Input, Link, List, Neighbours, Outgoing, Timing};
use pioneer_net::cache::{self, Table};
use pioneer_net::{Cable, Links, NodeIndex};
use pioneer_protocol::{LaneId, PortId};
use slab::Slab;

use super::packet::Frame;
use super::requests::{RequestKey, Requests};

/// A lane stops sending while this many of its frames are stored at the far end. The buffer has
/// room for those already on the cable too, so flow control costs no bandwidth.
const STORED_FRAMES: u32 = 2;
/// A link has at most 255 lanes, so this is none of them.
const NO_LANE: LaneId = LaneId(u8::MAX);
const NO_FRAME: u32 = u32::MAX;

/// A port of a switch, or a host's only one.
#[derive(Clone, Copy, Default)]
pub(super) struct Port {
    pub(super) node: NodeIndex,
    pub(super) id: PortId,
    /// Its place among all ports.
    index: u32,
}

impl Port {
    #[inline]
    pub(super) fn new<C: Cable, A>(links: &Links<C, A>, node: NodeIndex, id: PortId) -> Self {
        let index = links.port_index(node, id) as u32;
        Self { node, id, index }
    }

    /// Another port of the same node.
    #[inline]
    pub(super) fn sibling(self, id: PortId) -> Self {
        let index = self.index - u32::from(self.id.0) + u32::from(id.0);
        Self { id, index, ..self }
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.index as usize
    }
}

#[repr(align(8))]
pub(super) struct PortState {
    pub(super) router: Link,
    /// The lanes that have asked for a turn form a circle, in which the last leads to the first.
    last_turn: LaneId,
    /// An alarm is set for when the link has finished sending.
    pub(super) awaits_link: bool,
}

#[repr(align(32))]
pub(super) struct IncomingLane {
    pub(super) router: Input,
    /// Its pioneer token, while that waits.
    pub(super) request: RequestKey,
    pub(super) in_queue: Neighbours,
    /// Its stored frames form a circle too, in [`Rest::frames`].
    newest: u32,
}

#[repr(align(8))]
pub(super) struct OutgoingLane {
    pub(super) router: Outgoing,
    next_turn: LaneId,
    /// The far end has no room for it.
    is_stopped: bool,
}

struct Stored {
    frame: Frame,
    next: u32,
    /// In the newest, how many its lane has.
    count: u32,
}

pub(super) struct Tables {
    pub(super) ports: Table<PortState>,
    per_port: usize,
    pub(super) incoming: Table<IncomingLane>,
    pub(super) outgoing: Table<OutgoingLane>,
    pub(super) rest: Rest,
}

/// What few events need.
pub(super) struct Rest {
    pub(super) queues: Table<List>,
    pub(super) timings: Table<Timing>,
    pub(super) requests: Requests,
    /// The port at the other end of each one's cable.
    far_ends: Vec<Port>,
    frames: Slab<Stored>,
    /// The ports that may be able to start a frame now.
    pub(super) ready: Vec<Port>,
}

/// The [`Tables`], borrowed one by one. The compiler then sees that a write to one moves none.
pub(super) struct Lanes<'a> {
    pub(super) ports: &'a mut [PortState],
    per_port: usize,
    pub(super) incoming: &'a mut [IncomingLane],
    pub(super) outgoing: &'a mut [OutgoingLane],
    pub(super) rest: &'a mut Rest,
}

impl Tables {
    pub(super) fn new<C: Cable, A>(links: &Links<C, A>, per_port: usize) -> Self {
        let (ports, lanes) = (links.port_count(), links.port_count() * per_port);
        let mut far_ends = vec![Port::default(); ports];
        for (id, _) in links.iter() {
            if let Some(ends) = links.from(id).node().zip(links.to(id).node()) {
                let [near, far] = <[_; 2]>::from(ends)
                    .map(|(node, port)| Port::new(links, links.node_index(node), port));
                far_ends[near.index()] = far;
            }
        }
        Self {
            ports: cache::table(ports, || PortState {
                router: Link::default(),
                last_turn: NO_LANE,
                awaits_link: false,
            }),
            per_port,
            incoming: cache::table(lanes, || IncomingLane {
                router: Input::default(),
                request: RequestKey::default(),
                in_queue: Neighbours::default(),
                newest: NO_FRAME,
            }),
            outgoing: cache::table(lanes, || OutgoingLane {
                router: Outgoing::default(),
                next_turn: NO_LANE,
                is_stopped: false,
            }),
            rest: Rest {
                queues: cache::table(lanes, List::default),
                timings: cache::table(lanes, Timing::default),
                requests: Requests::default(),
                far_ends,
                frames: Slab::new(),
                ready: Vec::new(),
            },
        }
    }

    #[inline]
    pub(super) fn lanes(&mut self) -> Lanes<'_> {
        Lanes {
            ports: &mut self.ports,
            per_port: self.per_port,
            incoming: &mut self.incoming,
            outgoing: &mut self.outgoing,
            rest: &mut self.rest,
        }
    }

    /// The place of a lane in the tables of lanes.
    #[inline]
    pub(super) fn index(&self, port: Port, lane: LaneId) -> usize {
        port.index() * self.per_port + lane.index()
    }

    /// The lane that has waited longest for a turn.
    #[inline]
    pub(super) fn first_request(&self, port: Port) -> Option<LaneId> {
        let last = self.ports[port.index()].last_turn;
        (last != NO_LANE).then(|| self.outgoing[self.index(port, last)].next_turn)
    }
}

impl Lanes<'_> {
    #[inline]
    pub(super) fn index(&self, port: Port, lane: LaneId) -> usize {
        port.index() * self.per_port + lane.index()
    }

    /// Clears what its router has kept for a port, whose link is down.
    pub(super) fn reset_router(&mut self, port: Port) {
        self.ports[port.index()].router = Link::default();
        for index in (self.index(port, LaneId(0))..).take(self.per_port) {
            self.incoming[index].router = Input::default();
            self.outgoing[index].router = Outgoing::default();
            self.rest.queues[index] = List::default();
            self.rest.timings[index] = Timing::default();
        }
    }

    /// A lane may have a frame to send, or room to send one.
    #[inline]
    pub(super) fn request_turn(&mut self, port: Port, lane: LaneId) {
        let index = self.index(port, lane);
        if self.outgoing[index].next_turn != NO_LANE {
            return;
        }
        let first = match std::mem::replace(&mut self.ports[port.index()].last_turn, lane) {
            NO_LANE => lane,
            last => {
                let last = self.index(port, last);
                std::mem::replace(&mut self.outgoing[last].next_turn, lane)
            }
        };
        self.outgoing[index].next_turn = first;
        self.rest.ready.push(port);
    }

    /// Whether any lane has asked for a turn.
    #[inline]
    pub(super) fn is_wanted(&self, port: Port) -> bool {
        self.ports[port.index()].last_turn != NO_LANE
    }

    /// Whether a lane that asked now would have the next turn.
    #[inline]
    pub(super) fn is_next(&self, port: Port, lane: LaneId) -> bool {
        !self.is_wanted(port) && !self.outgoing[self.index(port, lane)].is_stopped
    }

    /// The next lane that has asked for a turn and has room at the far end.
    #[inline]
    pub(super) fn next_turn(&mut self, port: Port) -> Option<LaneId> {
        while self.is_wanted(port) {
            let last = self.index(port, self.ports[port.index()].last_turn);
            let turn = self.outgoing[last].next_turn;
            let index = self.index(port, turn);
            let second = std::mem::replace(&mut self.outgoing[index].next_turn, NO_LANE);
            if index == last {
                self.ports[port.index()].last_turn = NO_LANE;
            } else {
                self.outgoing[last].next_turn = second;
            }
            if !self.outgoing[index].is_stopped {
                return Some(turn);
            }
        }
        None
    }

    /// Stores a frame that has arrived at `port`.
    #[inline]
    pub(super) fn store(&mut self, port: Port, lane: LaneId, frame: Frame) {
        let (index, key) = (self.index(port, lane), self.rest.frames.vacant_key() as u32);
        let (next, count) = match std::mem::replace(&mut self.incoming[index].newest, key) {
            NO_FRAME => (key, 1),
            newest => {
                let newest = &mut self.rest.frames[newest as usize];
                (std::mem::replace(&mut newest.next, key), newest.count + 1)
            }
        };
        self.rest.frames.insert(Stored { frame, next, count });
        if count == STORED_FRAMES {
            self.set_stopped(port, lane, true);
        }
    }

    #[inline]
    pub(super) fn has_stored(&self, port: Port, lane: LaneId) -> bool {
        self.incoming[self.index(port, lane)].newest != NO_FRAME
    }

    /// Takes the oldest frame that is stored there.
    #[inline]
    pub(super) fn take_stored(&mut self, port: Port, lane: LaneId) -> Option<Frame> {
        let index = self.index(port, lane);
        let newest = self.incoming[index].newest as usize;
        let &Stored { next, count, .. } = self.rest.frames.get(newest)?;
        let oldest = self.rest.frames.remove(next as usize);
        match self.rest.frames.get_mut(newest) {
            Some(newest) => (newest.next, newest.count) = (oldest.next, count - 1),
            None => self.incoming[index].newest = NO_FRAME,
        }
        if count == STORED_FRAMES {
            self.set_stopped(port, lane, false);
        }
        Some(oldest.frame)
    }

    /// Tells the sender of an incoming lane whether it must stop.
    fn set_stopped(&mut self, port: Port, lane: LaneId, is_stopped: bool) {
        let sender = self.rest.far_ends[port.index()];
        let index = self.index(sender, lane);
        self.outgoing[index].is_stopped = is_stopped;
        if !is_stopped {
            self.request_turn(sender, lane);
        }
    }
}
