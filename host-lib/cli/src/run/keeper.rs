//! The keeper: a small process between the fabric's process and the job.
//!
//! It starts the job, ends all of it when one part fails or when told to, and reports the job's
//! status. It stays until it is dismissed, so that whenever the fabric's process is killed, the
//! keeper is there to do that one's tidying up.

use std::collections::HashMap;
use std::ffi::OsString;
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

use super::launch::Process;
use super::reaper::{self, Reaper};
use super::{signals, stats_file};
use crate::folder::Folder;
use crate::{logging, programs};

/// How long a job has to end by itself once it is asked to.
const GRACE: Duration = Duration::from_secs(2);
const ORDERS: &str = "orders.json";
/// One byte: the job's exit status.
const REPORT: &str = "status";

/// What the fabric's process leaves in the job's folder for the keeper.
#[derive(Serialize, Deserialize)]
struct Orders {
    fabric: i32,
    processes: Vec<Process>,
    stats: Option<OsString>,
}

/// A keeper, as its parent sees it.
pub(super) struct Keeper {
    child: Child,
    report: PathBuf,
    /// Inherits the job if the keeper is killed.
    reaper: Reaper,
}

impl Keeper {
    /// Starts a keeper, which starts `processes` with `environment`.
    pub(super) fn spawn(
        folder: &Folder,
        processes: &[Process],
        environment: Vec<(&str, OsString)>,
        stats: Option<&Path>,
    ) -> Result<Self> {
        let orders = Orders {
            fabric: Pid::this().as_raw(),
            processes: processes.to_vec(),
            stats: stats.map(Into::into),
        };
        fs::write(folder.path().join(ORDERS), serde_json::to_vec(&orders)?)
            .with_context(|| format!("cannot write in {}", folder.path().display()))?;
        let reaper = Reaper::new()?;
        let child = Command::new(env::current_exe().context("cannot find the pioneer program")?)
            .arg("keep")
            .arg(folder.path())
            .envs(environment)
            .envs(logging::variable())
            .spawn()
            .context("cannot start the job's keeper")?;
        let report = folder.path().join(REPORT);
        Ok(Self {
            child,
            report,
            reaper,
        })
    }

    /// Has the keeper pass `signal` on, and end the job.
    pub(super) fn signal(&self, signal: Signal) {
        reaper::ask_to_end(Pid::from_raw(self.child.id().cast_signed()), signal);
    }

    /// The job's exit status, once it has ended. A SIGCHLD says when to ask.
    pub(super) fn status(&mut self) -> Result<Option<u8>> {
        let own = self.child.try_wait()?.map(programs::exit_code);
        let reported = fs::read(&self.report).unwrap_or_default();
        Ok(reported.first().copied().or(own))
    }

    /// Removes the job's folder and ends the keeper, in an order that a kill cannot spoil.
    pub(super) fn dismiss(mut self, folder: Folder) {
        if let Ok(Some(_)) = self.child.try_wait() {
            self.reaper.end_descendants();
        }
        drop(folder);
        let _ = self.child.kill().and_then(|()| self.child.wait());
        self.reaper.end_descendants();
    }
}

/// Keep a job for `pioneer run`
#[derive(clap::Args)]
pub(crate) struct Args {
    folder: PathBuf,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let orders =
        fs::read(args.folder.join(ORDERS)).context("only `pioneer run` starts a keeper")?;
    let orders: Orders = serde_json::from_slice(&orders)?;
    let folder = Folder::claim(args.folder)?;
    let fabric = Pid::from_raw(orders.fabric);
    let reaper = Reaper::new()?;
    let (sender, signals) = mpsc::channel();
    signals::forward(sender, |signal| signal)?;
    // Ending the job takes seconds, and the keeper of a job across machines waits only for one.
    // So the counters go first, unless a pipe's reader could keep the job alive by that.
    let mut stats = orders.stats;
    let mut rescue_if_orphaned = |job_has_ended: bool| {
        let is_safe = |path: &Path| job_has_ended || !stats_file::is_stream(path);
        if let Some(stats) = stats.take_if(|path| getppid() != fabric && is_safe(path.as_ref()))
            && let Err(error) = stats_file::rescue(&folder, stats.as_ref())
        {
            note!("{error:#}");
        }
    };
    let outcome = start_job(&orders.processes, fabric).map(|job| match job {
        Some(job) => job.wait(&signals, || rescue_if_orphaned(false)),
        None => reaper::killed_by(Signal::SIGTERM),
    });
    rescue_if_orphaned(false);
    reaper.end_descendants();
    let status = outcome.unwrap_or_else(|error| {
        note!("{error:#}");
        crate::BAD_INPUT
    });
    if fs::write(folder.path().join(REPORT), [status]).is_err() {
        // The disk is full or the folder is gone. Our own exit status carries the news.
        return Ok(status.into());
    }
    while getppid() == fabric {
        let _ = kill(fabric, Signal::SIGCHLD);
        signals.recv()?;
    }
    note!("the fabric's process was killed, so the job was ended");
    rescue_if_orphaned(true);
    Ok(status.into())
}

/// There is no job if the fabric's process has gone already.
fn start_job(processes: &[Process], fabric: Pid) -> Result<Option<Job>> {
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    if getppid() != fabric {
        return Ok(None);
    }
    // The job stays in the terminal's process group. We leave, to outlive a kill of that group.
    let group = getpgrp();
    setpgid(Pid::this(), Pid::this())?;
    let started = processes
        .iter()
        .map(|process| Ok((start(process, processes.len(), group)?, process.rank)));
    Ok(Some(Job {
        running: started.collect::<Result<_>>()?,
        failure: None,
        deadline: None,
    }))
}

fn start(process: &Process, ranks: usize, group: Pid) -> Result<Pid> {
    let mut command = Command::new(&process.program);
    command.args(&process.arguments);
    // A group that began outside our PID namespace has the number 0, and cannot be joined.
    if group.as_raw() != 0 {
        command.process_group(group.as_raw());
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
    Ok(Pid::from_raw(child.id().cast_signed()))
}

struct Job {
    /// The processes that we started and that still run, with their ranks.
    running: HashMap<Pid, Option<usize>>,
    /// The status of the first that failed.
    failure: Option<u8>,
    deadline: Option<Instant>,
}

impl Job {
    fn wait(mut self, signals: &Receiver<Signal>, mut on_waking: impl FnMut()) -> u8 {
        while !self.running.is_empty() {
            on_waking();
            let patience = self.deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(Instant::now())
            });
            match signals.recv_timeout(patience) {
                Ok(Signal::SIGCHLD) => self.reap(),
                Ok(signal) => self.ask_to_end(signal),
                Err(_) => return self.failure.unwrap_or(reaper::killed_by(Signal::SIGKILL)),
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
            if code == 0 || self.failure.is_some() {
                continue;
            }
            if let (Some(rank), None) = (rank, self.deadline) {
                match status {
                    WaitStatus::Signaled(_, signal, _) => {
                        note!("rank {rank} was killed by {signal}");
                    }
                    _ => note!("rank {rank} exited with status {code}"),
                }
            }
            self.failure = Some(code);
            self.ask_to_end(Signal::SIGTERM);
        }
    }

    fn ask_to_end(&mut self, signal: Signal) {
        self.deadline.get_or_insert_with(|| Instant::now() + GRACE);
        for &process in self.running.keys() {
            reaper::ask_to_end(process, signal);
        }
    }
}
