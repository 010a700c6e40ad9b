//! Cables and switches that fail, and the manager's answer.

use std::time::Duration;

use pioneer_protocol::token::Role;
use pioneer_protocol::{Epoch, Instant};

use super::Error;
use super::agenda::{Agenda, Event};
use super::links::{LinkId, Station};
use super::switches::Switch;
use super::world::World;
use crate::{CableId, Fault, SwitchId, Topology};

const REBOOT_TIME: Duration = Duration::from_millis(1);
/// From a change in the cabling until every switch and NIC has the new epoch.
const REROUTE_TIME: Duration = Duration::from_micros(50);
/// Beyond this a link would give up and go down.
const MAX_ERROR_RATE: f64 = 0.99;

pub(super) struct Faults {
    pub(super) error_rate: f64,
    /// What is to happen, until the first data frame starts the clock.
    planned: Vec<(Duration, Event)>,
    pub(super) started: Option<Instant>,
    pub(super) last_change: Instant,
    is_cut: Vec<bool>,
    /// A switch that is rebooting, once for each reboot under way.
    powered_off: Vec<SwitchId>,
    is_reroute_due: bool,
}

impl Faults {
    pub(super) fn new(topology: &Topology, faults: &[Fault]) -> Result<Self, Error> {
        let (mut success_rate, mut planned) = (1.0, Vec::new());
        for fault in faults {
            let unfit = |cause: String| Error(format!("{fault}: {cause}"));
            match fault {
                Fault::Loss(chance) | Fault::Corrupt(chance) => {
                    success_rate *= 1.0 - chance;
                    if 1.0 - success_rate > MAX_ERROR_RATE {
                        return Err(unfit(
                            "a link needs at least 1 frame in 100 to arrive".into(),
                        ));
                    }
                }
                Fault::Cut { between, at } => {
                    let cables = topology.cables_named(between).map_err(unfit)?;
                    planned.extend(cables.into_iter().map(|cable| (*at, Event::Cut(cable))));
                }
                Fault::Reboot { switch, at } => {
                    let switch = topology.switch_named(switch).map_err(unfit)?;
                    planned.push((*at, Event::PowerOff(switch)));
                }
            }
        }
        Ok(Self {
            error_rate: 1.0 - success_rate,
            planned,
            started: None,
            last_change: Instant::ZERO,
            is_cut: vec![false; topology.cables().len()],
            powered_off: Vec::new(),
            is_reroute_due: false,
        })
    }

    pub(super) fn start_clock(&mut self, agenda: &mut Agenda) {
        self.started.get_or_insert(agenda.now());
        self.planned
            .drain(..)
            .for_each(|(delay, event)| agenda.after(delay, event));
    }

    /// Whether a host that has no route now will never have one.
    pub(super) fn is_settled(&self) -> bool {
        self.powered_off.is_empty() && !self.is_reroute_due
    }
}

impl World<'_> {
    pub(super) fn cut(&mut self, cable: CableId) {
        self.faults.is_cut[cable.index()] = true;
        self.update_cable(cable);
        self.tell_manager();
    }

    pub(super) fn power_off(&mut self, switch: SwitchId) {
        self.faults.powered_off.push(switch);
        // Every link dies before the router hears of the first, so its last words reach nobody.
        let cables: Vec<_> = self
            .topology
            .node(switch)
            .cables()
            .map(|(_, cable)| cable)
            .collect();
        let dying: Vec<_> = cables
            .into_iter()
            .filter(|&cable| self.set_carrier(cable))
            .collect();
        dying.into_iter().for_each(|cable| self.tell_ends(cable));

        let fresh = Switch::new(self.topology, switch, self.options.lanes);
        let old = std::mem::replace(&mut self.switches[switch.index()], fresh);
        self.tally.add_counters(old.router.counters());
        self.agenda.after(REBOOT_TIME, Event::PowerOn(switch));
        self.tell_manager();
    }

    pub(super) fn power_on(&mut self, switch: SwitchId) {
        if let Some(at) = self
            .faults
            .powered_off
            .iter()
            .position(|&off| off == switch)
        {
            self.faults.powered_off.swap_remove(at);
        }
        self.topology
            .node(switch)
            .cables()
            .for_each(|(_, cable)| self.update_cable(cable));
        self.tell_manager();
    }

    /// Brings a cable up or down, as the faults now have it.
    pub(super) fn update_cable(&mut self, cable: CableId) {
        if self.set_carrier(cable) {
            self.tell_ends(cable);
        }
    }

    /// Returns whether the cable changed.
    fn set_carrier(&mut self, cable: CableId) -> bool {
        let mut switches = self
            .topology
            .cable(cable)
            .ends()
            .into_iter()
            .filter_map(|end| end.switch());
        let is_up = !self.faults.is_cut[cable.index()]
            && switches.all(|switch| !self.faults.powered_off.contains(&switch));
        let mut has_changed = false;
        for link in LinkId::both(cable) {
            let link = self.links.link(link);
            has_changed = std::mem::replace(&mut link.is_up, is_up) != is_up;
            link.life = link.life.wrapping_add(u8::from(has_changed));
        }
        has_changed
    }

    fn tell_ends(&mut self, cable: CableId) {
        let lanes = self.options.lanes;
        for link in LinkId::both(cable) {
            let link = self.links.link(link);
            let peer = if matches!(link.to, Station::Switch(..)) {
                Role::Switch
            } else {
                Role::Nic
            };
            match (link.from, link.is_up) {
                (Station::Switch(switch, port), true) => {
                    self.drive(switch, |router, out| router.link_up(port, peer, lanes, out));
                }
                (Station::Switch(switch, port), false) => {
                    self.drive(switch, |router, out| router.link_down(port, out));
                }
                (Station::Host(host), is_up) => self.reset_nic(host, if is_up { lanes } else { 0 }),
                (Station::Absent, _) => {}
            }
        }
    }

    fn tell_manager(&mut self) {
        self.faults.last_change = self.agenda.now();
        if !std::mem::replace(&mut self.faults.is_reroute_due, true) {
            self.agenda.after(REROUTE_TIME, Event::Reroute);
        }
    }

    pub(super) fn reroute(&mut self) {
        self.faults.is_reroute_due = false;
        let is_up: Vec<_> = self
            .links
            .all()
            .iter()
            .step_by(2)
            .map(|link| link.is_up)
            .collect();
        self.routing.cables_changed(&is_up);
        let epoch = Epoch(self.epoch.0 + 1);
        self.epoch = epoch;
        for switch in self.topology.switch_ids() {
            self.drive(switch, |router, out| router.set_epoch(epoch, out));
        }
        self.topology
            .host_ids()
            .for_each(|host| self.adopt_epoch(host));
    }
}
