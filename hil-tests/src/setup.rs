//! Choosing and starting the boards of a rig.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pioneer_fabric::managed::{Boards, Config};
use pioneer_fabric::{Topology, files};
use pioneer_rig::{BoardSource, LiveNetwork};

use crate::evidence::Evidence;
use crate::{Rig, must};

const RIG_VARIABLE: &str = "PIONEER_RIG";

/// Tests run side by side, and there is one set of real boards.
static HARDWARE: Mutex<()> = Mutex::new(());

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
    rig_file: Option<PathBuf>,
}

impl Setup {
    /// A board for each switch, and a NIC for each host.
    pub fn new(topology: Topology) -> Self {
        Self {
            config: Config::new(topology),
            rig_file: None,
        }
    }

    /// Gives links fewer lanes. Between two real boards they stay as they were flashed.
    pub fn lanes(mut self, lanes: u8) -> Self {
        self.config.lanes = Some(lanes);
        self
    }

    /// Uses the boards of this rig file, whatever `PIONEER_RIG` says.
    pub fn rig_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.rig_file = Some(path.into());
        self
    }

    /// Boots or resets the boards, and waits until every link is up.
    #[track_caller]
    pub fn start(mut self) -> Rig {
        let mut turn: Option<MutexGuard<()>> = None;
        if self.rig_file.is_none()
            && let Some(path) = env::var_os(RIG_VARIABLE).filter(|path| !path.is_empty())
        {
            turn = Some(HARDWARE.lock().unwrap_or_else(PoisonError::into_inner));
            self.rig_file = Some(path.into());
        }
        if let Some(path) = &self.rig_file {
            reset_boards(path, &self.config.topology);
        }
        let evidence = must(Evidence::new());
        self.config.boards = self.rig_file.map_or(Boards::Qemu, Boards::Rig);
        self.config.capture = Some(evidence.capture());
        let mut rig = Rig::new(must(LiveNetwork::start(self.config)), evidence, turn);
        rig.wait_for_links();
        rig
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
