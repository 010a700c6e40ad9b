//! What a simulation lends to each of its nodes.

use std::time::Duration;

use pioneer_protocol::token::Request;
use pioneer_protocol::{Epoch, HostId};

use super::counters::Counters;
use super::lanes::Lanes;
use super::options::Options;
use super::packet::Frame;
use super::routing::Routing;

/// How long a source takes to miss a frame that a fault destroyed.
const RESEND_TIME: Duration = Duration::from_micros(100);

pub(crate) struct Context<'a> {
    pub(super) options: &'a Options,
    pub(super) routing: &'a mut dyn Routing,
    pub(super) epoch: Epoch,
    /// No reboot or reroute is under way, so a pair that has no route now will never have one.
    pub(super) is_settled: bool,
    pub(super) lanes: Lanes,
    pub(super) counters: Counters,
    /// Acks are not simulated: the simulation tells the source of this frame at once.
    pub(super) delivered: Option<Frame>,
    /// Frames that were dropped, each with the time until its source knows.
    pub(super) dropped: Vec<(Duration, Frame)>,
    /// The messages that have arrived whole, for an owner that asks its hosts to list them.
    pub(crate) arrived: Vec<u32>,
}

impl Context<'_> {
    /// A fault has destroyed `frame`.
    pub(super) fn lose(&mut self, frame: Frame) {
        self.dropped.push((RESEND_TIME, frame));
    }

    pub(crate) fn is_unreachable(&self, source: HostId, destination: HostId) -> bool {
        self.is_settled && self.routing.route(source, destination).is_none()
    }
}

impl pioneer_nic::Routing for Context<'_> {
    fn request(&self, source: HostId, destination: HostId) -> Option<Request> {
        Some(Request {
            source,
            destination,
            epoch: self.epoch,
            classes: self.routing.classes() as u8,
            route: self.routing.route(source, destination)?,
        })
    }
}
