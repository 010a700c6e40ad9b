//! Simulates a pattern of traffic: each host keeps a few messages under way.

use std::ops::Range;
use std::time::Duration;

use pioneer_protocol::{HostId, Instant};
use smallvec::SmallVec;

use super::context::Context;
use super::options::{Error, Options};
use super::outcome::Outcome;
use super::packet::Frame;
use super::routing::Routing;
use super::send_queue::SendQueue;
use super::simulation::{Hardware, Simulation, longest_frame};
use super::traffic::Destinations;
use crate::{Progress, Rates, Topology};

const STEPS_PER_PROGRESS: u64 = 1 << 10;
const LEAST_HOLD: Duration = Duration::from_millis(1);

/// Runs until every message is delivered, or nothing more can be. The same input always gives the
/// same outcome.
///
/// # Errors
///
/// If the options are out of range, do not fit the topology or the routes, or have a fault that
/// names nothing in the fabric.
pub fn simulate(
    topology: &Topology,
    routing: &mut dyn Routing,
    options: &Options,
    progress: &mut dyn FnMut(Progress),
) -> Result<Outcome, Error> {
    // If a channel could be closed before its first frame has come, none might carry anything.
    let round_trip = options.link_delay.saturating_mul(2);
    let hardware = Hardware {
        rates: Rates::Cables,
        cuts_through: false,
        hold: LEAST_HOLD.max(round_trip.saturating_add(3 * longest_frame(topology, Rates::Cables))),
    };
    let mut total = 0;
    let mut simulation = Simulation::new(topology, routing, (options, &hardware), || {
        let queues = Pattern::all(topology, options);
        total = queues.iter().map(|queue| queue.unposted.len() as u64).sum();
        queues
    })?;
    for host in topology.host_ids() {
        simulation.post(Instant::ZERO, host, |_| {});
    }
    let mut steps = 0;
    while simulation.context.counters.finished() < total && simulation.step() {
        steps += 1;
        if steps % STEPS_PER_PROGRESS == 0 {
            progress(Progress {
                stage: "simulating",
                done: simulation.context.counters.finished(),
                total,
            });
        }
    }
    Ok(simulation.outcome(total))
}

struct Message {
    number: u32,
    destination: HostId,
    posted: Instant,
    unsent: u32,
    undelivered: u32,
}

/// One host's part of the pattern.
struct Pattern {
    id: HostId,
    destinations: Option<Destinations>,
    /// The numbers of the messages still to post.
    unposted: Range<u32>,
    /// Where the first of those goes, once it has been picked.
    next: Option<HostId>,
    /// Oldest first.
    under_way: SmallVec<[Message; 8]>,
}

impl Pattern {
    fn all(topology: &Topology, options: &Options) -> Vec<Self> {
        let host = |(id, destinations): (HostId, Option<Destinations>)| Self {
            id,
            unposted: 0..destinations.as_ref().map_or(0, |_| options.messages),
            destinations,
            next: None,
            under_way: SmallVec::new(),
        };
        let destinations = options.traffic.destinations(topology, options.seed);
        topology.host_ids().zip(destinations).map(host).collect()
    }

    /// Where the message of `frame` is in `under_way`, unless it has been given up.
    fn place_of(&self, frame: Frame) -> Option<usize> {
        (self.under_way.iter()).position(|message| message.number == frame.message)
    }
}

impl SendQueue for Pattern {
    fn admit(&mut self, now: Instant, context: &mut Context<'_>) -> Option<HostId> {
        while self.under_way.len() < context.options.in_flight.into() {
            let number = self.unposted.next()?;
            let destinations = self.destinations.as_mut()?;
            let destination = self
                .next
                .take()
                .unwrap_or_else(|| destinations.pick(number));
            if !self.unposted.is_empty() {
                let next = *self.next.insert(destinations.pick(number + 1));
                context.ahead.expect(self.id, next, context.routing);
            }
            context.counters.sent += 1;
            if context.is_unreachable(self.id, destination) {
                context.counters.unreachable += 1;
                continue;
            }
            self.under_way.push(Message {
                number,
                destination,
                posted: now,
                unsent: context.options.size,
                undelivered: context.options.size,
            });
            return Some(destination);
        }
        None
    }

    fn has_frames_for(&self, peer: HostId) -> bool {
        (self.under_way.iter()).any(|message| message.destination == peer && message.unsent > 0)
    }

    fn next_frame(&mut self, peer: HostId) -> Option<Frame> {
        let is_next = |next: &&mut Message| next.destination == peer && next.unsent > 0;
        let message = self.under_way.iter_mut().find(is_next)?;
        let payload = (message.unsent).min(pioneer_protocol::Frame::MAX_PAYLOAD as u32);
        message.unsent -= payload;
        Some(Frame {
            source: self.id,
            message: message.number,
            payload: payload as u16,
        })
    }

    fn acknowledge(&mut self, frame: Frame, now: Instant, context: &mut Context<'_>) -> bool {
        let Some(at) = self.place_of(frame) else {
            return false;
        };
        self.under_way[at].undelivered -= u32::from(frame.payload);
        let is_whole = self.under_way[at].undelivered == 0;
        if is_whole {
            let posted = self.under_way.remove(at).posted;
            context.counters.add_delivery(now - posted);
        }
        is_whole
    }

    fn resend(&mut self, frame: Frame) -> Option<HostId> {
        let at = self.place_of(frame)?;
        self.under_way[at].unsent += u32::from(frame.payload);
        Some(self.under_way[at].destination)
    }

    fn give_up(&mut self, is_lost: impl Fn(HostId) -> bool) -> u64 {
        let before = self.under_way.len();
        self.under_way
            .retain(|message| !is_lost(message.destination));
        (before - self.under_way.len()) as u64
    }
}
