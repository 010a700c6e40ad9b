//! Flow control: the buffer of each lane, and the arbiter that gives the lanes of a link turns.
//!
//! Credits are not simulated: a sender sees at once how full the far end's buffer is.

use pioneer_net::LinkId;
use pioneer_protocol::LaneId;
use slab::Slab;
use smallvec::SmallVec;

use super::packet::Frame;
use crate::{CableId, cache};

/// A lane stops sending while this many of its frames are stored at the far end. The buffer has
/// room for those already on the cable too, so flow control costs no bandwidth.
const STORED_FRAMES: u16 = 2;

/// A lane of a link, or none, in four bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct LinkLane(u32);

impl LinkLane {
    pub(super) const MOST_CABLES: usize = (1 << 23) - 1;

    pub(super) fn new(link: LinkId, lane: LaneId) -> Self {
        Self((link.index() as u32 + 1) << 8 | u32::from(lane.0))
    }

    pub(super) fn get(self) -> Option<(LinkId, LaneId)> {
        let link = (self.0 >> 8).checked_sub(1)?;
        let link = LinkId::both(CableId(link / 2))[link as usize % 2];
        Some((link, LaneId(self.0 as u8)))
    }
}

/// A large fabric has half a million, so each takes 16 bytes.
#[derive(Clone, Default)]
#[repr(align(16))]
pub(super) struct Lane {
    /// Where the crosspoints at its two ends lead.
    pub(super) upstream: LinkLane,
    pub(super) downstream: LinkLane,
    /// How many frames wait in the switch at the far end. They form a circle in [`Lanes::frames`],
    /// where the newest leads to the oldest.
    pub(super) stored: u16,
    newest: u32,
    /// It is among its arbiter's `requests`.
    is_requesting: bool,
}

#[derive(Clone, Default)]
#[repr(align(32))]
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
    /// Every stored frame, with the next of its lane.
    frames: Slab<(Frame, u32)>,
    /// The links that may be able to start a frame now.
    pub(super) ready: Vec<LinkId>,
}

impl Lanes {
    pub(super) fn new(links: usize, per_link: usize) -> Self {
        Self {
            lanes: cache::in_huge_pages(Lane::default(), links * per_link),
            arbiters: vec![Arbiter::default(); links],
            per_link,
            frames: Slab::new(),
            ready: Vec::new(),
        }
    }

    pub(super) fn lane(&mut self, link: LinkId, lane: LaneId) -> &mut Lane {
        &mut self.lanes[link.index() * self.per_link + lane.index()]
    }

    pub(super) fn get(&self, link: LinkId, lane: LaneId) -> &Lane {
        &self.lanes[link.index() * self.per_link + lane.index()]
    }

    pub(super) fn get_arbiter(&self, link: LinkId) -> &Arbiter {
        &self.arbiters[link.index()]
    }

    pub(super) fn first_request(&self, link: LinkId) -> Option<LaneId> {
        self.arbiters[link.index()].requests.first().copied()
    }

    /// Starts to bring the arbiter and the first lanes of a link into the cache.
    pub(super) fn fetch_link(&self, link: LinkId) {
        cache::fetch(self.get_arbiter(link));
        cache::fetch(&self.lanes[link.index() * self.per_link..][..self.per_link.min(8)]);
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
            // The queue is so short that keeping it inline saves more than shifting it costs.
            let requests = &mut self.arbiter(link).requests;
            let turn = (!requests.is_empty()).then(|| requests.remove(0))?;
            let lane = self.lane(link, turn);
            lane.is_requesting = false;
            if lane.stored < STORED_FRAMES {
                return Some(turn);
            }
        }
    }

    /// Stores a frame at the far end of a lane.
    pub(super) fn store(&mut self, link: LinkId, lane: LaneId, frame: Frame) {
        let lane = &mut self.lanes[link.index() * self.per_link + lane.index()];
        let key = self.frames.vacant_key() as u32;
        let oldest = match lane.stored {
            0 => key,
            _ => std::mem::replace(&mut self.frames[lane.newest as usize].1, key),
        };
        self.frames.insert((frame, oldest));
        (lane.stored, lane.newest) = (lane.stored + 1, key);
    }

    /// Takes the oldest frame that is stored there.
    pub(super) fn take_stored(&mut self, link: LinkId, id: LaneId) -> Option<Frame> {
        let lane = &mut self.lanes[link.index() * self.per_link + id.index()];
        lane.stored = lane.stored.checked_sub(1)?;
        let (frame, next) = self
            .frames
            .remove(self.frames[lane.newest as usize].1 as usize);
        if lane.stored > 0 {
            self.frames[lane.newest as usize].1 = next;
        }
        if lane.stored + 1 == STORED_FRAMES {
            self.request_turn(link, id);
        }
        Some(frame)
    }
}
