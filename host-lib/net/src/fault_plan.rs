//! What a user's faults come to: how every cable misbehaves, and what changes when.

use std::time::Duration;

use pioneer_topology::{CableId, SwitchId, Topology};

use crate::fault::Fault;

/// How a byte cable misbehaves, in each direction. The default is a perfect cable.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Impairment {
    /// The probability that a frame vanishes.
    pub loss: f64,
    /// The probability that one bit of a frame flips.
    pub corrupt: f64,
    /// The probability that one byte of a frame vanishes, as when a UART overruns.
    pub overrun: f64,
    /// The most that the cable carries, if there is a limit.
    pub bytes_per_second: Option<u64>,
    /// How long a frame takes to reach the far end.
    pub latency: Duration,
}

impl Impairment {
    /// The loss and corruption among `faults`, each striking independently.
    #[doc(hidden)]
    pub fn of(faults: &[Fault]) -> Self {
        let mut all = Self::default();
        for fault in faults {
            match *fault {
                Fault::Loss(loss) => all.loss = either(all.loss, loss),
                Fault::Corrupt(corrupt) => all.corrupt = either(all.corrupt, corrupt),
                Fault::Cut { .. } | Fault::Reboot { .. } => {}
            }
        }
        all
    }

    /// The probability that a frame does not arrive whole.
    #[doc(hidden)]
    pub fn error_rate(&self) -> f64 {
        either(either(self.loss, self.corrupt), self.overrun)
    }
}

fn either(a: f64, b: f64) -> f64 {
    a + b - a * b
}

/// A change in what works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// A cable goes dead until it is repaired.
    Cut(CableId),
    /// A cable that was cut works again.
    Repair(CableId),
    /// A switch forgets everything, and its cables go dead until it has booted.
    Reboot(SwitchId),
    /// The end of one reboot. The network schedules this itself.
    Booted(SwitchId),
}

/// The cuts and reboots that wait for the first data frame.
#[derive(Clone, Debug)]
pub struct FaultPlan {
    /// Each with its time after that frame.
    pub(crate) changes: Vec<(Duration, Change)>,
    pub(crate) reboot_time: Duration,
}

impl FaultPlan {
    /// Plans `faults` for a network whose switches take `reboot_time` to boot. `cables_named`
    /// finds the cables of a cut, as [`Topology::cables_named`] does.
    ///
    /// # Errors
    ///
    /// The first fault that names nothing in the network, followed by the cause.
    pub fn new(
        topology: &Topology,
        faults: &[Fault],
        reboot_time: Duration,
        cables_named: impl Fn(&str) -> Result<Vec<CableId>, String>,
    ) -> Result<Self, String> {
        let mut changes = Vec::new();
        for fault in faults {
            let unfit = |cause: String| format!("{fault}: {cause}");
            match fault {
                Fault::Loss(_) | Fault::Corrupt(_) => {}
                Fault::Cut { between, at } => {
                    let cables = cables_named(between).map_err(unfit)?;
                    changes.extend(cables.into_iter().map(|cable| (*at, Change::Cut(cable))));
                }
                Fault::Reboot { switch, at } => {
                    let switch = topology.switch_named(switch).map_err(unfit)?;
                    changes.push((*at, Change::Reboot(switch)));
                }
            }
        }
        Ok(Self {
            changes,
            reboot_time,
        })
    }
}
