//! Cutting cables and rebooting switches, at once or on a schedule.

use std::collections::VecDeque;
use std::time::Duration;

use pioneer_fabric::{CableId, Fault, SwitchId};
use pioneer_protocol::Instant;
use pioneer_protocol::token::Role;

use super::cabling::{Attachment, LinkId, Medium};
use super::switches::Firmware;
use super::{Error, Event, Impairment, Network};

/// How long a switch in this process stays down when it reboots.
const REBOOT_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
enum Change {
    Cut(CableId),
    Repair(CableId),
    Reboot(SwitchId),
    Booted(SwitchId),
}

#[derive(Default)]
pub(super) struct Schedule {
    /// Changes that wait for the first data frame, and how long after it each is due.
    planned: Vec<(Duration, Change)>,
    has_started: bool,
    /// In order of time.
    due: VecDeque<(Instant, Change)>,
}

impl Schedule {
    pub(super) fn start_clock(&mut self) {
        self.has_started = true;
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        if self.has_started && !self.planned.is_empty() {
            return Some(Instant::ZERO);
        }
        self.due.front().map(|&(at, _)| at)
    }

    fn add(&mut self, at: Instant, change: Change) {
        self.due.insert(
            self.due.partition_point(|&(other, _)| other <= at),
            (at, change),
        );
    }

    fn next_change(&mut self, now: Instant) -> Option<Change> {
        while self.has_started
            && let Some((delay, change)) = self.planned.pop()
        {
            self.add(now + delay, change);
        }
        self.due
            .pop_front_if(|(at, _)| *at <= now)
            .map(|(_, change)| change)
    }
}

impl Network {
    /// A direct pair has sent a data frame. The times of faults run from the first such call, or
    /// from the first frame of a stream.
    pub(crate) fn start_fault_clock(&mut self) {
        self.schedule.start_clock();
    }

    /// Cuts every cable between two nodes, given as in `s0-s1`, until it is repaired.
    pub fn cut(&mut self, between: &str) -> Result<(), Error> {
        self.cables_named(between)?
            .into_iter()
            .try_for_each(|cable| self.set_plugged(cable, false))
    }

    /// Mends every cable between two nodes.
    pub fn repair(&mut self, between: &str) -> Result<(), Error> {
        self.cables_named(between)?
            .into_iter()
            .try_for_each(|cable| self.set_plugged(cable, true))
    }

    /// Cuts or repairs one cable.
    pub fn set_plugged(&mut self, cable: CableId, is_plugged: bool) -> Result<(), Error> {
        self.check_reach(cable)?;
        self.schedule.add(
            self.now,
            if is_plugged {
                Change::Repair(cable)
            } else {
                Change::Cut(cable)
            },
        );
        Ok(())
    }

    /// Reboots the switch called `name`, which forgets everything and is back within a second.
    pub fn reboot(&mut self, name: &str) -> Result<(), Error> {
        let switch = self.topology.switch_named(name).map_err(Error::new)?;
        if !self.supervisor.runs(switch) {
            let machine = self.supervisor.machine_of(switch);
            return Err(Error::new(format!(
                "switch \"{name}\" runs on machine {machine}: reboot it there"
            )));
        }
        self.schedule.add(self.now, Change::Reboot(switch));
        Ok(())
    }

    /// Sets how a byte cable misbehaves, in place of any loss and corruption.
    pub fn impair(&mut self, cable: CableId, impairment: Impairment) -> Result<(), Error> {
        self.check_reach(cable)?;
        for id in LinkId::both(cable) {
            let no_bytes =
                || Error::new("a crosspoint's cables carry no bytes: use relay or qemu boards");
            self.cabling
                .link_mut(id)
                .wire
                .as_mut()
                .ok_or_else(no_bytes)?
                .impair(impairment);
        }
        Ok(())
    }

    /// Every machine may be given every fault; each applies those that are its own.
    pub(super) fn plan_faults(&mut self, faults: &[Fault]) -> Result<(), Error> {
        for fault in faults {
            let in_fault = |error| Error::new(format!("fault {fault}: {error}"));
            match fault {
                Fault::Cut { between, at } => {
                    let cables = self.cables_named(between).map_err(in_fault)?;
                    if self.boards.are_external() {
                        cables
                            .iter()
                            .try_for_each(|&cable| self.check_reach(cable))
                            .map_err(in_fault)?;
                    }
                    self.schedule
                        .planned
                        .extend(cables.into_iter().map(|cable| (*at, Change::Cut(cable))));
                }
                Fault::Reboot { switch, at } => {
                    let switch = self
                        .topology
                        .switch_named(switch)
                        .map_err(Error::new)
                        .map_err(in_fault)?;
                    self.schedule.planned.push((*at, Change::Reboot(switch)));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn apply_faults(&mut self) {
        while let Some(change) = self.schedule.next_change(self.now) {
            match change {
                Change::Cut(cable) => self.set_cut(cable, true),
                Change::Repair(cable) => self.set_cut(cable, false),
                Change::Reboot(switch) => self.start_reboot(switch),
                Change::Booted(switch) => self.set_powered(switch, true),
            }
        }
    }

    /// A cable carries signals unless it is cut, or a switch at its end is rebooting.
    pub(super) fn update_carrier(&mut self, cable: CableId) {
        let link = self.cabling.link(LinkId::both(cable)[0]);
        let is_powered = |end| match end {
            Attachment::Switch(switch, _) => self.switches[switch.index()].is_powered,
            Attachment::Host(_) => true,
        };
        let works = !link.is_cut && is_powered(link.from) && is_powered(link.to);
        match link.medium {
            Medium::Elsewhere | Medium::Wire => return,
            // Its carrier follows its connection.
            Medium::Tcp => self.allow_connection(cable, works),
            Medium::Crosspoint | Medium::Bytes => self.set_carrier(cable, works),
        }
        if !works && !self.boards.are_external() {
            self.supervisor.give_up_on(cable);
        }
    }

    pub(super) fn set_carrier(&mut self, cable: CableId, has_carrier: bool) {
        if !self.cabling.set_carrier(cable, has_carrier) {
            return;
        }
        for id in LinkId::both(cable) {
            let link = self.cabling.link(id);
            if link.medium == Medium::Crosspoint && has_carrier {
                self.supervisor.observe(cable, true);
            }
            let peer = if matches!(link.to, Attachment::Host(_)) {
                Role::Nic
            } else {
                Role::Switch
            };
            match link.from {
                Attachment::Switch(switch, port) => {
                    self.set_port_carrier(switch, port, has_carrier.then_some(peer))
                }
                Attachment::Host(host) => self.set_host_carrier(host, has_carrier),
            }
        }
    }

    fn set_cut(&mut self, cable: CableId, is_cut: bool) {
        for id in LinkId::both(cable) {
            self.cabling.link_mut(id).is_cut = is_cut;
        }
        self.update_carrier(cable);
    }

    fn start_reboot(&mut self, id: SwitchId) {
        let switch = &mut self.switches[id.index()];
        if !switch.is_powered {
            return;
        }
        switch.past.reboots += 1;
        match &mut switch.firmware {
            Firmware::Remote => {}
            Firmware::External(external) => {
                let failure = external.board.reset().err();
                self.events
                    .extend(failure.map(|error| Event::Failed(error.to_string())));
                self.keep_counts(id);
            }
            Firmware::Crosspoint(_) | Firmware::Relay(_) => {
                // Its links go down first, so that it clears its crosspoints and gates.
                self.set_powered(id, false);
                self.keep_counts(id);
                self.switches[id.index()].forget_everything(self.topology.node(id).name());
                self.schedule
                    .add(self.now + REBOOT_TIME, Change::Booted(id));
            }
        }
    }

    fn set_powered(&mut self, switch: SwitchId, is_powered: bool) {
        self.switches[switch.index()].is_powered = is_powered;
        for link in self.cabling.links_of(switch).collect::<Vec<_>>() {
            self.update_carrier(link.cable());
        }
    }

    /// The cables in use between two nodes, given as in `s0-s1`.
    fn cables_named(&self, between: &str) -> Result<Vec<CableId>, Error> {
        let mut cables = self.topology.cables_named(between).map_err(Error::new)?;
        cables.retain(|&cable| self.cabling.is_used(cable));
        if cables.is_empty() {
            return Err(Error::new(format!(
                "the cable \"{between}\" leads to a host that the job does not use"
            )));
        }
        Ok(cables)
    }

    /// Whether this process can get at `cable`.
    pub(super) fn check_reach(&self, cable: CableId) -> Result<(), Error> {
        if !self.cabling.is_used(cable) {
            return Err(Error::new(format!("cable {} is not in use", cable.0)));
        }
        let why = match self.cabling.link(LinkId::both(cable)[0]).medium {
            Medium::Wire => "is a real wire between two boards: unplug it by hand",
            Medium::Elsewhere => "has no end on this machine: ask a machine that it ends on",
            Medium::Crosspoint | Medium::Bytes | Medium::Tcp => return Ok(()),
        };
        let [a, b] = self
            .topology
            .cable(cable)
            .ends()
            .map(|end| self.topology.describe(end.node));
        Err(Error::new(format!("the cable from {a} to {b} {why}")))
    }
}
