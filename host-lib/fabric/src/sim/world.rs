//! The state of a simulation, and its main loop.

use std::time::Duration;

use pioneer_firmware::router::Action;
use pioneer_protocol::{Epoch, Instant};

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
const EVENTS_PER_PROGRESS: u64 = 1 << 16;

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

        let mut events = 0;
        while self.tally.finished() < total
            && let Some(event) = self.agenda.next()
            && !self.is_stalled(&event)
        {
            self.handle(event);
            while let Some(link) = self.links.stirred.pop() {
                self.start_frames(link);
            }
            events += 1;
            if events % EVENTS_PER_PROGRESS == 0 {
                progress(Progress {
                    stage: "simulating",
                    done: self.tally.finished(),
                    total,
                });
            }
        }
        self.outcome(total)
    }

    fn is_stalled(&self, event: &Event) -> bool {
        let since: Instant = self.tally.last_delivery.max(self.faults.last_change);
        matches!(event, Event::NicTimer(_)) && self.agenda.now() - since > PATIENCE
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Token { link, life, token } => match self.receiver(link, life) {
                Station::Switch(switch, port) => self.token_at_switch(switch, port, *token),
                Station::Host(host) => self.token_at_host(host, *token),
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
