//! Flow control: the buffer of each lane, and the arbiter that gives the lanes of a link turns.
//!
//! Credits are not simulated: a sender sees at once how full the far end's buffer is.

use pioneer_net::LinkId;
use pioneer_protocol::LaneId;
use smallvec::SmallVec;

use super::packet::Frame;

/// A lane stops sending while this many of its frames are stored at the far end. The buffer has
/// room for those already on the cable too, so flow control costs no bandwidth.
const STORED_FRAMES: usize = 2;

#[derive(Clone, Default)]
pub(super) struct Lane {
    /// The frames that wait in the switch at the far end.
    pub(super) stored: SmallVec<[Frame; STORED_FRAMES]>,
    /// Where the crosspoints at its two ends lead.
    pub(super) upstream: Option<(LinkId, LaneId)>,
    pub(super) downstream: Option<(LinkId, LaneId)>,
    /// It is among its arbiter's `requests`.
    is_requesting: bool,
}

#[derive(Clone, Default)]
pub(super) struct Arbiter {
    /// The lanes that may have a frame to send, in the order of their turns.
    pub(super) requests: SmallVec<[LaneId; 16]>,
    /// An alarm is set for when the link has finished sending.
    pub(super) awaits_link: bool,
}

pub(super) struct Lanes {
    lanes: Vec<Lane>,
    arbiters: Vec<Arbiter>,
    per_link: usize,
    /// The links that may be able to start a frame now.
    pub(super) ready: Vec<LinkId>,
}

impl Lanes {
    pub(super) fn new(links: usize, per_link: usize) -> Self {
        Self {
            lanes: vec![Lane::default(); links * per_link],
            arbiters: vec![Arbiter::default(); links],
            per_link,
            ready: Vec::new(),
        }
    }

    pub(super) fn lane(&mut self, link: LinkId, lane: LaneId) -> &mut Lane {
        &mut self.lanes[link.index() * self.per_link + lane.index()]
    }

    pub(super) fn arbiter(&mut self, link: LinkId) -> &mut Arbiter {
        &mut self.arbiters[link.index()]
    }

    /// A lane may have a frame to send, or room to send one.
    pub(super) fn request_turn(&mut self, link: LinkId, lane: LaneId) {
        if !std::mem::replace(&mut self.lane(link, lane).is_requesting, true) {
            self.arbiter(link).requests.push(lane);
            self.ready.push(link);
        }
    }

    /// The next lane that has asked for a turn and has room at the far end.
    pub(super) fn next_turn(&mut self, link: LinkId) -> Option<LaneId> {
        loop {
            let turn = pop_front(&mut self.arbiter(link).requests)?;
            let lane = self.lane(link, turn);
            lane.is_requesting = false;
            if lane.stored.len() < STORED_FRAMES {
                return Some(turn);
            }
        }
    }

    /// Takes the oldest frame that is stored at the far end of a lane.
    pub(super) fn take_stored(&mut self, link: LinkId, lane: LaneId) -> Option<Frame> {
        let stored = &mut self.lane(link, lane).stored;
        let frame = pop_front(stored)?;
        if stored.len() + 1 == STORED_FRAMES {
            self.request_turn(link, lane);
        }
        Some(frame)
    }
}

/// These queues are so short that keeping them inline saves more than shifting them costs.
fn pop_front<A: smallvec::Array>(queue: &mut SmallVec<A>) -> Option<A::Item> {
    (!queue.is_empty()).then(|| queue.remove(0))
}
