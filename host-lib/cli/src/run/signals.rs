//! Turns signals into messages.

use std::sync::mpsc::Sender;
use std::thread;

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use procfs::process::Process;
use signal_hook::iterator::Signals;
use tracing::debug;

/// Starts a thread that passes SIGCHLD, and each signal that asks us to end, to `sender`.
pub(crate) fn forward<T: Send + 'static>(sender: Sender<T>, wrap: fn(Signal) -> T) -> Result<()> {
    let mut wanted = vec![SIGCHLD, SIGINT, SIGQUIT, SIGTERM];
    if !under_nohup() {
        wanted.push(SIGHUP);
    }
    let mut signals = Signals::new(wanted.into_iter().map(|signal| signal as i32))
        .context("cannot handle signals")?;
    thread::spawn(move || {
        for signal in signals.forever().flat_map(Signal::try_from) {
            debug!(pid = std::process::id(), "received {signal}");
            let _ = sender.send(wrap(signal));
        }
    });
    Ok(())
}

fn under_nohup() -> bool {
    let stat = Process::myself().and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.sigignore & (1 << (SIGHUP as u32 - 1)) != 0)
}
