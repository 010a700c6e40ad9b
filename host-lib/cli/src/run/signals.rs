//! Turns signals into messages.

use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, process, thread};

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{
    self, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ,
};
use nix::unistd::Pid;
use procfs::process::{Process, Status};
use signal_hook::iterator::Signals;
use tracing::debug;

use super::{limits, reaper};

/// How long after a signal a job's end may take, whatever holds it up.
const LONGEST_ENDING: Duration = Duration::from_secs(15);

static ENDING: OnceLock<Signal> = OnceLock::new();

/// The first signal that has asked this process to end.
pub(crate) fn ending() -> Option<Signal> {
    ENDING.get().copied()
}

/// Ends the waits for readers, as if `signal` had come.
pub(super) fn begin_ending(signal: Signal) {
    ENDING.get_or_init(|| signal);
}

/// Whether `signal` is meant for the ranks, as to ask for a checkpoint, and ends nothing.
pub(crate) fn is_for_ranks(signal: Signal) -> bool {
    matches!(signal, SIGUSR1 | SIGUSR2)
}

/// Has a write past `ulimit -f` fail, where it would kill this process. Unlike ignoring the
/// signal, catching it is not inherited.
pub(crate) fn survive_file_size_limit() -> Result<()> {
    signal_hook::flag::register(SIGXFSZ as i32, Arc::default()).context("cannot handle signals")?;
    Ok(())
}

/// Starts a thread that passes to `sender` SIGCHLD, the signals for the ranks, and each signal that
/// asks us to end.
pub(crate) fn forward<T: Send + 'static>(sender: Sender<T>, wrap: fn(Signal) -> T) -> Result<()> {
    let mut wanted = vec![SIGCHLD, SIGUSR1, SIGUSR2];
    wanted.extend([SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGXCPU]);
    let is_under_nohup = is_in_mask(Pid::this(), SIGHUP, |status| status.sigign);
    wanted.extend((!is_under_nohup).then_some(SIGHUP));
    let mut signals = Signals::new(wanted.into_iter().map(|signal| signal as i32))
        .context("cannot handle signals")?;
    let pass_on = move || {
        for signal in signals.forever().flat_map(Signal::try_from) {
            if signal != SIGCHLD && !is_for_ranks(signal) {
                begin_ending(signal);
            }
            let _ = sender.send(wrap(signal));
            // Until then a stalled log could keep this thread from the signal that ends the wait.
            if ending().is_some() {
                debug!(pid = process::id(), "received {signal}");
            }
        }
    };
    (thread::Builder::new().spawn(pass_on)).context("cannot start a thread")?;
    Ok(())
}

/// Has a signal end this process even if it is stuck, as on a file whose server is down. The
/// supervisor then ends the job.
pub(super) fn bound_the_ending(folder: &Path) -> Result<()> {
    let folder = folder.to_owned();
    let enforce = move || {
        let signal = *ENDING.wait();
        thread::sleep(LONGEST_ENDING);
        note!(
            "still stuck {} s after {signal}, so the counters or the capture may be incomplete",
            LONGEST_ENDING.as_secs()
        );
        let _ = fs::remove_dir_all(folder);
        process::exit(reaper::killed_by(signal).into());
    };
    (thread::Builder::new().spawn(enforce)).context("cannot start a thread")?;
    Ok(())
}

/// Gives a job that a signal has ended that signal's status, even if a file could not be written.
pub(super) fn keep_status(outcome: Result<ExitCode>) -> Result<ExitCode> {
    match (outcome, ending()) {
        (Err(error), Some(signal)) => {
            note!("{error:#}{}", limits::advice(&error));
            Ok(reaper::killed_by(signal).into())
        }
        (outcome, _) => outcome,
    }
}

/// Says why the job ends, since a signal need not have come from the user.
pub(super) fn announce(signal: Signal) {
    match signal {
        SIGXCPU => note!("ending the job: the fabric has used up its `ulimit -t`"),
        _ => note!("ending the job on {signal}"),
    }
}

/// Whether `process` has a handler for `signal`.
pub(super) fn is_caught(process: Pid, signal: Signal) -> bool {
    is_in_mask(process, signal, |status| status.sigcgt)
}

fn is_in_mask(process: Pid, signal: Signal, mask: fn(&Status) -> u64) -> bool {
    let status = Process::new(process.as_raw()).and_then(|process| process.status());
    status.is_ok_and(|status| mask(&status) & (1 << (signal as u32 - 1)) != 0)
}
