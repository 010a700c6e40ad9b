//! The supervisor: a small process between the fabric's process and the job.
//!
//! It starts the job, ends all of it when one part fails or when told to, and reports the job's
//! status. It lives until the fabric's process kills it as its last step. So if that process is
//! killed at any earlier point, the supervisor ends the job, writes the counters and removes the
//! job's folder.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, getppid, setpgid};
use serde::{Deserialize, Serialize};
use tracing::info;

use super::launch::Process;
use super::reaper::{self, Reaper};
use super::{limits, signals, stats_file, user_signals};
use crate::folder::Folder;
use crate::{logging, mpi, outlet, programs};

/// How long a job has to end by itself once it is asked to.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// A guest gives its own job that long, and must then write back the files that it has cached.
const GUESTS_GRACE_PERIOD: Duration = Duration::from_secs(8);
const SPEC_FILE: &str = "spec.json";
/// One byte: the job's exit status.
const STATUS_FILE: &str = "status";

/// What the fabric's process leaves in the job's folder for the supervisor.
#[derive(Serialize, Deserialize)]
struct JobSpec {
    fabric: i32,
    processes: Vec<Process>,
    stats: Option<OsString>,
    /// The soft limit on open files.
    descriptors: Option<u64>,
    setting: Setting,
}

/// What is around a supervisor, or inside its job.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Setting {
    Plain,
    /// An outer launcher started us, and signals our processes itself.
    UnderLauncher,
    AroundGuest,
}

/// A supervisor, as its parent sees it.
pub(super) struct Supervisor {
    child: Child,
    /// Open from the start, since no descriptor may be left later.
    status_file: File,
    /// Inherits the job if the supervisor is killed.
    reaper: Reaper,
}

impl Supervisor {
    /// Starts a supervisor, which starts `processes` with `environment`.
    pub(super) fn spawn(
        folder: &Folder,
        processes: &[Process],
        environment: Vec<(&str, OsString)>,
        stats: Option<&Path>,
        setting: Setting,
    ) -> Result<Self> {
        let spec = JobSpec {
            fabric: Pid::this().as_raw(),
            processes: processes.to_vec(),
            stats: stats.map(Into::into),
            descriptors: limits::programs_descriptors(),
            setting,
        };
        let status_file = fs::write(folder.path().join(SPEC_FILE), serde_json::to_vec(&spec)?)
            .and_then(|()| File::create_new(folder.path().join(STATUS_FILE)))
            .with_context(|| format!("cannot write in {}", folder.path().display()))?;
        let reaper = Reaper::new()?;
        let child = Command::new(env::current_exe().context("cannot find the pioneer program")?)
            .arg("supervise")
            .arg(folder.path())
            .envs(environment)
            .envs(logging::variable())
            .spawn()
            .context("cannot start the job's supervisor")?;
        Ok(Self {
            child,
            status_file,
            reaper,
        })
    }

    /// Has the supervisor pass `signal` on and, unless it is one for the ranks, end the job.
    pub(super) fn signal(&self, signal: Signal) {
        let supervisor = Pid::from_raw(self.child.id().cast_signed());
        if signals::is_for_ranks(signal) && !signals::is_caught(supervisor, signal) {
            user_signals::note_too_early(signal);
        } else {
            reaper::terminate(supervisor, signal);
        }
    }

    /// The job's exit status, once it has ended. This process gets a SIGCHLD when there is one.
    pub(super) fn status(&mut self) -> Result<Option<u8>> {
        let own = self.child.try_wait()?.map(programs::exit_code);
        let mut reported = [0];
        let has_reported = self.status_file.read_exact_at(&mut reported, 0).is_ok();
        Ok(has_reported.then_some(reported[0]).or(own))
    }

    /// Removes the job's folder, and only then kills the supervisor. If this process is killed in
    /// between or before, the supervisor is still there to remove the folder.
    pub(super) fn shut_down(mut self, folder: Folder) {
        if let Ok(Some(_)) = self.child.try_wait() {
            self.reaper.end_descendants();
        }
        drop(folder);
        let _ = self.child.kill().and_then(|()| self.child.wait());
        self.reaper.end_descendants();
    }
}

/// Supervise a job for `pioneer run`
#[derive(clap::Args)]
pub(crate) struct Args {
    folder: PathBuf,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let spec =
        fs::read(args.folder.join(SPEC_FILE)).context("only `pioneer run` starts a supervisor")?;
    let spec: JobSpec = serde_json::from_slice(&spec)?;
    let folder = Folder::lock(args.folder)?;
    limits::set_descriptors(spec.descriptors);
    let fabric = Pid::from_raw(spec.fabric);
    let reaper = Reaper::new()?;
    let (sender, signals) = mpsc::channel();
    signals::forward(sender, |signal| signal)?;
    // If the fabric's process is killed, the counters are written before the job is ended. Ending
    // it can take three seconds, and in a job across machines the outer supervisor kills this one
    // after one. A pipe is written only afterwards, so that a slow reader cannot keep the job alive.
    let mut stats = spec.stats;
    let mut recover_if_orphaned = |job_has_ended: bool| {
        let is_safe = |path: &Path| job_has_ended || !outlet::is_stream(path);
        if let Some(stats) = stats.take_if(|path| getppid() != fabric && is_safe(path.as_ref()))
            && let Err(error) = stats_file::recover(&folder, stats.as_ref())
        {
            note!("{error:#}");
        }
    };
    let outcome = start_job(&spec.processes, fabric, spec.setting).map(|job| match job {
        Some(job) => job.wait(&signals, || recover_if_orphaned(false)),
        None => reaper::killed_by(Signal::SIGTERM),
    });
    recover_if_orphaned(false);
    reaper.end_descendants();
    let status = outcome.unwrap_or_else(|error| {
        note!("{error:#}{}", limits::advice(&error));
        crate::BAD_INPUT
    });
    if fs::write(folder.path().join(STATUS_FILE), [status]).is_err() {
        // The disk is full or the folder is gone. The parent then takes our exit status.
        return Ok(status.into());
    }
    while getppid() == fabric {
        let _ = kill(fabric, Signal::SIGCHLD);
        signals.recv()?;
    }
    note!("the fabric's process was killed, so the job was ended");
    recover_if_orphaned(true);
    Ok(status.into())
}

/// Starts the processes, or returns `None` if the fabric's process has died already.
fn start_job(processes: &[Process], fabric: Pid, setting: Setting) -> Result<Option<Job>> {
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    if getppid() != fabric {
        return Ok(None);
    }
    // The job stays in the terminal's process group. The supervisor takes a group of its own, so
    // that it survives a SIGKILL of the job's group and can clean up.
    let group = getpgrp();
    setpgid(Pid::this(), Pid::this())?;
    let started = processes
        .iter()
        .map(|process| Ok((start(process, processes.len(), group)?, process.rank)));
    Ok(Some(Job {
        running: started.collect::<Result<_>>()?,
        failure: None,
        deadline: None,
        setting,
    }))
}

fn start(process: &Process, ranks: usize, group: Pid) -> Result<Pid> {
    let mut command = Command::new(&process.program);
    command.args(&process.arguments);
    // A group that began outside our PID namespace has the number 0, and cannot be joined.
    if group.as_raw() != 0 {
        command.process_group(group.as_raw());
    }
    if process.rank.is_some() || mpi::is_launcher(process.program.as_ref()) {
        mpi::forget_outer_launcher(&mut command);
    }
    if let Some(rank) = process.rank {
        command.env("PIONEER_RANK", rank.to_string());
        command.env("PIONEER_SIZE", ranks.to_string());
        if rank != 0 {
            command.stdin(Stdio::null());
        }
    }
    let child = command
        .spawn()
        .with_context(|| format!("cannot start {}", process.program.display()))?;
    info!(pid = child.id(), process.rank, ?process.program, ?process.arguments, "started");
    Ok(Pid::from_raw(child.id().cast_signed()))
}

struct Job {
    /// The processes that we started and that still run, with their ranks.
    running: HashMap<Pid, Option<usize>>,
    /// The status of the first that failed.
    failure: Option<u8>,
    deadline: Option<Instant>,
    setting: Setting,
}

impl Job {
    fn wait(mut self, signals: &Receiver<Signal>, mut on_wake: impl FnMut()) -> u8 {
        let is_under_launcher = self.setting == Setting::UnderLauncher;
        while !self.running.is_empty() {
            on_wake();
            let timeout = self.deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(Instant::now())
            });
            match signals.recv_timeout(timeout) {
                Ok(Signal::SIGCHLD) => self.reap(),
                Ok(signal) if signals::is_for_ranks(signal) => {
                    for &process in self.running.keys().filter(|_| !is_under_launcher) {
                        user_signals::pass_on(process, signal);
                    }
                }
                // These two concern the process that got them.
                Ok(Signal::SIGALRM | Signal::SIGXCPU) => self.terminate(Signal::SIGTERM),
                Ok(signal) => self.terminate(signal),
                Err(_) => {
                    info!(left = self.running.len(), "the grace period is over");
                    return self.failure.unwrap_or(reaper::killed_by(Signal::SIGKILL));
                }
            }
        }
        self.failure.unwrap_or(0)
    }

    fn reap(&mut self) {
        while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG))
            && let (Some(pid), Some(code)) = (status.pid(), reaper::exit_code(status))
        {
            let Some(rank) = self.running.remove(&pid) else {
                continue;
            };
            info!(%pid, rank, status = code, "exited");
            if code == 0 || self.failure.is_some() {
                continue;
            }
            let is_the_cause = self.deadline.is_none();
            self.failure = Some(code);
            self.terminate(Signal::SIGTERM);
            match (rank, status) {
                _ if !is_the_cause => {}
                (Some(rank), WaitStatus::Signaled(_, signal, _)) => {
                    note!("rank {rank} was killed by {signal}");
                }
                (Some(rank), _) => note!("rank {rank} exited with status {code}"),
                // A shell keeps quiet about these two as well.
                (None, WaitStatus::Signaled(_, Signal::SIGINT | Signal::SIGPIPE, _)) => {}
                (None, WaitStatus::Signaled(_, signal, _)) => {
                    note!("the job's command was killed by {signal}");
                }
                (None, _) => {}
            }
        }
    }

    fn terminate(&mut self, signal: Signal) {
        info!(%signal, "ending the job");
        let grace = match self.setting {
            Setting::AroundGuest => GUESTS_GRACE_PERIOD,
            _ => GRACE_PERIOD,
        };
        self.deadline.get_or_insert_with(|| Instant::now() + grace);
        for &process in self.running.keys() {
            reaper::terminate(process, signal);
        }
    }
}
