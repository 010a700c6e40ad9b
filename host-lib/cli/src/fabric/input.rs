//! The arguments that name a fabric and its routes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pioneer_fabric::files;
use pioneer_fabric::{Builtin, Engine, RouteOptions, Routes, Topology};

use super::output::with_progress;
use crate::fabric_files::{ChassisFolders, EngineFiles};

#[derive(clap::Args)]
pub(super) struct TopologyArgs {
    /// A file (from ibnetdiscover, iblinkinfo, ibdiagnet2 or OpenSM, an ibsim net, an IBDM .topo or
    /// TOML), - for standard input, or switch:16, ring:5, torus:4x4x2 or fattree:8x3
    pub(super) topology: PathBuf,
    #[command(flatten)]
    reading: ReadingArgs,
}

#[derive(clap::Args)]
pub(super) struct ReadingArgs {
    /// The hosts on each switch of a built-in topology
    #[arg(long, value_name = "K")]
    hosts_per_switch: Option<usize>,
    #[command(flatten)]
    chassis: ChassisFolders,
}

impl TopologyArgs {
    pub(super) fn load(&self) -> Result<Topology> {
        self.reading
            .load(&self.topology, self.reading.hosts_per_switch)
    }
}

impl ReadingArgs {
    /// Where only one is a built-in shape, `--hosts-per-switch` is for that one.
    pub(super) fn load_both(&self, names: [&Path; 2]) -> Result<[Topology; 2]> {
        let is_shape = |name: &Path| name.to_str().is_some_and(Builtin::is_spec);
        let [old, new] = names.map(|name| {
            let applies = is_shape(name) || !names.into_iter().any(is_shape);
            self.load(name, self.hosts_per_switch.filter(|_| applies))
        });
        Ok([old?, new?])
    }

    fn load(&self, name: &Path, hosts_per_switch: Option<usize>) -> Result<Topology> {
        let mut options = self.chassis.load_options()?;
        options.hosts_per_switch = hosts_per_switch;
        Ok(files::load(name, &options)?)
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
    #[command(flatten)]
    files: EngineFiles,
}

impl RoutingArgs {
    pub(super) fn options(&self, topology: &Topology) -> Result<RouteOptions> {
        let mut options = RouteOptions::new(self.engine, self.lanes.into());
        options.roots = self.files.read_roots(topology)?;
        options.torus_config = self.files.read_torus_config()?;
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
