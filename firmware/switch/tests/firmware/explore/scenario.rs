//! What the hosts of one search may do, and what may go wrong.

use pioneer_protocol::token::Request;
use pioneer_protocol::{Epoch, Hop, HostId, LaneClass, PortId, Route};

use super::ring::{End, Fault, HOST, NEXT};

/// One channel that a host asks for, at any step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) source: usize,
    /// How many switches it goes round the ring, always in the same direction.
    distance: usize,
    pub(super) frames: u8,
    pub(super) may_cancel: bool,
    epoch: u32,
}

impl Job {
    pub(super) const fn new(source: usize, distance: usize) -> Self {
        Self {
            source,
            distance,
            frames: 1,
            may_cancel: false,
            epoch: 0,
        }
    }

    pub(super) const fn frames(self, frames: u8) -> Self {
        Self { frames, ..self }
    }

    /// The host may cancel at any step after it has asked.
    pub(super) const fn cancelling(self) -> Self {
        Self {
            may_cancel: true,
            ..self
        }
    }

    pub(super) const fn in_epoch(self, epoch: u32) -> Self {
        Self { epoch, ..self }
    }

    pub(super) fn destination(&self) -> usize {
        (self.source + self.distance) % 3
    }

    pub(super) fn switches(&self) -> usize {
        self.distance + 1
    }

    /// With two classes, a route changes class after it has passed from switch 2 to switch 0.
    pub(super) fn request(&self, classes: u8) -> Request {
        let hop = |port, class| Hop {
            port: PortId(port),
            class: LaneClass(class),
        };
        let places = self.source..self.source + self.distance;
        let hops = places.map(|place| hop(NEXT, (place / 3) as u8 % classes));
        Request {
            source: HostId(self.source as u32),
            destination: HostId(self.destination() as u32),
            epoch: Epoch(self.epoch),
            classes,
            route: Route::from_hops(hops.chain([hop(HOST, 0)])).unwrap(),
        }
    }
}

/// A defect given to the ports of one switch, which the search must find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bug {
    ForgetsToRelease,
    ForgetsToRevoke,
    CancelOvertakesFrames,
    SendsOnLaneZero,
}

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) lanes: u8,
    pub(super) classes: u8,
    pub(super) jobs: Vec<Job>,
    /// One of these may happen, at any step.
    pub(super) faults: Vec<Fault>,
    /// Whether hold times and set-up time-outs may run out, at any step.
    pub(super) has_timeouts: bool,
    pub(super) bug: Option<Bug>,
}

impl Scenario {
    pub(super) fn new(lanes: u8, jobs: &[Job]) -> Self {
        Self {
            lanes,
            classes: 1,
            jobs: jobs.to_vec(),
            faults: Vec::new(),
            has_timeouts: false,
            bug: None,
        }
    }

    pub(super) fn with_two_classes(self) -> Self {
        Self { classes: 2, ..self }
    }

    pub(super) fn with_timeouts(self) -> Self {
        Self {
            has_timeouts: true,
            ..self
        }
    }

    pub(super) fn with_bug(self, bug: Bug) -> Self {
        Self {
            bug: Some(bug),
            ..self
        }
    }

    pub(super) fn with_any_link_down_or_reboot(mut self) -> Self {
        self.faults.extend(End::all().map(Fault::LinkDown));
        self.faults.extend((0..3).map(Fault::Reboot));
        self
    }

    pub(super) fn with_any_loss(mut self) -> Self {
        self.faults.extend(End::all().map(Fault::Loss));
        self
    }
}
