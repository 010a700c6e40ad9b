//! The MPIs that only some tests run under.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::system::{self, Package::Program};
use super::{conda, tools};
use crate::shell;

const INTEL_MPI: [&str; 2] = ["impi-rt==2021.19.0", "impi-devel==2021.19.0"];

pub(crate) fn open_mpi_5() -> PathBuf {
    tools().join("openmpi5")
}

pub(crate) fn install_open_mpi_5() -> Result<()> {
    conda::install(&open_mpi_5(), &["openmpi=5"], "bin/mpiexec")
}

/// Intel's own packages, from PyPI. They use the system's libfabric.
pub(super) fn install_intel_mpi() -> Result<()> {
    let prefix = tools().join("intel-mpi");
    if prefix.exists() {
        return Ok(());
    }
    eprintln!("Installing {}", prefix.display());
    system::install(&[Program("python3-pip", "pip3")])?;
    let unfinished = prefix.with_extension("unfinished");
    let mut pip = Command::new("python3");
    pip.args("-m pip install --quiet --no-deps --ignore-installed --prefix".split(' '));
    shell::run(pip.arg(&unfinished).args(INTEL_MPI))?;
    // Debian's Python installs one folder further down.
    let installed = Some(unfinished.join("local")).filter(|local| local.exists());
    Ok(fs::rename(installed.unwrap_or(unfinished), prefix)?)
}
