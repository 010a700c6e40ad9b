//! Where the router will look for a token, for a simulator that fetches memory ahead of its use.

use core::ops::DerefMut;

use pioneer_protocol::LaneId;

use super::state::{Output, Stage};
use super::{PortLane, Router, Slot};

#[doc(hidden)]
impl<S: DerefMut<Target = [Slot]>> Router<S> {
    /// The memory of a lane.
    #[inline]
    pub fn slot(&self, at: PortLane) -> Option<&Slot> {
        self.slots
            .get(self.shared.lanes_of(at.port).start + at.lane.index())
    }

    /// The incoming lane whose channel holds `to`.
    #[inline]
    pub fn holder(&self, to: PortLane) -> Option<PortLane> {
        match self.slot(to)?.output {
            Output::Held(from) => Some(from),
            Output::Free | Output::Releasing => None,
        }
    }

    /// Whether the channel on `from` ends with its last stored frame.
    #[inline]
    pub fn is_draining(&self, from: PortLane) -> bool {
        (self.slot(from)).is_some_and(|slot| matches!(slot.input.stage, Stage::Draining(_)))
    }

    /// The first lane of the class of `to`, and the number of classes, if tokens wait at its port.
    #[inline]
    pub fn contested_class(&self, to: PortLane) -> Option<(PortLane, u8)> {
        let on_port = |lane| PortLane {
            lane: LaneId(lane),
            ..to
        };
        let classes = self.slot(on_port(0))?.link.classes;
        Some((on_port(to.lane.0.checked_rem(classes)?), classes))
    }

    /// The incoming lane whose token has waited longest for `to`.
    #[inline]
    pub fn first_waiter(&self, to: PortLane) -> Option<PortLane> {
        let index = self.slot(self.contested_class(to)?.0)?.waiters.first()?;
        Some(self.shared.lane_at(index))
    }
}
