//! Ends every process that a job started, however deep, and no other.
//!
//! A subreaper becomes the parent of every orphan among its descendants. So killing its children
//! until it has none ends them all. The kernel does not reuse a child's id before its parent has
//! waited for it, so no signal can reach an unrelated process.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};
use tracing::debug;

/// The time between SIGTERM and SIGKILL, for a process that outlives its launcher.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

/// This process, as the parent of its descendants' orphans.
pub(super) struct Reaper {
    /// Children from before the job, such as the `tee` of a shell's `> >(tee log)`.
    preexisting: HashSet<Pid>,
}

impl Reaper {
    pub(super) fn new() -> Result<Self> {
        prctl::set_child_subreaper(true).context("cannot become the job's subreaper")?;
        Ok(Self {
            preexisting: children_of(Pid::this()),
        })
    }

    /// Sends SIGTERM to every descendant, and SIGKILL to those left after [`KILL_TIMEOUT`]. Returns
    /// once all have gone.
    pub(super) fn end_descendants(&self) {
        let deadline = Instant::now() + KILL_TIMEOUT;
        let mut asked = HashSet::new();
        loop {
            let left = &children_of(Pid::this()) - &self.preexisting;
            if left.is_empty() {
                return;
            }
            for &child in &left {
                if Instant::now() >= deadline {
                    debug!(pid = %child, "sending SIGKILL");
                    let _ = kill(child, Signal::SIGKILL);
                } else if asked.insert(child) {
                    terminate(child, Signal::SIGTERM);
                }
            }
            thread::sleep(Duration::from_millis(5));
            for child in left {
                let _ = waitpid(child, Some(WaitPidFlag::WNOHANG));
            }
        }
    }
}

/// Sends a signal, and wakes the process in case it is stopped.
pub(super) fn terminate(process: Pid, signal: Signal) {
    debug!(pid = %process, "sending {signal}");
    let _ = kill(process, signal);
    let _ = kill(process, Signal::SIGCONT);
}

/// Whether a process, which need not be our child, has exited.
pub(super) fn has_ended(process: Pid) -> bool {
    let stat = Process::new(process.as_raw()).and_then(|process| process.stat());
    stat.ok().is_none_or(|stat| stat.state == 'Z')
}

/// The exit status that a shell would report for a process that has ended.
pub(super) fn exit_code(status: WaitStatus) -> Option<u8> {
    match status {
        WaitStatus::Exited(_, code) => Some(code as u8),
        WaitStatus::Signaled(_, signal, _) => Some(killed_by(signal)),
        _ => None,
    }
}

pub(super) fn killed_by(signal: Signal) -> u8 {
    128 + signal as u8
}

pub(super) fn children_of(parent: Pid) -> HashSet<Pid> {
    let processes = all_processes().into_iter().flatten().flatten();
    processes
        .flat_map(|process| process.stat())
        .filter(|stat| stat.ppid == parent.as_raw())
        .map(|stat| Pid::from_raw(stat.pid))
        .collect()
}
