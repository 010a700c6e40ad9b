//! The shape of the explored fabric: three switches in a ring, with a host on each.

use std::fmt::Debug;
use std::hash::Hash;
use std::time::Duration;

use pioneer_firmware::Router;
use pioneer_firmware::router::{Config, Slot};
use pioneer_protocol::{LaneId, PortId, Token};

use super::scenario::Scenario;

pub(super) const HOST: u8 = 0;
pub(super) const NEXT: u8 = 1;
pub(super) const PREVIOUS: u8 = 2;

/// One end of one of the six cables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    Nic(usize),
    Port(usize, PortId),
}

impl End {
    pub(super) const COUNT: usize = 12;

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..3)
            .flat_map(Self::of_switch)
            .chain((0..3).map(Self::Nic))
    }

    pub(super) fn of_switch(switch: usize) -> [Self; 3] {
        [HOST, NEXT, PREVIOUS].map(|port| Self::Port(switch, PortId(port)))
    }

    pub(super) fn index(self) -> usize {
        match self {
            Self::Port(switch, port) => 3 * switch + port.index(),
            Self::Nic(host) => 9 + host,
        }
    }

    pub(super) fn far(self) -> Self {
        match self {
            Self::Nic(host) => Self::Port(host, PortId(HOST)),
            Self::Port(switch, PortId(HOST)) => Self::Nic(switch),
            Self::Port(switch, PortId(NEXT)) => Self::Port((switch + 1) % 3, PortId(PREVIOUS)),
            Self::Port(switch, _) => Self::Port((switch + 2) % 3, PortId(NEXT)),
        }
    }
}

/// What a link carries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Item {
    Token(Token),
    Frame(LaneId, Vec<u8>),
}

/// What the fabric has for a host.
pub(super) enum Arrival {
    Item(Item),
    LinkDown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// This end takes its link down.
    LinkDown(End),
    Reboot(usize),
    /// The next packet from this end is lost.
    Loss(End),
}

/// The switches and cables. The clock stands still, and a timer may fire at any step.
pub(super) trait Ring: Clone + Debug + Eq + Hash + Send + Sync + 'static {
    /// A step that the fabric will take by itself, sooner or later.
    type Step: Copy + Debug + PartialEq + Send + Sync;

    fn new(scenario: &Scenario) -> Self;
    fn steps(&self) -> Vec<Self::Step>;
    fn take(&mut self, scenario: &Scenario, step: Self::Step) -> Vec<(usize, Arrival)>;
    fn can_suffer(&self, fault: Fault) -> bool;
    fn suffer(&mut self, scenario: &Scenario, fault: Fault) -> Vec<(usize, Arrival)>;
    fn router(&self, switch: usize) -> &Router<Vec<Slot>>;
    fn is_up(&self, host: usize) -> bool;
    fn can_send_frame(&self, host: usize, lane: LaneId) -> bool;
    fn send(&mut self, host: usize, item: Item);
}

/// A timer that may fire is due at once; the others are due after any time that the search names.
pub(super) fn router_config(scenario: &Scenario) -> Config {
    let mut config = Config::new(3, scenario.lanes);
    config.hold = if scenario.has_timeouts {
        Duration::ZERO
    } else {
        Duration::MAX
    };
    config.setup_timeout = scenario.has_timeouts.then_some(Duration::ZERO);
    config
}
