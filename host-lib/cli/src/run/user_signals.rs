//! Getting SIGUSR1 and SIGUSR2 to the ranks, which programs use to ask for a checkpoint.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use super::{reaper, signals};
use crate::mpi::is_launcher;

/// Sends `signal` to a rank or a launcher, or past a script that would die of it to its launchers.
pub(super) fn pass_on(process: Pid, signal: Signal) {
    match launchers_from(process) {
        launchers if launchers.is_empty() || signals::is_caught(process, signal) => {
            deliver(process, signal);
        }
        launchers => launchers.into_iter().for_each(|it| deliver(it, signal)),
    }
}

/// `process` if it is a launcher, or else the outermost launchers among its descendants.
fn launchers_from(process: Pid) -> Vec<Pid> {
    let words = Process::new(process.as_raw()).and_then(|process| process.cmdline());
    if words.is_ok_and(|words| (words.first()).is_some_and(|name| is_launcher(name.as_ref()))) {
        return vec![process];
    }
    let children = reaper::children_of(process).into_iter();
    children.flat_map(launchers_from).collect()
}

fn deliver(process: Pid, signal: Signal) {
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
