//! What is wrong with a fabric's addresses and cables, whatever its routes.

mod addresses;
mod links;
mod slow_cables;
mod uplinks;

use std::collections::HashSet;
use std::fmt;

use pioneer_topology::Planes;
use pioneer_topology::files::Mismatches;
use serde::{Serialize, Serializer};

pub use self::slow_cables::{ExpectedRate, SlowCable};
use crate::SwitchId;
use crate::names::{NamedPort, Names};

/// A kind of [`Finding`]. It displays and serialises as `no-lid` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// The tables know a switch or a host by a GUID that is not its own.
    ForeignGuids,
    /// The tables are for a switch that the fabric no longer has.
    MissingSwitch,
    /// A port has no LID.
    NoLid,
    /// Ports of one plane share a LID.
    DuplicateLid,
    /// A link is not active.
    LinkState,
    /// The two ends of a cable report different rates.
    EndsDisagree,
    /// Cables run below the rate of their peers.
    SlowCable,
    /// A switch has fewer uplinks than the switches beside it.
    MissingUplink,
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ForeignGuids => "foreign-guids",
            Self::MissingSwitch => "missing-switch",
            Self::NoLid => "no-lid",
            Self::DuplicateLid => "duplicate-lid",
            Self::LinkState => "link-state",
            Self::EndsDisagree => "ends-disagree",
            Self::SlowCable => "slow-cable",
            Self::MissingUplink => "missing-uplink",
        })
    }
}

/// Serialises a value as it displays.
pub(crate) fn by_name<S: Serializer>(
    value: &impl fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

/// One fault, or several that are alike and likely to have one cause. It displays as its message.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What kind it is.
    #[serde(serialize_with = "by_name")]
    pub kind: FindingKind,
    /// What is wrong, on one line.
    pub message: String,
    /// The name of every node that it concerns.
    pub names: Vec<String>,
    /// The ports at fault. A switch itself is its port 0.
    pub ports: Vec<NamedPort>,
    /// How many ports, cables or switches it stands for.
    pub count: usize,
    /// The pairs of switches that lack a cable.
    #[serde(skip)]
    pub(crate) absent: Vec<[SwitchId; 2]>,
}

impl Finding {
    fn new(kind: FindingKind, count: usize, message: String, ports: Vec<NamedPort>) -> Self {
        let mut seen = HashSet::new();
        let nodes = ports.iter().filter(|port| seen.insert(port.end.node));
        Self {
            kind,
            message,
            names: nodes.map(|port| port.name.clone()).collect(),
            ports,
            count,
            absent: Vec::new(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// What [`examine`] found.
pub(crate) struct Health {
    /// By kind, and the largest of each first.
    pub(crate) findings: Vec<Finding>,
    pub(crate) slow_cables: Vec<SlowCable>,
}

pub(crate) fn examine(
    names: &Names,
    planes: &Planes,
    tables: &Mismatches,
    expected: &[ExpectedRate],
) -> Health {
    let slow_cables = slow_cables::find(names, planes, expected);
    let mut findings = addresses::missing_lids(names);
    findings.extend(addresses::duplicate_lids(names, planes));
    findings.extend(addresses::other_hardware(names, tables));
    findings.extend(links::inactive(names));
    findings.extend(links::ends_that_disagree(names));
    findings.extend(slow_cables::grouped(names, &slow_cables));
    findings.extend(uplinks::missing(names));
    findings.sort_by_key(|finding| (finding.kind, std::cmp::Reverse(finding.count)));
    Health {
        findings,
        slow_cables,
    }
}
