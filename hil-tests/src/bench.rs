//! Emulated boards that pass for real ones: pseudo-terminals, and a rig file that names them.

use std::path::PathBuf;
use std::{fs, thread};

use pioneer_fabric::Topology;
use pioneer_rig::{Bench, Emulation, Emulator, Trunks};

use crate::must;

/// Boards in QEMU behind pseudo-terminals, to try the path to real boards without any.
///
/// Each host of the topology is a serial port. The boards run until this is dropped.
#[derive(Debug)]
pub struct SerialBench(Bench);

impl SerialBench {
    /// Boots a board for each switch, and writes the rig file.
    ///
    /// # Panics
    ///
    /// If QEMU, the image or a pseudo-terminal is not to be had.
    #[track_caller]
    pub fn start(topology: &Topology, trunks: Trunks) -> Self {
        let emulation = must(Emulation::of_default_image(Emulator::Qemu));
        let bench = Self(must(Bench::start(topology, trunks, |_| emulation.clone())));
        must(fs::write(bench.rig_file(), bench.0.rig_file()));
        bench
    }

    /// The rig file, whose boards each have the commands `reset`, `power_off` and `power_on`.
    pub fn rig_file(&self) -> PathBuf {
        self.0.folder().join("rig.toml")
    }
}

impl Drop for SerialBench {
    fn drop(&mut self) {
        if !thread::panicking() {
            must(self.0.check());
        }
    }
}
