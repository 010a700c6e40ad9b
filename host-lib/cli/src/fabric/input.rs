//! The arguments that name a fabric and its routes.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use pioneer_fabric::files::{self, LoadOptions};
use pioneer_fabric::{Engine, RouteOptions, Routes, Topology};

use super::output::with_progress;

#[derive(clap::Args)]
pub(super) struct TopologyArgs {
    /// A file (ibnetdiscover output, an ibsim net, an IBDM .topo, subnet.lst or TOML), - for
    /// standard input, or switch:16, ring:5, torus:4x4x2 or fattree:8x3
    pub(super) topology: PathBuf,
    /// The hosts on each switch of a built-in topology
    #[arg(long, value_name = "K")]
    hosts_per_switch: Option<usize>,
    /// One more folder to search for the .ibnl chassis that a .topo file names
    #[arg(long, value_name = "DIR")]
    ibnl_dir: Vec<PathBuf>,
}

impl TopologyArgs {
    pub(super) fn load(&self) -> Result<Topology> {
        for folder in &self.ibnl_dir {
            ensure!(
                folder.is_dir(),
                "--ibnl-dir {}: no such folder",
                folder.display()
            );
        }
        let mut options = LoadOptions::default();
        options.hosts_per_switch = self.hosts_per_switch;
        options.ibnl_dirs.clone_from(&self.ibnl_dir);
        Ok(files::load(&self.topology, &options)?)
    }
}

#[derive(clap::Args)]
pub(super) struct RoutingArgs {
    /// The routing engine: auto, minhop, updown, ftree, torus or layered
    #[arg(long, value_name = "E", default_value_t)]
    pub(super) engine: Engine,
    /// Use these forwarding tables, from OpenSM or ibroute, in place of an engine
    #[arg(long, value_name = "FILE", conflicts_with_all = ["engine", "roots", "torus_config"])]
    pub(super) lfts: Option<PathBuf>,
    /// The lanes of a link in each direction
    #[arg(long, value_name = "L", default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..))]
    pub(super) lanes: u8,
    /// The top switches for updown and ftree, one GUID or name a line
    #[arg(long, value_name = "FILE")]
    roots: Option<PathBuf>,
    /// OpenSM's torus-2QoS.conf, for the engine torus
    #[arg(long, value_name = "FILE")]
    torus_config: Option<PathBuf>,
}

impl RoutingArgs {
    pub(super) fn options(&self, topology: &Topology) -> Result<RouteOptions> {
        let mut options = RouteOptions::new(self.engine, self.lanes.into());
        if let Some(path) = &self.roots {
            options.roots = files::read_roots(path, topology)?;
        }
        if let Some(path) = &self.torus_config {
            options.torus_config = Some(files::read_torus_config(path)?);
        }
        Ok(options)
    }

    /// Reads the tables that were named, or else routes by `options`.
    pub(super) fn routes(&self, topology: &Topology, options: &RouteOptions) -> Result<Routes> {
        with_progress(|progress| match &self.lfts {
            Some(path) => Ok(files::read_tables(path, topology, progress)?),
            None => Ok(Routes::compute_with_progress(topology, options, progress)?),
        })
    }
}
