//! The launcher that started this rank, and what it tells of the job.

use std::env;

use procfs::process::Process;

use super::slurm::Step;

pub(super) enum Launcher {
    Slurm(Step),
    /// An MPI's launcher, with a name for the job that all its ranks see.
    Mpi(String),
    /// Something else, such as a script that sets each rank's number.
    Unknown,
}

impl Launcher {
    /// The innermost launcher. An MPI's may itself have been started by `srun`.
    pub(super) fn of(rank: usize) -> Self {
        if env::var_os("PIONEER_RANK").is_some() {
            Self::Unknown
        } else if let Some(name) = hydra_job() {
            Self::Mpi(format!("hydra {name}"))
        } else if env::var_os("OMPI_COMM_WORLD_RANK").is_some() {
            env::var("PMIX_NAMESPACE").map_or(Self::Unknown, |id| Self::Mpi(format!("pmix {id}")))
        } else if env::var_os("MPI_LOCALRANKID").is_some() {
            Self::Unknown
        } else {
            Step::of(rank).map_or(Self::Unknown, Self::Slurm)
        }
    }

    /// What tells this job from every other that is running.
    pub(super) fn job_name(&self) -> Option<String> {
        match self {
            Self::Slurm(step) => Some(step.name()),
            Self::Mpi(name) => Some(name.clone()),
            Self::Unknown => None,
        }
    }
}

/// Hydra puts no job id in the environment, but each of its proxies is told where `mpiexec` listens.
fn hydra_job() -> Option<String> {
    env::var_os("PMI_RANK")?;
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    std::iter::successors(Process::myself().ok(), parent).find_map(|process| {
        let words = process.cmdline().ok()?;
        words.first().filter(|name| name.ends_with("pmi_proxy"))?;
        let mut rest = words
            .into_iter()
            .skip_while(|word| word != "--control-port");
        rest.nth(1)
    })
}
