//! The options that describe a job's fabric.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use pioneer_fabric::files;
use pioneer_fabric::managed::{BOARD_PORTS, Boards, Config};
use pioneer_fabric::{Builtin, Engine, Fault, Rates, Topology};

use crate::fabric_files::{ChassisFolders, EngineFiles};
use crate::outputs::{self, Named};

/// The hosts of the default switch when the number of ranks is not known.
const DEFAULT_HOSTS: usize = 64;
/// The ports of a soft switch.
pub(super) const MOST_PORTS: usize = 255;

#[derive(clap::Args)]
#[command(next_help_heading = "Fabric")]
pub(super) struct FabricOptions {
    /// A file, or switch:16, ring:5, torus:4x4x2 or fattree:8x3 [default: one switch, if -n fits]
    #[arg(long, value_name = "T")]
    pub(super) topology: Option<PathBuf>,
    /// Hosts on each switch of a built-in topology [default: the least that fits -n, else 1]
    #[arg(long, value_name = "K", value_parser = at_least_one)]
    pub(super) hosts_per_switch: Option<usize>,
    #[command(flatten)]
    chassis: ChassisFolders,
    /// How routes are chosen: auto, minhop, updown, ftree, torus or layered
    #[arg(long, value_name = "E", default_value = "auto")]
    engine: Engine,
    #[command(flatten)]
    engine_files: EngineFiles,
    /// Lanes of a link in each direction [default: 64 on soft switches, 4 on boards]
    #[arg(long, value_name = "L", value_parser = clap::value_parser!(u8).range(1..))]
    lanes: Option<u8>,
    /// crosspoint, relay, qemu, renode, or a rig file that lists real boards
    #[arg(long, value_name = "B", default_value = "crosspoint")]
    pub(super) boards: Boards,
    /// loss=0.01, corrupt=0.01, cut=s0-s1@0.5s or reboot=s1@0.5s; may be repeated
    #[arg(long = "fault", value_name = "F")]
    faults: Vec<Fault>,
    /// Slow every link to 1GFC, 4xHDR, 200Mb/s or the like, or with `cables` to its own rate
    #[arg(long, value_name = "RATE")]
    pub(super) link_rate: Option<Rates>,
    /// Record every message, for `pioneer report` and `pioneer predict`
    #[arg(long, value_name = "FILE")]
    pub(super) trace: Option<PathBuf>,
    /// Record the data frames, for Wireshark
    #[arg(long, value_name = "FILE.pcap")]
    capture: Option<PathBuf>,
    /// Write the fabric's counters here, however the job ends
    #[arg(long, value_name = "FILE.json")]
    pub(super) stats: Option<PathBuf>,
}

pub(super) fn at_least_one(text: &str) -> Result<usize, &'static str> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number.ok_or("give a whole number, at least 1")
}

/// The least radix of a fat tree of two levels that holds `hosts`.
pub(super) fn fat_tree_radix(hosts: usize) -> usize {
    ((2 * hosts - 1).isqrt() + 1).next_multiple_of(2)
}

impl FabricOptions {
    /// Fails if a file that the job writes is one that it needs, such as those of `inputs`.
    pub(super) fn check_outputs(&self, command: &[OsString], inputs: &[Named<'_>]) -> Result<()> {
        let outputs = [
            ("--trace", self.trace.as_deref()),
            ("--capture", self.capture.as_deref()),
            ("--stats", self.stats.as_deref()),
        ];
        let rig = match &self.boards {
            Boards::Rig(path) => Some(path.as_path()),
            _ => None,
        };
        let own = [
            ("the program", command.first().map(Path::new)),
            ("the topology", self.topology.as_deref()),
            ("the rig file", rig),
        ];
        outputs::check_distinct(
            &outputs,
            &[&own, &self.engine_files.named()[..], inputs].concat(),
        )
    }

    /// The topology as the user would name it.
    pub(super) fn topology_name(&self, ranks: Option<usize>) -> PathBuf {
        let is_emulated = matches!(self.boards, Boards::Qemu | Boards::Renode);
        let ports = usize::from(BOARD_PORTS);
        let default = match (self.hosts_per_switch, ranks) {
            (None, Some(ranks)) if is_emulated && ranks > ports => {
                format!("ring:{}", ranks.div_ceil(ports - 2))
            }
            (None, Some(ranks)) if ranks > MOST_PORTS => {
                format!("fattree:{}x2", fat_tree_radix(ranks))
            }
            (None, None) if is_emulated => format!("switch:{ports}"),
            (hosts, ranks) => format!("switch:{}", hosts.or(ranks).unwrap_or(DEFAULT_HOSTS)),
        };
        self.topology.clone().unwrap_or(default.into())
    }

    pub(super) fn load_topology(&self, ranks: Option<usize>) -> Result<Topology> {
        let name = self.topology_name(ranks);
        let mut any_size = self.chassis.load_options()?;
        any_size.hosts_per_switch = self.hosts_per_switch;
        let mut options = any_size.clone();
        options.min_hosts = ranks;
        files::load(&name, &options).map_err(|error| {
            let is_input = name == Path::new("-");
            let is_sized_by_ranks = self.topology.is_none() && self.hosts_per_switch.is_none();
            let is_too_small = || !is_input && files::load(&name, &any_size).is_ok();
            if !is_input && !name.exists() && !Builtin::is_spec(&name.to_string_lossy()) {
                anyhow!(
                    "unknown topology {}; name a file, or switch:16, ring:5, torus:4x4x2 or \
                     fattree:8x3",
                    name.display()
                )
            } else if ranks.is_some() && (is_sized_by_ranks || is_too_small()) {
                anyhow!("{error}; lower -n, or give a larger --topology or --hosts-per-switch")
            } else {
                error.into()
            }
        })
    }

    /// The hosts that the topology must have. A soft `switch:N` keeps all N, for spawned processes.
    pub(super) fn hosts_to_fit(&self, ranks: Option<usize>) -> Option<usize> {
        let keeps_all = !self.boards.are_external() && self.hosts_per_switch.is_none();
        let name = self.topology.as_deref().filter(|_| keeps_all);
        let named = name.and_then(|name| name.to_str()?.strip_prefix("switch:")?.parse().ok());
        ranks.map(|ranks| ranks.max(named.unwrap_or(0)))
    }

    pub(super) fn config(&self, topology: Topology, ranks: Option<usize>) -> Result<Config> {
        let mut config = Config::new(topology);
        config.hosts = ranks.unwrap_or(config.hosts);
        config.engine = self.engine;
        config.roots = self.engine_files.read_roots(&config.topology)?;
        config.torus_config = self.engine_files.read_torus_config()?;
        config.lanes = self.lanes;
        config.boards = self.boards.clone();
        config.faults = self.faults.clone();
        config.capture = self.capture.clone();
        super::pacing::check(self.link_rate, &config)?;
        Ok(config)
    }

    /// The same options, as a command line for another machine.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let text = |value: &dyn ToString| OsString::from(value.to_string());
        let path = |path: &Option<PathBuf>| path.clone().map(OsString::from);
        let options = [
            ("--topology", path(&self.topology)),
            (
                "--hosts-per-switch",
                self.hosts_per_switch.map(|hosts| text(&hosts)),
            ),
            ("--engine", Some(text(&self.engine))),
            ("--roots", path(&self.engine_files.roots)),
            ("--torus-config", path(&self.engine_files.torus_config)),
            ("--lanes", self.lanes.map(|lanes| text(&lanes))),
            ("--boards", Some(text(&self.boards))),
            ("--link-rate", self.link_rate.map(|rate| text(&rate))),
            ("--trace", path(&self.trace)),
            ("--capture", path(&self.capture)),
            ("--stats", path(&self.stats)),
        ];
        let faults = self
            .faults
            .iter()
            .map(|fault| ("--fault", Some(text(fault))));
        let folders = self.chassis.ibnl_dir.iter();
        let folders = folders.map(|folder| ("--ibnl-dir", Some(folder.into())));
        let given = options.into_iter().chain(folders).chain(faults);
        given
            .filter_map(|(name, value)| Some([name.into(), value?]))
            .flatten()
            .collect()
    }
}
