//! The settings that all machines of a job must share.

use pioneer_fabric::managed::{Config, Placement};
use sha2::{Digest, Sha256};

/// In the order in which a difference is reported, since each may follow from those before it.
const NAMES: [&str; 6] = [
    "number of ranks (-n)",
    "topology (--topology, --hosts-per-switch, or where the ranks are)",
    "list of machines (--machines)",
    "kind of boards (--boards, which --capture and some faults change)",
    "number of lanes (--lanes)",
    "routing (--engine, --roots, --torus-config)",
];

/// A digest of each setting, so that a difference can be named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Settings(pub(super) [[u8; 8]; NAMES.len()]);

impl Settings {
    pub(super) fn of(config: &Config, placement: &Placement, lanes: u8) -> Self {
        let cables = config.topology.cables().iter();
        let ends: Vec<_> = cables.map(|cable| cable.ends()).collect();
        let torus = config.torus_config.as_ref().map(ToString::to_string);
        let values = [
            config.hosts.to_string(),
            format!("{ends:?}"),
            format!("{} {:?}", placement.machines, placement.of_switch),
            config.boards.to_string(),
            lanes.to_string(),
            format!("{} {:?} {torus:?}", config.engine, config.roots),
        ];
        Self(values.map(|value| digest(&value)))
    }

    /// A phrase that names the first setting in which `theirs` differ.
    pub(super) fn difference(&self, theirs: &Self) -> Option<String> {
        let at = (0..NAMES.len()).find(|&at| self.0[at] != theirs.0[at])?;
        Some(format!("its {} differs from ours", NAMES[at]))
    }
}

pub(super) fn digest(text: &str) -> [u8; 8] {
    let digest = Sha256::digest(text);
    std::array::from_fn(|at| digest[at])
}
