//! What a simulation lends to each of its nodes.

use std::collections::VecDeque;
use std::time::Duration;

use pioneer_protocol::token::Request;
use pioneer_protocol::{Epoch, HostId, Route};

use super::counters::Counters;
use super::lanes::Tables;
use super::options::Options;
use super::packet::Frame;
use super::routes_ahead::RoutesAhead;
use super::routing::Routing;

/// How long a source takes to miss a frame that a fault destroyed.
const RESEND_TIME: Duration = Duration::from_micros(100);

pub(crate) struct Context<'a> {
    pub(super) options: &'a Options,
    pub(super) routing: &'a mut dyn Routing,
    pub(super) ahead: RoutesAhead,
    pub(super) epoch: Epoch,
    /// No reboot or reroute is under way, so a pair that has no route now will never have one.
    pub(super) is_settled: bool,
    pub(super) tables: Tables,
    /// The memory that each NIC borrows for its steps.
    pub(super) steps: VecDeque<pioneer_nic::Step>,
    pub(super) counters: Counters,
    pub(super) dropped: Dropped,
    /// The messages that have arrived whole, for an owner that asks its hosts to list them.
    pub(crate) arrived: Vec<u32>,
}

/// Why a frame was dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Fault,
    ClosedGate,
}

/// Frames that were dropped, of which their sources have yet to hear.
#[derive(Default)]
pub(super) struct Dropped(pub(super) Vec<(Frame, Cause)>);

impl Dropped {
    /// `frame` has met a closed gate.
    pub(super) fn turn_back(&mut self, frame: Frame) {
        self.0.push((frame, Cause::ClosedGate));
    }

    /// A fault has destroyed `frame`.
    pub(super) fn lose(&mut self, frame: Frame) {
        self.0.push((frame, Cause::Fault));
    }
}

impl Context<'_> {
    /// How long a source takes to hear that its frame was dropped.
    pub(super) fn time_to_hear(&self, cause: Cause) -> Duration {
        match cause {
            Cause::Fault => RESEND_TIME,
            // The token that closed the gate tells the NIC how many of its frames had passed.
            Cause::ClosedGate => self.options.link_delay,
        }
    }

    pub(crate) fn is_unreachable(&self, source: HostId, destination: HostId) -> bool {
        self.is_settled
            && self.ahead.get(source, destination).is_none()
            && self.routing.route(source, destination).is_none()
    }

    fn route(&self, source: HostId, destination: HostId) -> Option<Route> {
        match self.ahead.get(source, destination) {
            Some(hops) => Route::from_hops(hops.iter().copied()).ok(),
            None => self.routing.route(source, destination),
        }
    }
}

impl pioneer_nic::Routing for Context<'_> {
    fn request(&self, source: HostId, destination: HostId) -> Option<Request> {
        Some(Request {
            source,
            destination,
            epoch: self.epoch,
            classes: self.routing.classes() as u8,
            route: self.route(source, destination)?,
        })
    }
}
