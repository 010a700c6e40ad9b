//! Reads what a batch of events is about to need.
//!
//! A large fabric is far larger than the processor's cache. In these short loops the misses
//! overlap, where in the handlers they would queue. Each loop uses only what the last has read.

use std::hint::black_box;

use pioneer_firmware::router::PortLane;
use pioneer_net::{Attachment, Event, LinkId, Links};
use pioneer_protocol::{LaneId, Token};

use super::cable::SimCable;
use super::lanes::Lanes;
use super::packet::{Packet, Short};
use super::switch::Switch;

pub(super) fn prefetch<A>(
    batch: &[Event<Packet, A>],
    links: &Links<SimCable, A>,
    switches: &[Switch<'_>],
    lanes: &mut Lanes,
) {
    let arrivals = batch.iter().filter_map(|event| match event {
        Event::Arrival { link, signal, .. } => Some((*link, signal)),
        _ => None,
    });
    let touch_link = |link: LinkId| {
        let link = links.get(link);
        black_box((link.generation(), link.cable.timed().free_at()));
    };
    // A port keeps its own state in the slot of its first lane.
    let touch_slots = |end: Attachment, lane: LaneId| {
        if let Attachment::Switch(switch, port) = end {
            let router = &switches[switch.index()].router;
            black_box([lane, LaneId(0)].map(|lane| router.crosspoint(PortLane { port, lane })));
        }
    };
    // Where the channel goes on, as a link that leaves the switch.
    let onward = |lanes: &mut Lanes, link: LinkId, packet: &Packet| match *packet {
        Packet::Frame(lane, _) => lanes.lane(link, lane).downstream.get(),
        Packet::ShortToken(Short::Cancel, id) => lanes.lane(link, id.lane).downstream.get(),
        Packet::ShortToken(Short::Revoke, id) => {
            let (input, lane) = lanes.lane(link.reverse(), id.lane).upstream.get()?;
            Some((input.reverse(), lane))
        }
        _ => None,
    };
    for (link, packet) in arrivals.clone() {
        black_box((links.get(link).to, packet.lane()));
        black_box(onward(lanes, link, packet));
    }
    for (link, packet) in arrivals.clone() {
        touch_slots(links.get(link).to, packet.lane());
        if let Some((link, lane)) = onward(lanes, link, packet) {
            touch_link(link);
            black_box(lanes.lane(link, lane).stored);
            if let Packet::Frame(..) = packet {
                black_box(lanes.arbiter(link).awaits_link);
            }
        }
    }
    for (link, packet) in arrivals {
        match (packet, links.get(link).to) {
            (Packet::LongToken(token), Attachment::Switch(switch, _)) => {
                if let Token::Pioneer(_, request) = &**token
                    && let Some(hop) = request.route.first()
                {
                    black_box(switches[switch.index()].router.port_status(hop.port));
                }
            }
            (Packet::ShortToken(..), _) => {
                if let Some((link, lane)) = onward(lanes, link, packet) {
                    touch_slots(links.get(link).from, lane);
                }
            }
            _ => {}
        }
    }
}
