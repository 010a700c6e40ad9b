//! Getting SIGUSR1 and SIGUSR2 to the ranks, which programs use to ask for a checkpoint.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use super::{reaper, signals};

/// Sends `signal` to a rank, or to a launcher for all its ranks.
pub(super) fn pass_on(process: Pid, signal: Signal) {
    let mut receivers = vec![process];
    // MPICH's launcher dies of SIGUSR2, so that one goes past it to the children of its proxies.
    if runs(process, "mpiexec.hydra") && !signals::is_caught(process, signal) {
        let proxies = reaper::children_of(process);
        if !proxies.iter().all(|&proxy| runs(proxy, "hydra_pmi_proxy")) {
            return note!("warning: MPICH's launcher cannot pass {signal} to other machines");
        }
        let ranks = proxies.into_iter().flat_map(reaper::children_of);
        // A proxy gives each rank a process group, and signals all of it.
        receivers = ranks.map(|rank| Pid::from_raw(-rank.as_raw())).collect();
        if receivers.is_empty() {
            note_too_early(signal);
        }
    }
    for receiver in receivers {
        let _ = kill(receiver, signal);
    }
}

pub(super) fn note_too_early(signal: Signal) {
    note!("warning: {signal} came before the ranks had started, and is dropped");
}

fn runs(process: Pid, program: &str) -> bool {
    let path = Process::new(process.as_raw()).and_then(|process| process.exe());
    path.is_ok_and(|path| path.ends_with(program))
}
