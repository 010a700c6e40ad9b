//! `pioneer join`: what a launcher starts for each rank of a job on several machines.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use pioneer::Endpoint;
use pioneer_runtime::{Key, Machines};
use tracing::info;

use super::launcher::Launcher;
use super::layout::{self, Layout};
use super::membership::Membership;
use super::slurm::Step;
use super::{Address, LocalRanks, MachineOptions, address, key, part};
use crate::mpi;
use crate::run::job::Job;
use crate::run::launch::Launch;
use crate::run::options::{FabricOptions, at_least_one};
use crate::run::{pacing, recording};

/// Be one rank of a job on several machines, under a launcher that you start yourself
///
/// Under srun it needs no option. Under any other launcher, give every rank the same -n, --machines
/// and key. `pioneer run --machines` does all this for you.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  srun -N 3 -n 12 --mpi=pmi2 pioneer join -- ./app
  mpiexec -hosts a:4,b:4 -n 8 pioneer join -n 8 --machines a,b --key-file job.key -- ./app")]
pub(crate) struct Args {
    /// The ranks of the whole job [default: the tasks that srun starts]
    #[arg(short = 'n', long, value_name = "N", value_parser = at_least_one)]
    ranks: Option<usize>,
    #[command(flatten)]
    machines: MachineOptions,
    /// How many ranks each machine takes in turn: 4,1,1 is uneven, 1,1,1 cyclic [default: as srun
    /// has placed them, or else even blocks]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = at_least_one)]
    slots: Vec<usize>,
    /// What tells this job from others [default: the launcher's name for it]
    #[arg(long, hide = true)]
    job_name: Option<String>,
    /// Leave out each machine's summary at the end
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    fabric: FabricOptions,
}

/// What the options and the launcher together say of the job.
struct Plan<'a> {
    args: &'a Args,
    ranks: usize,
    addresses: Vec<Address>,
    name: Option<String>,
    /// Set if `srun` has started the job's ranks.
    step: Option<Step>,
    key: Option<Key>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let rank = Endpoint::launched_host()?
        .context("no rank is set; start `pioneer join` with mpiexec, mpirun or srun")?
        .index();
    let plan = Plan::new(&args, rank)?;
    let launch = Launch::plan(&args.command, None, None)?;
    if let Some(mpi) = launch.mpi.as_ref().filter(|_| plan.ranks > 1)
        && plan.step.is_some()
    {
        mpi.check_started_by_srun()?;
    }
    let first = match plan.placing_step() {
        // Only the first rank of each machine asks Slurm's controller where the others are.
        Some(step) => step.first_local_rank,
        None => {
            let layout = plan.layout()?;
            layout.ranks_on(layout.locate(rank)?)[0]
        }
    };
    info!(rank, first, plan.name, "joining");
    let membership = plan.membership(first);
    if rank == first {
        return plan.run_fabric(rank, launch, membership);
    }
    let (folder, socket) = membership.attach(rank)?;
    let error = Command::new(&args.command[0])
        .args(&args.command[1..])
        .envs(mpi::environment(launch.mpi.as_ref(), &folder, &socket))
        .exec();
    Err(error).with_context(|| format!("cannot start {}", args.command[0].display()))
}

impl<'a> Plan<'a> {
    fn new(args: &'a Args, rank: usize) -> Result<Self> {
        let (launcher, mut addresses) = (Launcher::of(rank), args.machines.addresses());
        let name = args.job_name.clone().or_else(|| launcher.job_name());
        let step = match launcher {
            Launcher::Slurm(step) => Some(step),
            _ => None,
        };
        let ranks = match (args.ranks, &step) {
            (Some(ranks), Some(Step { ranks: tasks, .. })) if ranks != *tasks => {
                bail!("-n is {ranks}, but srun has started {tasks} tasks; leave out -n")
            }
            (_, Some(step)) => step.ranks,
            (Some(ranks), None) if !addresses.is_empty() => ranks,
            _ => bail!("give -n and --machines; only srun tells `pioneer join` what they are"),
        };
        if let Some(step) = step.as_ref().filter(|_| addresses.is_empty()) {
            addresses = step.nodes()?;
        }
        let (slots, machines) = (args.slots.len(), addresses.len());
        ensure!(
            slots == 0 || slots == machines,
            "--slots has {slots} numbers for {machines} machines"
        );
        let key = args.machines.key()?;
        ensure!(
            key.is_some() || step.is_some(),
            "the job needs a key: give --key-file, or set {}",
            key::VARIABLE
        );
        Ok(Self {
            args,
            ranks,
            addresses,
            name,
            step,
            key,
        })
    }

    /// The step, if it is what says where the ranks are.
    fn placing_step(&self) -> Option<&Step> {
        let fits = |step: &&Step| step.node_count == self.addresses.len();
        let FabricOptions {
            topology,
            hosts_per_switch,
            ..
        } = &self.args.fabric;
        // Without a topology, that option sizes the blocks.
        let is_placed =
            !self.args.slots.is_empty() || (topology.is_none() && hosts_per_switch.is_some());
        (self.step.as_ref()).filter(|step| fits(step) && !is_placed)
    }

    fn layout(&self) -> Result<Layout<'_>> {
        let placement = match (self.placing_step(), &self.args.slots[..]) {
            (Some(step), _) => match step.placement(&self.addresses) {
                // With the machines given, even blocks will do: a misplaced rank says so.
                Err(_)
                    if self.args.ranks.is_some() && !self.args.machines.addresses().is_empty() =>
                {
                    None
                }
                placement => Some(placement?),
            },
            (None, []) => None,
            (None, slots) => Some(layout::fill_slots(slots, self.ranks)?),
        };
        Layout::new(&self.addresses, &self.args.fabric, self.ranks, placement)
    }

    fn membership(&self, first_rank: usize) -> Membership {
        let machines = address::spell(&self.addresses);
        let mut options = vec![
            format!("-n {}", self.ranks),
            format!("--machines {machines}"),
        ];
        let arguments = self.args.fabric.arguments();
        // A machine's files and faults are those that its first rank names.
        let is_shared = |pair: &&[OsString]| {
            !["--stats", "--capture", "--trace", "--fault"]
                .map(Into::into)
                .contains(&pair[0])
        };
        let shared = arguments.chunks(2).filter(is_shared);
        options.extend(shared.map(|pair| pair.join(" ".as_ref()).display().to_string()));
        let job = (self.name.clone(), machines);
        Membership::new(job, first_rank, self.key.clone(), options)
    }

    /// Becomes the machine's fabric process, with `rank` as its child.
    fn run_fabric(&self, rank: usize, launch: Launch, membership: Membership) -> Result<ExitCode> {
        let (layout, fabric) = (self.layout()?, &self.args.fabric);
        let this = layout.locate(rank)?;
        let all = layout.machines(this)?;
        let key = match (&self.key, &self.step) {
            (Some(key), _) => key.clone(),
            (None, step) => {
                (step.as_ref().context("the job needs a key")?).share_key(&all, this)?
            }
        };
        let machines = Machines::new(all, this, key)?.of_job(self.name.clone());
        let topology = fabric
            .topology
            .as_ref()
            .map(|name| name.display().to_string());
        if let Some(name) = topology.as_ref().filter(|_| layout.has_leaves && rank == 0) {
            note!(
                "warning: a switch of {name} has ranks on several machines, so leaf switches are \
                 added; to avoid them, keep each switch's ranks together"
            );
        }
        let (machine, local) = (self.addresses[this].to_string(), layout.ranks_on(this));
        let mut config = fabric.config(layout.topology, Some(self.ranks))?;
        config.capture = config.capture.map(|path| part(&path, this));
        let topology = topology.unwrap_or_else(|| "mesh".into());
        let trace = recording::Plan::new(fabric, &mut config, (&self.args.command, &topology))?;
        let job = Job {
            launch,
            command: &self.args.command,
            topology,
            trace: trace.map(|it| it.on_machine(this, self.addresses.len(), self.name.as_deref())),
            stats: fabric.stats.as_ref().map(|path| part(path, this)),
            link_rate: fabric.link_rate,
            quiet: self.args.quiet,
            local_ranks: Some(LocalRanks::new(machine, membership, &local[1..])),
        };
        if rank == 0 {
            pacing::note_unenforced(job.link_rate, &config);
        }
        job.run(config, Some(machines))
    }
}
