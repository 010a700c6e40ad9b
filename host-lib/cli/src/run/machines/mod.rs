//! A job on several machines.
//!
//! The MPI's launcher starts `pioneer join` for every rank. On each machine the first rank's
//! becomes that machine's fabric process, and the others attach to it.

mod address;
mod cabling;
mod hostlist;
pub(crate) mod join;
mod key;
mod launcher;
pub(super) mod layout;
mod local_ranks;
mod membership;
mod options;
mod slurm;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, fs};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use pioneer_fabric::managed::Stats;

pub(super) use self::address::Address;
use self::layout::Layout;
pub(super) use self::local_ranks::LocalRanks;
pub(super) use self::options::MachineOptions;
use self::slurm::Allocation;
use super::launch::{self, Group, Process};
use super::supervisor::{Setting, Supervisor};
use super::{Args, reaper, recording, signals, stats_file};
use crate::folder::Folder;
use crate::{logging, programs};

/// The machines that `pioneer run` starts a job on.
pub(super) struct Places {
    pub(super) addresses: Vec<Address>,
    /// How many ranks each takes. Empty if that is left to the topology.
    pub(super) slots: Vec<usize>,
    /// Slurm has chosen them.
    pub(super) are_allocated: bool,
}

impl Places {
    /// The nodes of the Slurm allocation that we are in, unless the job belongs on this machine.
    ///
    /// Fails if Slurm's variables make no sense, or the topology cannot be read.
    pub(super) fn allocated(args: &Args) -> Result<Option<Self>> {
        let Some(allocation) = Allocation::current()? else {
            return Ok(None);
        };
        let ranks = args.ranks.unwrap_or(2);
        layout::check_size(ranks)?;
        let is_local = |shares: &[_]| matches!(shares, [(node, _)] if Allocation::is_here(node));
        if is_local(&allocation.share(ranks, None)) {
            return Ok(None);
        }
        if args.ranks.is_none() || args.fabric.boards.are_external() {
            let why = match args.ranks {
                Some(_) => "its boards are here",
                None => "only -n, or `srun pioneer join`, spreads a job",
            };
            note!("warning: the fabric runs on this machine and not on Slurm's nodes: {why}");
            return Ok(None);
        }
        let topology = args.fabric.topology.as_ref();
        let topology = topology.map(|_| layout::load_topology(&args.fabric, ranks));
        let shares = allocation.share(ranks, topology.transpose()?.as_ref());
        let (addresses, slots) = shares.into_iter().unzip();
        Ok(Some(Self {
            addresses,
            slots,
            are_allocated: true,
        }))
    }
}

/// Has a launcher start every rank in its place.
pub(super) fn launch(args: &Args, places: &Places, groups: &[Group]) -> Result<ExitCode> {
    let ranks = groups.iter().map(|group| group.ranks).sum();
    let placement = (!places.slots.is_empty()).then(|| layout::fill_slots(&places.slots, ranks));
    let layout = Layout::new(
        &places.addresses,
        &args.fabric,
        ranks,
        placement.transpose()?,
    )?;
    // Read the files here first, so that a mistake is reported once and not by every machine.
    args.fabric.config(layout.topology.clone(), Some(ranks))?;
    let mut exported = match &args.machines.key_file {
        Some(path) => key::read(path).map(|_| Vec::new())?,
        None => vec![(key::VARIABLE, key::generate()?.into())],
    };
    exported.extend(logging::variable());
    let names: Vec<_> = exported.iter().map(|&(name, _)| name).collect();
    // In a shell that `srun` started, a new step would otherwise wait for that shell to end.
    exported.extend(places.are_allocated.then(|| ("SLURM_OVERLAP", "1".into())));
    let join = join_command(args, places, ranks)?;
    let process = launcher_process(args, places, &layout.hosts(), (groups, &join), &names)?;

    let stats = args.fabric.stats.as_deref();
    let parts: Vec<_> = (0..places.addresses.len())
        .filter_map(|at| Some(part(stats?, at)))
        .collect();
    stats.map(stats_file::check_writable).transpose()?;
    // Files that an earlier job left would be added to this job's counters.
    remove(&parts);
    let trace = args.fabric.trace.as_deref().map(|path| {
        let parts = (0..places.addresses.len()).map(|at| part(path, at));
        (path, parts.collect::<Vec<_>>())
    });
    (trace.iter()).try_for_each(|(path, parts)| recording::clear(path, parts))?;
    let status = supervise(process, exported)?;
    (trace.iter()).for_each(|(path, parts)| recording::merge(parts, path));
    let merged = stats.map_or(Ok(()), |stats| merge(&parts, stats));
    signals::keep_status(merged.map(|()| status.into()))
}

/// The launcher that starts `join` with each group's command on `hosts`, and hands on `variables`.
fn launcher_process(
    args: &Args,
    places: &Places,
    hosts: &[&str],
    (groups, join): (&[Group], &[OsString]),
    variables: &[&str],
) -> Result<Process> {
    let mpi = launch::check_command(&args.command, true)?;
    let (program, arguments) = if places.are_allocated && mpi.is_none() && args.launcher.is_none() {
        let arguments = [&slurm::srun(hosts), join, &args.command].concat();
        (programs::require("srun".as_ref())?, arguments)
    } else {
        let (launcher, family) = launch::remote_launcher(mpi.as_ref(), args.launcher.as_deref())?;
        let programs = (groups.iter()).map(|group| (group.ranks, [join, &group.command].concat()));
        (
            launcher,
            family.remote_arguments(hosts, programs, variables),
        )
    };
    Ok(Process {
        program: program.into(),
        arguments,
        rank: None,
    })
}

/// `pioneer join` with this job's options, up to the `--`.
fn join_command(args: &Args, places: &Places, ranks: usize) -> Result<Vec<OsString>> {
    let pioneer = env::current_exe().context("cannot find the pioneer program")?;
    let mut words = vec![pioneer.into_os_string()];
    words.extend(["join", "-n", &ranks.to_string()].map(OsString::from));
    words.extend(["--machines", &address::spell(&places.addresses)].map(OsString::from));
    words.extend(["--job-name", &key::generate()?[..16]].map(OsString::from));
    let slots: Vec<_> = places.slots.iter().map(usize::to_string).collect();
    if !slots.is_empty() {
        words.extend(["--slots", &slots.join(",")].map(OsString::from));
    }
    if let Some(path) = &args.machines.key_file {
        words.extend(["--key-file".into(), path.into()]);
    }
    words.extend(args.quiet.then(|| "--quiet".into()));
    words.extend(args.fabric.arguments());
    words.push("--".into());
    Ok(words)
}

fn supervise(launcher: Process, environment: Vec<(&str, OsString)>) -> Result<u8> {
    let (sender, signals) = mpsc::channel();
    signals::forward(sender, |signal| signal)?;
    let folder = Folder::create()?;
    signals::bound_the_ending(folder.path())?;
    let mut supervisor =
        Supervisor::spawn(&folder, &[launcher], environment, None, Setting::Plain)?;
    let mut interrupted = None;
    loop {
        let signal = signals.recv()?;
        if signal != Signal::SIGCHLD {
            if interrupted.is_none() && !signals::is_for_ranks(signal) {
                signals::announce(signal);
                interrupted = Some(reaper::killed_by(signal));
            }
            supervisor.signal(signal);
        } else if let Some(status) = supervisor.status()? {
            supervisor.shut_down(folder);
            return Ok(interrupted.unwrap_or(status));
        }
    }
}

/// One machine's own file in place of `path`: `stats.json` becomes `stats.machine0.json`.
pub(crate) fn part(path: &Path, machine: usize) -> PathBuf {
    let mut extension = OsString::from(format!("machine{machine}"));
    if let Some(original) = path.extension() {
        extension.extend([".".as_ref(), original]);
    }
    path.with_extension(extension)
}

/// Adds up the counters of those machines that share this one's files.
fn merge(parts: &[PathBuf], path: &Path) -> Result<()> {
    let read = |part| serde_json::from_slice::<Stats>(&fs::read(part).ok()?).ok();
    let found: Vec<_> = parts.iter().filter_map(read).collect();
    let count = found.len();
    let total = found.into_iter().reduce(|mut total, part| {
        total.seconds = total.seconds.max(part.seconds);
        total.reroutes = total.reroutes.max(part.reroutes);
        total.epoch = total.epoch.max(part.epoch);
        total.turned_away += part.turned_away;
        total.shared_memory_bytes += part.shared_memory_bytes;
        total.switches.extend(part.switches);
        total.links.extend(part.links);
        total.hosts.extend(part.hosts);
        total.sum();
        total
    });
    stats_file::write(path, &total.unwrap_or_default())?;
    remove(parts);
    if count < parts.len() {
        note!(
            "warning: {} counts {count} of {} machines; one that does not share this \
             folder keeps its own file, such as {}",
            path.display(),
            parts.len(),
            part(path, parts.len() - 1).display()
        );
    }
    Ok(())
}

fn remove(parts: &[PathBuf]) {
    for part in parts {
        let _ = fs::remove_file(part);
    }
}
