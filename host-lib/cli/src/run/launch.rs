//! Decides which processes make up a job.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pioneer_fabric::managed::Config;
use pioneer_protocol::nic::MAX_HOSTS;
use serde::{Deserialize, Serialize};

use super::guest::Guest;
use crate::mpi::{self, Family, Mpi};
use crate::programs;

/// The most hosts beyond `-n` that get a NIC. Each takes a share of what a rank holds unreceived.
const MOST_SPARE_HOSTS: usize = 64;

/// One process for the supervisor to start.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Process {
    pub(super) program: OsString,
    pub(super) arguments: Vec<OsString>,
    /// Set when we start the ranks ourselves, and no launcher numbers them.
    pub(super) rank: Option<usize>,
}

/// Consecutive ranks that run one command.
pub(super) struct Group {
    pub(super) ranks: usize,
    pub(super) command: Vec<OsString>,
}

/// How a job is started.
pub(super) struct Launch {
    pub(super) processes: Vec<Process>,
    pub(super) mpi: Option<Mpi>,
    /// Where the processes run, if not on this machine itself.
    pub(super) guest: Option<Guest>,
}

impl Launch {
    /// Plans `ranks` copies of `command`, or without `ranks`, the command once as it is.
    pub(super) fn plan(
        command: &[OsString],
        ranks: Option<usize>,
        launcher: Option<&Path>,
    ) -> Result<Self> {
        let mpi = check_command(command, ranks.is_some())?;
        let process = |rank| Process {
            program: command[0].clone(),
            arguments: command[1..].to_vec(),
            rank,
        };
        let processes = match ranks {
            None => vec![process(None)],
            Some(ranks) => match choose_launcher(launcher, mpi.as_ref())? {
                Some((launcher, family)) => {
                    let options = family.local_arguments(ranks).into_iter().map(Into::into);
                    let tuning = mpi.iter().flat_map(|mpi| mpi.crowded_arguments(ranks));
                    let options = options.chain(tuning.map(Into::into));
                    vec![Process {
                        program: launcher.into(),
                        arguments: options.chain(command.iter().cloned()).collect(),
                        rank: None,
                    }]
                }
                None => (0..ranks).map(Some).map(process).collect(),
            },
        };
        Ok(Self {
            processes,
            mpi,
            guest: None,
        })
    }

    /// Plans ranks that use no MPI, and may each run another program.
    pub(super) fn of_groups(groups: &[Group]) -> Result<Self> {
        check_command(&groups[0].command, true)?;
        let commands = groups
            .iter()
            .flat_map(|group| std::iter::repeat_n(&group.command, group.ranks));
        let processes = commands.enumerate().map(|(rank, command)| Process {
            program: command[0].clone(),
            arguments: command[1..].to_vec(),
            rank: Some(rank),
        });
        Ok(Self {
            processes: processes.collect(),
            mpi: None,
            guest: None,
        })
    }

    /// What the supervisor starts on this machine, for the job that has `folder`.
    pub(super) fn local_processes(&self, folder: &Path) -> Result<Vec<Process>> {
        Ok(match self.guest {
            Some(guest) => vec![guest.around(&self.processes, folder)?],
            None => self.processes.clone(),
        })
    }

    /// Gives NICs to hosts that `-n` leaves over, for the processes that an MPI may spawn. On boards
    /// each would take a serial port.
    pub(super) fn keep_spare_hosts(&self, config: &mut Config) {
        let has_launcher = self.processes.iter().all(|process| process.rank.is_none());
        if has_launcher && !config.boards.are_external() {
            let left_over = config.topology.hosts().len().saturating_sub(config.hosts);
            config.spare_hosts = left_over
                .min(MOST_SPARE_HOSTS)
                .min(MAX_HOSTS.saturating_sub(config.hosts));
            config.hosts += config.spare_hosts;
        }
    }

    /// What may explain that the job sent nothing through the fabric.
    pub(super) fn no_traffic_hint(&self) -> &'static str {
        if self.processes.iter().any(|process| process.rank.is_some()) {
            "no MPI was found in the program; if it loads one, name its mpiexec with --launcher"
        } else {
            "its MPI may have used a transport of its own, which `pioneer doctor` checks"
        }
    }
}

/// The launcher that starts ranks on other machines. Any will do for a program with no MPI.
pub(super) fn remote_launcher(
    mpi: Option<&Mpi>,
    named: Option<&Path>,
) -> Result<(PathBuf, Family)> {
    let any = programs::find("mpiexec").filter(|_| mpi.is_none());
    choose_launcher(named.or(any.as_deref()), mpi)?
        .context("several machines need an MPI's launcher; install MPICH, or give --launcher")
}

/// Checks that `command` can run on Pioneer, and finds its MPI.
pub(super) fn check_command(command: &[OsString], is_a_rank: bool) -> Result<Option<Mpi>> {
    let name = command.first().context("name a program to run")?;
    let program = programs::require(name.as_ref())?;
    ensure!(
        !(is_a_rank && mpi::is_launcher(&program)),
        "{} is a launcher, and -n would start one for each rank; leave out one of the two",
        name.display()
    );
    let mpi = Mpi::of_command(command);
    if let Some(mpi) = &mpi {
        mpi.check_loads_providers()?;
        let family = mpi::is_launcher(&program).then(|| Family::of_launcher(&program));
        if let Some(family) = family.flatten().filter(|&family| family != mpi.family()) {
            let name = name.display();
            note!(
                "warning: {name} belongs to {family}, but the program uses {mpi}; -n picks the right one"
            );
        }
    }
    Ok(mpi)
}

fn choose_launcher(named: Option<&Path>, mpi: Option<&Mpi>) -> Result<Option<(PathBuf, Family)>> {
    let Some(named) = named else {
        return mpi
            .map(|mpi| Ok((mpi.launcher()?, mpi.family())))
            .transpose();
    };
    let launcher = programs::require(named)?;
    let family = Family::of_launcher(&launcher).with_context(|| {
        let named = named.display();
        format!(
            "{named} is neither MPICH's nor Open MPI's launcher; leave out -n and put it after --"
        )
    })?;
    if let Some(mpi) = mpi {
        ensure!(
            mpi.family() == family,
            "{} belongs to {family}, but the program uses {mpi}; leave out --launcher",
            named.display()
        );
    }
    Ok(Some((launcher, family)))
}
