//! A job on several machines.
//!
//! The MPI's launcher starts `pioneer join` for every rank. On each machine the first rank's
//! becomes that machine's fabric process, and the others attach to it.

pub(crate) mod join;
mod key;
mod layout;
mod local_ranks;
mod options;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, fs};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use pioneer_fabric::managed::Stats;

pub(super) use self::layout::Address;
use self::layout::Layout;
pub(super) use self::local_ranks::LocalRanks;
pub(super) use self::options::MachineOptions;
use super::launch::{self, Group, Process};
use super::supervisor::Supervisor;
use super::{Args, reaper, signals, stats_file};
use crate::folder::Folder;
use crate::logging;

/// `pioneer run --machines`: has the launcher start every rank in its place.
pub(super) fn launch(args: &Args, ranks: usize, groups: &[Group]) -> Result<ExitCode> {
    let layout = Layout::new(&args.machines.addresses, &args.fabric, ranks)?;
    // Read the files here first, so that a mistake is reported once and not by every machine.
    args.fabric.config(layout.topology.clone(), Some(ranks))?;
    let (launcher, family) = launch::remote_launcher(&args.command, args.launcher.as_deref())?;
    let mut exported = match &args.machines.key_file {
        Some(path) => key::read(path).map(|_| Vec::new())?,
        None => vec![(key::VARIABLE, key::generate()?.into())],
    };
    exported.extend(logging::variable());
    let names = exported.iter().map(|&(name, _)| name);
    let placement = family.remote_arguments(&layout.slots(), names);
    let mut arguments: Vec<OsString> = placement.into_iter().map(Into::into).collect();
    for (at, group) in groups.iter().enumerate() {
        arguments.extend((at > 0).then(|| ":".into()));
        arguments.extend(["-n".into(), group.ranks.to_string().into()]);
        arguments.extend(join_command(args, ranks, &group.command)?);
    }
    let process = Process {
        program: launcher.into(),
        arguments,
        rank: None,
    };

    let stats = args.fabric.stats.as_deref();
    let parts: Vec<_> = (0..args.machines.addresses.len())
        .filter_map(|at| Some(part(stats?, at)))
        .collect();
    stats.map(stats_file::check_writable).transpose()?;
    // Files that an earlier job left would be added to this job's counters.
    remove(&parts);
    let status = supervise(process, exported)?;
    if let Some(stats) = stats {
        merge(&parts, stats)?;
    }
    Ok(status.into())
}

fn join_command(args: &Args, ranks: usize, command: &[OsString]) -> Result<Vec<OsString>> {
    let pioneer = env::current_exe().context("cannot find the pioneer program")?;
    let mut words = vec![pioneer.into_os_string()];
    words.extend(["join", "-n", &ranks.to_string()].map(OsString::from));
    words.extend(args.machines.arguments());
    words.extend(args.quiet.then(|| "--quiet".into()));
    words.extend(args.fabric.arguments());
    words.push("--".into());
    words.extend_from_slice(command);
    Ok(words)
}

fn supervise(launcher: Process, environment: Vec<(&str, OsString)>) -> Result<u8> {
    let (sender, signals) = mpsc::channel();
    signals::forward(sender, |signal| signal)?;
    let folder = Folder::create()?;
    let mut supervisor = Supervisor::spawn(&folder, &[launcher], environment, None)?;
    let mut interrupted = None;
    loop {
        let signal = signals.recv()?;
        if signal != Signal::SIGCHLD {
            interrupted.get_or_insert(reaper::killed_by(signal));
            supervisor.signal(signal);
        } else if let Some(status) = supervisor.status()? {
            supervisor.shut_down(folder);
            return Ok(interrupted.unwrap_or(status));
        }
    }
}

/// One machine's own file in place of `path`: `stats.json` becomes `stats.machine0.json`.
fn part(path: &Path, machine: usize) -> PathBuf {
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
