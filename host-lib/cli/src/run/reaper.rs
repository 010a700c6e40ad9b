//! Ends every process that a job started, however deep, and no other.
//!
//! A subreaper inherits its descendants' orphans. So it need only kill its own children, again
//! and again, and their ids cannot pass to a stranger before it has waited for them.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// How long a process that outlives its launcher has to tidy up.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Fields of `/proc/PID/stat`, counted from the one after the name.
const STATE: usize = 0;
const PARENT: usize = 1;

/// This process, as the parent of its descendants' orphans.
pub(super) struct Reaper {
    /// Children from before the job, such as the `tee` of a shell's `> >(tee log)`.
    spared: HashSet<Pid>,
}

impl Reaper {
    pub(super) fn new() -> Result<Self> {
        prctl::set_child_subreaper(true).context("cannot become the job's subreaper")?;
        Ok(Self { spared: children() })
    }

    /// Asks whatever is left to end, and soon insists.
    pub(super) fn end_descendants(&self) {
        let deadline = Instant::now() + LAST_WORDS;
        let mut asked = HashSet::new();
        loop {
            let left = &children() - &self.spared;
            if left.is_empty() {
                return;
            }
            for &child in &left {
                if Instant::now() >= deadline {
                    let _ = kill(child, Signal::SIGKILL);
                } else if asked.insert(child) {
                    ask_to_end(child, Signal::SIGTERM);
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
pub(super) fn ask_to_end(process: Pid, signal: Signal) {
    let _ = kill(process, signal);
    let _ = kill(process, Signal::SIGCONT);
}

/// Whether a process, which need not be our child, has exited.
pub(super) fn has_ended(process: Pid) -> bool {
    stat_field(process, STATE).is_none_or(|state| state == "Z")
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

fn children() -> HashSet<Pid> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(Pid::from_raw)
        .filter(|&process| stat_field(process, PARENT) == Some(Pid::this().to_string()))
        .collect()
}

fn stat_field(process: Pid, field: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name, in brackets, may hold anything.
    let stat = String::from_utf8_lossy(&stat);
    Some(
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(field)?
            .to_owned(),
    )
}
