//! The state of a simulation, and its main loop.

use std::hint::black_box;
use std::time::Duration;

use pioneer_firmware::router::{Action, PortLane};
use pioneer_protocol::{Epoch, Instant, LaneId};

use super::agenda::{Agenda, Event};
use super::faults::Faults;
use super::hosts::Host;
use super::links::{LinkId, Links, Station};
use super::outcome::Tally;
use super::switches::Switch;
use super::{Error, Options, Outcome, Routing};
use crate::{CableId, Progress, Topology};

/// NICs retry a refused route for ever, so a run ends after this long with no frame delivered.
const PATIENCE: Duration = Duration::from_secs(10);
const MOMENTS_PER_PROGRESS: u64 = 1 << 10;

pub(super) struct World<'a> {
    pub(super) topology: &'a Topology,
    pub(super) options: &'a Options,
    pub(super) routing: &'a mut dyn Routing,
    pub(super) epoch: Epoch,
    pub(super) agenda: Agenda,
    pub(super) links: Links,
    pub(super) switches: Vec<Switch>,
    pub(super) hosts: Vec<Host>,
    pub(super) faults: Faults,
    pub(super) tally: Tally,
    /// Spare room for a router's actions.
    pub(super) actions: Vec<Action>,
}

impl<'a> World<'a> {
    pub(super) fn new(
        topology: &'a Topology,
        routing: &'a mut dyn Routing,
        options: &'a Options,
    ) -> Result<Self, Error> {
        let faults = Faults::new(topology, &options.faults)?;
        Ok(Self {
            topology,
            options,
            routing,
            epoch: Epoch(0),
            agenda: Agenda::default(),
            links: Links::new(topology, options, faults.error_rate),
            switches: topology
                .switch_ids()
                .map(|id| Switch::new(topology, id, options.lanes))
                .collect(),
            hosts: Host::all(topology, options),
            faults,
            tally: Tally::default(),
            actions: Vec::new(),
        })
    }

    pub(super) fn run(mut self, progress: &mut dyn FnMut(Progress)) -> Outcome {
        let total = self.hosts.iter().map(Host::unposted).sum();
        (0..self.topology.cables().len() as u32)
            .for_each(|cable| self.update_cable(CableId(cable)));
        self.topology
            .host_ids()
            .for_each(|host| self.serve_host(host));

        let mut moments = 0;
        while self.tally.finished() < total
            && let Some(mut events) = self.agenda.advance()
            && !self.is_stalled(&events)
        {
            self.warm_cache(&events);
            for event in events.drain(..) {
                self.handle(event);
                while let Some(link) = self.links.stirred.pop() {
                    self.start_frames(link);
                }
            }
            self.agenda.recycle(events);
            moments += 1;
            if moments % MOMENTS_PER_PROGRESS == 0 {
                progress(Progress {
                    stage: "simulating",
                    done: self.tally.finished(),
                    total,
                });
            }
        }
        self.outcome(total)
    }

    fn is_stalled(&self, events: &[Event]) -> bool {
        let since: Instant = self.tally.last_delivery.max(self.faults.last_change);
        self.agenda.now() - since > PATIENCE
            && events
                .iter()
                .all(|event| matches!(event, Event::NicTimer(_)))
    }

    /// Reads what the events are about to need. A large fabric is far larger than the processor's
    /// cache, and in these short loops the misses overlap, where in the handlers they would queue.
    fn warm_cache(&mut self, events: &[Event]) {
        let arrivals = events.iter().filter_map(|event| match event {
            Event::Token { link, token, .. } => Some((*link, token.channel().lane)),
            Event::Frame { link, lane, .. } => Some((*link, *lane)),
            _ => None,
        });
        for (link, lane) in arrivals.clone() {
            black_box((
                self.links.link(link).life,
                self.links.link(link.reverse()).life,
            ));
            black_box(self.links.lane(link, lane).downstream);
            black_box(self.links.lane(link.reverse(), lane).upstream);
        }
        for (link, lane) in arrivals.clone() {
            if let Station::Switch(switch, port) = self.links.link(link).to {
                let router = &self.switches[switch.index()].router;
                let crosspoint = |lane: LaneId| router.crosspoint(PortLane { port, lane });
                black_box((crosspoint(lane).is_some(), crosspoint(LaneId(0)).is_some()));
            }
        }
        for (link, lane) in arrivals {
            let onward = self.links.lane(link, lane).downstream;
            let back = self.links.lane(link.reverse(), lane).upstream;
            let others = [onward, back.map(|(link, lane)| (link.reverse(), lane))];
            for (link, lane) in others.into_iter().flatten() {
                if let Station::Switch(switch, port) = self.links.link(link).from {
                    black_box(
                        self.switches[switch.index()]
                            .router
                            .crosspoint(PortLane { port, lane })
                            .is_some(),
                    );
                }
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Token { link, life, token } => match self.receiver(link, life) {
                Station::Switch(switch, port) => self.token_at_switch(switch, port, token.unpack()),
                Station::Host(host) => self.token_at_host(host, token.unpack()),
                Station::Absent => {}
            },
            Event::Frame {
                link,
                life,
                lane,
                frame,
            } => match self.receiver(link, life) {
                Station::Switch(switch, port) => self.frame_at_switch(switch, port, lane, frame),
                Station::Host(_) => self.deliver(frame),
                Station::Absent => self.lose(frame),
            },
            Event::LinkFree(link) => self.links.became_free(link),
            Event::Resend(frame) => self.resend(frame),
            Event::SwitchTimer(switch) => self.switch_timer(switch),
            Event::NicTimer(host) => self.nic_timer(host),
            Event::Cut(cable) => self.cut(cable),
            Event::PowerOff(switch) => self.power_off(switch),
            Event::PowerOn(switch) => self.power_on(switch),
            Event::Reroute => self.reroute(),
        }
    }

    /// Nobody receives what was on a link when it went down.
    fn receiver(&mut self, link: LinkId, life: u8) -> Station {
        let link = self.links.link(link);
        if link.life == life {
            link.to
        } else {
            Station::Absent
        }
    }

    fn start_frames(&mut self, link: LinkId) {
        while let Some(lane) = self.links.next_turn(link, &mut self.agenda) {
            match self.links.link(link).from {
                Station::Switch(switch, _) => self.forward_frame(switch, link, lane),
                Station::Host(host) => self.send_frame(host, lane),
                Station::Absent => {}
            }
        }
    }
}
