//! Choosing and starting the boards of a rig.

use std::env;
use std::path::{Path, PathBuf};

use pioneer_fabric::managed::{Boards, Config};
use pioneer_fabric::{Topology, files};
use pioneer_rig::{BoardSource, LiveNetwork};

use crate::evidence::Evidence;
use crate::turn::Turn;
use crate::{Rig, must};

const RIG_VARIABLE: &str = "PIONEER_RIG";

/// A topology as `pioneer run --topology` takes it: `ring:3` and the like, or a file.
///
/// # Panics
///
/// If it is neither.
#[track_caller]
pub fn topology(name: impl AsRef<Path>) -> Topology {
    must(files::load(name, &files::LoadOptions::default()))
}

/// The settings of a [`Rig`], for a scenario that needs more than [`Rig::start`].
#[derive(Debug)]
#[must_use]
pub struct Setup {
    config: Config,
    boards: Option<Boards>,
}

impl Setup {
    /// A board for each switch, and a NIC for each host.
    pub fn new(topology: Topology) -> Self {
        Self {
            config: Config::new(topology),
            boards: None,
        }
    }

    /// Gives links fewer lanes. Between two real boards they stay as they were flashed.
    pub fn lanes(mut self, lanes: u8) -> Self {
        self.config.lanes = Some(lanes);
        self
    }

    /// Uses the boards of this rig file, whatever `PIONEER_RIG` says.
    pub fn rig_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.boards = Some(Boards::Rig(path.into()));
        self
    }

    /// Uses boards in Renode, whatever `PIONEER_RIG` says.
    pub fn renode(mut self) -> Self {
        self.boards = Some(Boards::Renode);
        self
    }

    /// Boots the boards, or waits for its turn on real ones and resets them. Then it waits until
    /// every link is up.
    #[track_caller]
    pub fn start(mut self) -> Rig {
        self.config.boards = self.boards.unwrap_or_else(default_boards);
        let mut turn = None;
        if let Boards::Rig(path) = &self.config.boards {
            turn = Some(must(Turn::take(path)));
            reset_boards(path, &self.config.topology);
        }
        let evidence = must(Evidence::new());
        self.config.capture = Some(evidence.capture());
        let mut rig = Rig::new(must(LiveNetwork::start(self.config)), evidence, turn);
        rig.wait_for_links();
        rig
    }
}

fn default_boards() -> Boards {
    match env::var_os(RIG_VARIABLE).unwrap_or_default() {
        word if word.is_empty() || word == "qemu" => Boards::Qemu,
        word if word == "renode" => Boards::Renode,
        path => Boards::Rig(path.into()),
    }
}

/// Every scenario starts with counters at zero, and with nothing left of the one before.
#[track_caller]
fn reset_boards(rig_file: &Path, topology: &Topology) {
    let source = must(BoardSource::rig(rig_file));
    for switch in topology.switches() {
        let mut board = must(source.start(switch.name()));
        must(board.reset());
        must(board.wait());
    }
}
