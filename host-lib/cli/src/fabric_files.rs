//! The options that name the files beside a topology. `pioneer fabric` and `pioneer run` share them,
//! so that a job runs on the routes that were checked.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use pioneer_fabric::files::{self, LoadOptions};
use pioneer_fabric::{SwitchId, Topology, TorusConfig};

use crate::outputs::Named;

#[derive(clap::Args)]
pub(crate) struct ChassisFolders {
    /// One more folder to search for the .ibnl chassis that a .topo file names
    #[arg(long, value_name = "DIR")]
    pub(crate) ibnl_dir: Vec<PathBuf>,
}

impl ChassisFolders {
    /// The defaults, with these folders.
    pub(crate) fn load_options(&self) -> Result<LoadOptions> {
        for folder in &self.ibnl_dir {
            let shown = folder.display();
            ensure!(folder.is_dir(), "--ibnl-dir {shown}: no such folder");
        }
        let mut options = LoadOptions::default();
        options.ibnl_dirs.clone_from(&self.ibnl_dir);
        Ok(options)
    }
}

#[derive(clap::Args)]
pub(crate) struct EngineFiles {
    /// The top switches for updown and ftree, one GUID or name a line
    #[arg(long, value_name = "FILE")]
    pub(crate) roots: Option<PathBuf>,
    /// OpenSM's torus-2QoS.conf, for the engine torus
    #[arg(long, value_name = "FILE")]
    pub(crate) torus_config: Option<PathBuf>,
}

impl EngineFiles {
    pub(crate) fn named(&self) -> [Named<'_>; 2] {
        [
            ("the file of --roots", self.roots.as_deref()),
            ("the file of --torus-config", self.torus_config.as_deref()),
        ]
    }

    pub(crate) fn read_roots(&self, topology: &Topology) -> Result<Vec<SwitchId>> {
        let read = |path| files::read_roots(path, topology);
        Ok(self.roots.as_ref().map_or(Ok(Vec::new()), read)?)
    }

    pub(crate) fn read_torus_config(&self) -> Result<Option<TorusConfig>> {
        let config = self.torus_config.as_ref().map(files::read_torus_config);
        Ok(config.transpose()?)
    }
}
