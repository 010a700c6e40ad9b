//! The keeper: a small process between the fabric's process and the job.
//!
//! It starts the job, ends all of it when one part fails or when told to, and exits with the
//! job's status. If the fabric's process is killed, it also does that one's tidying up.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, fs, mem};

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, getppid, setpgid};
use serde::{Deserialize, Serialize};

use super::launch::Process;
use super::reaper::{self, Reaper};
use super::{signals, stats_file};
use crate::folder::Folder;

/// How long a job has to end by itself once it is asked to.
const GRACE: Duration = Duration::from_secs(2);
const ORDERS: &str = "orders.json";

/// What the fabric's process leaves in the job's folder for the keeper.
#[derive(Serialize, Deserialize)]
struct Orders {
    fabric: i32,
    processes: Vec<Process>,
    stats: Option<OsString>,
}

/// A keeper, as its parent sees it.
pub(super) struct Keeper(Child);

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
        Command::new(env::current_exe().context("cannot find the pioneer program")?)
            .arg("keep")
            .arg(folder.path())
            .envs(environment)
            .spawn()
            .map(Self)
            .context("cannot start the job's keeper")
    }

    /// Has the keeper pass `signal` on, and end the job.
    pub(super) fn signal(&self, signal: Signal) {
        reaper::ask_to_end(Pid::from_raw(self.0.id().cast_signed()), signal);
    }

    /// The job's exit status, once it has ended.
    pub(super) fn status(&mut self) -> Result<Option<u8>> {
        let code =
            |status: ExitStatus| status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(self.0.try_wait()?.and_then(code).map(|code| code as u8))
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
    let outcome = keep(&orders.processes, fabric);
    reaper.end_descendants();
    if getppid() == fabric {
        // The fabric still runs in the folder, and will remove it.
        mem::forget(folder);
    } else {
        if let Some(stats) = &orders.stats {
            stats_file::rescue(&folder, stats.as_ref())?;
        }
        drop(folder);
        note!("the fabric's process was killed, so the job was ended");
    }
    outcome.map(ExitCode::from)
}

fn keep(processes: &[Process], fabric: Pid) -> Result<u8> {
    let (sender, signals) = mpsc::channel();
    signals::forward(sender, |signal| signal)?;
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    if getppid() != fabric {
        return Ok(reaper::killed_by(Signal::SIGTERM));
    }
    // The job stays in the terminal's process group. We leave, to outlive a kill of that group.
    let group = getpgrp();
    setpgid(Pid::this(), Pid::this())?;
    let started = processes
        .iter()
        .map(|process| Ok((start(process, processes.len(), group)?, process.rank)));
    let job = Job {
        running: started.collect::<Result<_>>()?,
        failure: None,
        deadline: None,
    };
    Ok(job.wait(&signals))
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
    fn wait(mut self, signals: &Receiver<Signal>) -> u8 {
        while !self.running.is_empty() {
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
