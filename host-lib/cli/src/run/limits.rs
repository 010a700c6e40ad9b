//! What the system lets a job have, and the advice when that is too little.
//!
//! A fabric needs a descriptor for each rank and for each pair that talks across machines, so it
//! takes all it may. Programs keep the user's limit, which `select` depends on, unless their
//! launcher could not start them under it.

use std::io;
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The descriptors of a process that has no rank yet.
const BASE_DESCRIPTORS: u64 = 16;
/// A launcher holds at least a rank's two outputs and its socket, and for a while their other ends.
const LAUNCHERS_LEAST_PER_RANK: u64 = 3;
const LAUNCHERS_MOST_PER_RANK: u64 = 6;
const LAUNCHERS_BASE: u64 = 64;

static PROGRAMS_LIMIT: OnceLock<Option<u64>> = OnceLock::new();

/// Refuses a job that the hard limit on open files has no room for, and gives its launcher room.
pub(super) fn plan_descriptors(ranks: usize, has_launcher: bool) -> Result<()> {
    let (Rlimit { current, maximum }, ranks) = (getrlimit(Resource::Nofile), ranks as u64);
    let per_rank = if has_launcher {
        LAUNCHERS_LEAST_PER_RANK
    } else {
        1
    };
    let (least, hard) = (BASE_DESCRIPTORS + per_rank * ranks, maximum.unwrap_or(!0));
    ensure!(
        least <= hard,
        "{ranks} ranks need at least {least} open files, and the hard limit is {hard}; raise \
         `ulimit -Hn`, or lower -n"
    );
    if has_launcher {
        let enough = hard.min(LAUNCHERS_BASE + LAUNCHERS_MOST_PER_RANK * ranks);
        PROGRAMS_LIMIT.get_or_init(|| current.map(|soft| soft.max(enough)));
    }
    Ok(())
}

/// The soft limit on open files for the job's programs. `None` is no limit.
pub(super) fn programs_descriptors() -> Option<u64> {
    *PROGRAMS_LIMIT.get_or_init(|| getrlimit(Resource::Nofile).current)
}

/// Raises this process's soft limit on open files to the hard one.
pub(super) fn raise_descriptors() {
    programs_descriptors();
    set_descriptors(getrlimit(Resource::Nofile).maximum);
}

pub(super) fn set_descriptors(current: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where this is forbidden the job may still fit, and running out is reported then.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Tries the newest thing that a fabric needs of Linux. Some older versions have been given it.
pub(super) fn check_kernel() -> Result<()> {
    let file = memfd_create("probe", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
    if let Err(Errno::NOSYS | Errno::INVAL) =
        file.and_then(|file| fcntl_add_seals(file, SealFlags::FUTURE_WRITE))
    {
        bail!(
            "a job needs Linux 5.1 or later: this kernel cannot seal shared memory against \
             writing (F_SEAL_FUTURE_WRITE)"
        );
    }
    Ok(())
}

/// The user's limits that can have caused `error`, as a clause to end its message. Often empty.
pub(crate) fn advice(error: &anyhow::Error) -> String {
    let cause = error.chain().find_map(|cause| cause.downcast_ref());
    let limits: &[_] = match cause.and_then(|cause: &io::Error| Errno::from_io_error(cause)) {
        Some(Errno::FBIG) => &[(Resource::Fsize, 'f')],
        Some(Errno::MFILE) => &[(Resource::Nofile, 'n')],
        Some(Errno::NOMEM) => &[(Resource::As, 'v'), (Resource::Data, 'd')],
        // What a thread that cannot be started gives, for want of either.
        Some(Errno::AGAIN) => &[(Resource::As, 'v'), (Resource::Nproc, 'u')],
        _ => &[],
    };
    let set = limits
        .iter()
        .filter(|(resource, _)| getrlimit(*resource).current.is_some());
    let names: Vec<_> = set.map(|(_, flag)| format!("`ulimit -{flag}`")).collect();
    match names[..] {
        [] => String::new(),
        _ => format!("; raise {}", names.join(" or ")),
    }
}
