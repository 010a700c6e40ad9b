//! `pioneer join`: what a launcher starts for each rank of a job on several machines.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pioneer::Endpoint;
use tracing::info;

use super::layout::Layout;
use super::{LocalRanks, MachineOptions, part};
use crate::control::{self, Request};
use crate::mpi;
use crate::run::job::{JOIN_TIMEOUT, Job};
use crate::run::launch::Launch;
use crate::run::options::{FabricOptions, at_least_one};

/// Be one rank of a job on several machines, under a launcher that you start yourself
///
/// Give every rank the same options. `pioneer run --machines` does all this for you.
#[derive(clap::Args)]
#[command(after_help = "Example:
  srun -w a,b -n 8 -m block pioneer join -n 8 --machines a,b --key-file job.key -- ./app")]
#[command(mut_arg("addresses", |option| option.required(true)))]
pub(crate) struct Args {
    /// The ranks of the whole job
    #[arg(short = 'n', long, value_name = "N", value_parser = at_least_one)]
    ranks: usize,
    #[command(flatten)]
    machines: MachineOptions,
    /// Leave out each machine's summary at the end
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    fabric: FabricOptions,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let rank = Endpoint::launched_host()?
        .context("no rank is set; start `pioneer join` with mpiexec, mpirun or srun")?
        .index();
    let layout = Layout::new(&args.machines.addresses, &args.fabric, args.ranks)?;
    let (this, ranks) = layout.locate(rank)?;
    let machine = args.machines.addresses[this].to_string();
    let launch = Launch::plan(&args.command, None, None)?;
    info!(rank, machine, ?ranks, "joining");
    if rank != ranks.start {
        return attach(&launch, &args.command, machine, rank);
    }
    let key = args.machines.key()?;
    let machines = layout.machines(this, key)?;
    let mut config = args.fabric.config(layout.topology, Some(args.ranks))?;
    config.capture = config.capture.map(|path| part(&path, this));
    let topology = args
        .fabric
        .topology
        .as_ref()
        .map(|name| name.display().to_string());
    let job = Job {
        launch,
        command: &args.command,
        topology: topology.unwrap_or_else(|| "mesh".into()),
        stats: args.fabric.stats.map(|path| part(&path, this)),
        quiet: args.quiet,
        local_ranks: Some(LocalRanks::new(machine, rank + 1..ranks.end)),
    };
    job.run(config, Some(machines))
}

/// Waits for the machine's fabric, and becomes the rank's program.
fn attach(launch: &Launch, command: &[OsString], machine: String, rank: usize) -> Result<ExitCode> {
    let request = Request::Join {
        machine,
        rank,
        process: process::id(),
    };
    let deadline = Instant::now() + JOIN_TIMEOUT;
    let (folder, socket): (PathBuf, PathBuf) = loop {
        if let Some(paths) = control::Job::all()
            .iter()
            .find_map(|job| job.ask(&request).ok())
        {
            break paths;
        }
        ensure!(
            Instant::now() < deadline,
            "rank {rank} found no fabric on its machine; the ranks there must share TMPDIR"
        );
        thread::sleep(Duration::from_millis(20));
    };
    let error = Command::new(&command[0])
        .args(&command[1..])
        .envs(mpi::environment(launch.mpi.as_ref(), &folder, &socket))
        .exec();
    Err(error).with_context(|| format!("cannot start {}", command[0].display()))
}
