//! Links: their lanes' buffers, and the time that things take to cross them.

use std::time::Duration;

use pioneer_protocol::{HostId, Instant, LaneId, PortId, Token};
use smallvec::SmallVec;

use super::Options;
use super::agenda::{Agenda, Event, Parcel};
use crate::{CableId, End, SwitchId, Topology};

/// A lane stops sending while this many of its frames are stored at the far end. The buffer has
/// room for those already on the cable too, so flow control costs no bandwidth.
const STORED_FRAMES: usize = 2;
/// A token with its framing, and each hop of a route that it carries.
const TOKEN_BYTES: u64 = 16;
const HOP_BYTES: u64 = 2;

/// One direction of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LinkId(u32);

impl LinkId {
    pub(super) fn both(cable: CableId) -> [Self; 2] {
        [Self(2 * cable.0), Self(2 * cable.0 + 1)]
    }

    /// The link by which the cable on `end` leaves it.
    pub(super) fn leaving(topology: &Topology, end: End) -> Option<Self> {
        let cable = topology.cable_at(end)?;
        Some(Self::both(cable)[usize::from(topology.cable(cable).ends()[0] != end)])
    }

    pub(super) fn cable(self) -> CableId {
        CableId(self.0 / 2)
    }

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }

    pub(super) fn reverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// What is at one end of a link.
#[derive(Clone, Copy)]
pub(super) enum Station {
    Switch(SwitchId, PortId),
    Host(HostId),
    /// An adapter that is cabled straight to another.
    Absent,
}

/// A piece of a message.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) source: HostId,
    /// Which of the source's messages it belongs to.
    pub(super) message: u32,
    pub(super) payload: u16,
}

pub(super) struct Link {
    pub(super) from: Station,
    pub(super) to: Station,
    pub(super) is_up: bool,
    /// Counts its link-downs.
    pub(super) life: u8,
    pub(super) bytes: u64,
    pub(super) busy: Duration,
    bits_per_second: u64,
    free_at: Instant,
    is_watched: bool,
    /// The lanes that may have a frame to send, in the order of their turns.
    turns: SmallVec<[LaneId; 16]>,
}

#[derive(Clone, Default)]
pub(super) struct Lane {
    /// The frames that wait in the switch at the far end.
    pub(super) stored: SmallVec<[Frame; STORED_FRAMES]>,
    /// Where the crosspoints at its two ends lead.
    pub(super) upstream: Option<(LinkId, LaneId)>,
    pub(super) downstream: Option<(LinkId, LaneId)>,
    has_turn: bool,
}

pub(super) struct Links {
    links: Vec<Link>,
    lanes: Vec<Lane>,
    lanes_each: usize,
    delay: Duration,
    /// The chance that one transmission is lost or damaged.
    error_rate: f64,
    random: fastrand::Rng,
    /// Links that may be able to start a frame now.
    pub(super) stirred: Vec<LinkId>,
    pub(super) retransmits: u64,
}

impl Links {
    pub(super) fn new(topology: &Topology, options: &Options, error_rate: f64) -> Self {
        let station = |near: End, far: End| match (near.switch(), far.switch()) {
            (Some(switch), _) => Station::Switch(switch, near.port),
            (None, switch) => {
                let host = switch.and_then(|switch| topology.host_at(switch, far.port));
                host.map_or(Station::Absent, Station::Host)
            }
        };
        let links = topology.cables().iter().flat_map(|cable| {
            let [a, b] = cable.ends();
            [(a, b), (b, a)].map(|(near, far)| Link {
                from: station(near, far),
                to: station(far, near),
                is_up: false,
                life: 0,
                bytes: 0,
                busy: Duration::ZERO,
                bits_per_second: cable.rate().unwrap_or_default().bits_per_second(),
                free_at: Instant::ZERO,
                is_watched: false,
                turns: SmallVec::new(),
            })
        });
        let lanes_each = usize::from(options.lanes);
        Self {
            links: links.collect(),
            lanes: vec![Lane::default(); 2 * topology.cables().len() * lanes_each],
            lanes_each,
            delay: options.link_delay,
            error_rate,
            random: fastrand::Rng::with_seed(!options.seed),
            stirred: Vec::new(),
            retransmits: 0,
        }
    }

    pub(super) fn all(&self) -> &[Link] {
        &self.links
    }

    pub(super) fn link(&mut self, link: LinkId) -> &mut Link {
        &mut self.links[link.index()]
    }

    pub(super) fn lane(&mut self, link: LinkId, lane: LaneId) -> &mut Lane {
        &mut self.lanes[link.index() * self.lanes_each + lane.index()]
    }

    /// A lane may have a frame to send, or room to send one.
    pub(super) fn offer(&mut self, link: LinkId, lane: LaneId) {
        if !std::mem::replace(&mut self.lane(link, lane).has_turn, true) {
            self.link(link).turns.push(lane);
            self.stirred.push(link);
        }
    }

    /// The next lane that may start a frame now. A busy link is looked at again when it is free.
    pub(super) fn next_turn(&mut self, id: LinkId, agenda: &mut Agenda) -> Option<LaneId> {
        loop {
            let link = self.link(id);
            if link.free_at > agenda.now() {
                if !link.turns.is_empty() && !std::mem::replace(&mut link.is_watched, true) {
                    agenda.at(link.free_at, Event::LinkFree(id));
                }
                return None;
            }
            let (turn, is_up) = (pop_front(&mut link.turns)?, link.is_up);
            let lane = self.lane(id, turn);
            lane.has_turn = false;
            if is_up && lane.stored.len() < STORED_FRAMES {
                return Some(turn);
            }
        }
    }

    pub(super) fn became_free(&mut self, link: LinkId) {
        self.link(link).is_watched = false;
        self.stirred.push(link);
    }

    /// Takes the oldest frame that is stored at the far end of a lane.
    pub(super) fn take_stored(&mut self, link: LinkId, lane: LaneId) -> Option<Frame> {
        let stored = &mut self.lane(link, lane).stored;
        let frame = pop_front(stored)?;
        if stored.len() + 1 == STORED_FRAMES {
            self.offer(link, lane);
        }
        Some(frame)
    }

    pub(super) fn send_token(&mut self, link: LinkId, token: Token, agenda: &mut Agenda) {
        let hops = match &token {
            Token::Pioneer(_, request) => request.route.len() as u64,
            _ => 0,
        };
        if let Link {
            is_up: true, life, ..
        } = *self.link(link)
        {
            let arrival = self.transmit(link, TOKEN_BYTES + HOP_BYTES * hops, agenda.now());
            agenda.at(
                arrival,
                Event::Token {
                    link,
                    life,
                    token: Parcel::pack(token),
                },
            );
        }
    }

    pub(super) fn send_frame(
        &mut self,
        link: LinkId,
        lane: LaneId,
        frame: Frame,
        agenda: &mut Agenda,
    ) {
        let bytes = pioneer_protocol::Frame::len_for(frame.payload.into());
        let arrival = self.transmit(link, bytes as u64, agenda.now());
        agenda.at(
            arrival,
            Event::Frame {
                link,
                life: self.link(link).life,
                lane,
                frame,
            },
        );
    }

    /// Occupies a link, and returns when the last byte arrives.
    ///
    /// The link layer repairs its own errors. Each one wastes a transmission, and the round trip
    /// until the sender hears of it and goes back.
    fn transmit(&mut self, link: LinkId, bytes: u64, now: Instant) -> Instant {
        let mut errors = 0;
        if self.error_rate > 0.0 {
            errors = ((1.0 - self.random.f64()).ln() / self.error_rate.ln()) as u32;
            self.retransmits += u64::from(errors);
        }
        let delay = self.delay;
        let link = self.link(link);
        let mut span = Duration::from_nanos((8_000_000_000 * bytes).div_ceil(link.bits_per_second));
        if errors > 0 {
            span += (span + 2 * delay) * errors;
        }
        link.bytes += bytes;
        link.busy += span;
        link.free_at = link.free_at.max(now) + span;
        link.free_at + delay
    }
}

/// These queues are so short that keeping them inline saves more than shifting them costs.
fn pop_front<A: smallvec::Array>(queue: &mut SmallVec<A>) -> Option<A::Item> {
    (!queue.is_empty()).then(|| queue.remove(0))
}
