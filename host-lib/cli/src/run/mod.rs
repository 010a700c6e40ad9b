//! `pioneer run`: starts a fabric, runs a job on it and cleans up.
//!
//! ```text
//! pioneer run            holds the fabric and answers `pioneer top`      (job.rs)
//! └─ pioneer supervise   ends the job, even if its parent is killed      (supervisor.rs)
//!    └─ mpiexec          or the ranks themselves, if they use no MPI     (launch.rs)
//!       └─ ranks
//! ```

mod capture_pipe;
pub(crate) mod guest;
mod job;
mod launch;
pub(crate) mod limits;
pub(crate) mod machines;
mod options;
mod pacing;
mod procgroup;
mod reaper;
mod recording;
pub(crate) mod signals;
mod stats_file;
pub(crate) mod supervisor;
mod user_signals;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::job::Job;
use self::launch::{Group, Launch};
use self::machines::{MachineOptions, Places};
use self::options::{FabricOptions, at_least_one};
use self::procgroup::Procgroup;

/// Run a job on a fabric of its own
///
/// Rank r sits on host r. Inside a Slurm allocation the ranks run on its nodes. The exit status is
/// the job's.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer run -n 8 --topology ring:4 -- ./app input.dat
  pioneer run -n 5 --topology ring:5 --fault cut=s0-s1@0.5s --stats stats.json -- ./app
  pioneer run -n 8 --link-rate 1GFC --trace run.trace -- ./app
  pioneer run -n 12 --machines 'node[1-3]' -- ./app
  pioneer run -n 2 --nic pci -- ./app
  pioneer run --procgroup ring.pg -- ./ring
  pioneer run -- mpiexec -n 8 ./app")]
#[command(mut_arg("machines", |option| option.requires("ranks").conflicts_with("procgroup")))]
pub(crate) struct Args {
    /// Start this many ranks, with the launcher that matches the program
    #[arg(short = 'n', long, value_name = "N", group = "count", value_parser = at_least_one)]
    ranks: Option<usize>,
    /// Start the processes that this p4 procgroup file lists
    #[arg(long, value_name = "FILE", group = "count")]
    procgroup: Option<PathBuf>,
    /// The mpiexec for -n, when the program does not show which MPI it uses
    #[arg(long, value_name = "PATH", requires = "count")]
    launcher: Option<PathBuf>,
    #[command(flatten)]
    machines: MachineOptions,
    #[command(flatten)]
    nic: guest::NicOptions,
    /// Leave out the summary at the end
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments, or without -n, your own launcher's command line
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    fabric: FabricOptions,
}

pub(crate) fn run(mut args: Args) -> Result<ExitCode> {
    let named = procgroup::named_in(&args.command).filter(|_| args.ranks.is_none());
    let inputs = [
        (
            "the procgroup file",
            args.procgroup.as_deref().or(named.as_deref()),
        ),
        ("the key file", args.machines.key_file.as_deref()),
    ];
    args.fabric.check_outputs(&args.command, &inputs)?;
    let (mut groups, mut addresses, mut slots) = (None, args.machines.addresses(), Vec::new());
    if let Some(path) = args.procgroup.take().or(named) {
        let procgroup = Procgroup::read(&path, &args.command)?;
        (addresses, slots) = procgroup.machines.into_iter().unzip();
        args.ranks = Some(procgroup.groups.iter().map(|group| group.ranks).sum());
        groups = Some(procgroup.groups);
    }
    let places = match (addresses.is_empty(), &groups) {
        (true, None) => Places::allocated(&args)?,
        (true, Some(_)) => None,
        (false, _) => Some(Places {
            addresses,
            slots,
            are_allocated: false,
        }),
    };
    if let Some((places, ranks)) = places.zip(args.ranks) {
        args.nic.check_fits_several_machines()?;
        let command = args.command.clone();
        let groups = groups.unwrap_or_else(|| vec![Group { ranks, command }]);
        return machines::launch(&args, &places, &groups);
    }
    // One batch script serves any number of nodes, so there the key may go unused.
    ensure!(
        args.machines.key_file.is_none()
            || groups.is_some()
            || env::var_os("SLURM_JOB_ID").is_some(),
        "--key-file is for a job on several machines; give --machines too"
    );
    if args.fabric.trace.is_some() {
        args.nic.check_can_be_traced()?;
    }
    args.ranks.map(machines::layout::check_size).transpose()?;
    let topology = args
        .fabric
        .load_topology(args.fabric.hosts_to_fit(args.ranks))?;
    let mut config = args.fabric.config(topology, args.ranks)?;
    let launch = match groups {
        Some(groups) => Launch::of_groups(&groups)?,
        None => Launch::plan(&args.command, args.ranks, args.launcher.as_deref())?,
    };
    launch.keep_spare_hosts(&mut config);
    let topology = args.fabric.topology_name(args.ranks).display().to_string();
    let mut job = Job {
        launch,
        command: &args.command,
        trace: recording::Plan::new(&args.fabric, &mut config, (&args.command, &topology))?,
        topology,
        link_rate: args.fabric.link_rate,
        stats: args.fabric.stats,
        quiet: args.quiet,
        local_ranks: None,
    };
    if let Some(ranks) = args.ranks {
        limits::plan_descriptors(ranks, job.launch.processes[0].rank.is_none())?;
    }
    pacing::note_unenforced(job.link_rate, &config);
    job.launch.guest = args.nic.guest(args.ranks, config.hosts)?;
    job.run(config, None)
}
