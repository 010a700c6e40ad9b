//! The MPIs that run on Pioneer: telling them apart, and what each needs.

mod crowded;
mod detect;
mod environment;
pub(crate) mod trial;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs};

use anyhow::{Context, Result, bail, ensure};

pub(crate) use self::environment::{environment, forget_outer_launcher};
use crate::programs::{self, file_name};

/// MPIs of one family share their launcher's options and their variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Mpich,
    OpenMpi,
}

impl Family {
    /// The family of a launcher, by what it says of itself.
    pub(crate) fn of_launcher(launcher: &Path) -> Option<Self> {
        let version = programs::output(Command::new(launcher).arg("--version"))?;
        if version.contains("HYDRA") || version.contains("Intel(R) MPI") {
            Some(Self::Mpich)
        } else if version.contains("Open MPI") || version.contains("OpenRTE") {
            Some(Self::OpenMpi)
        } else {
            None
        }
    }

    /// The launcher's arguments that start `ranks` processes on this machine, over loopback.
    pub(crate) fn local_arguments(self, ranks: usize) -> Vec<String> {
        let place = match self {
            Self::Mpich => "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -iface lo".into(),
            Self::OpenMpi => {
                // With the true number of slots, Open MPI knows when ranks share cores.
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                format!("--host localhost:{cores} --oversubscribe")
            }
        };
        let arguments = format!("{place} -n {ranks}");
        arguments.split(' ').map(str::to_owned).collect()
    }

    /// The launcher's arguments that start one rank on each of `hosts`, and hand on `variables`.
    /// Each of `programs` is a number of ranks and their command.
    pub(crate) fn remote_arguments(
        self,
        mut hosts: &[&str],
        programs: impl Iterator<Item = (usize, Vec<OsString>)>,
        variables: &[&str],
    ) -> Vec<OsString> {
        let common = match self {
            // Hydra hands on the whole environment.
            Self::Mpich => format!("-hosts {}", host_slots(hosts)),
            Self::OpenMpi => {
                "--allow-run-as-root --map-by slot --bind-to none --oversubscribe".into()
            }
        };
        let mut arguments: Vec<OsString> = common.split(' ').map(Into::into).collect();
        for (at, (ranks, command)) in programs.enumerate() {
            arguments.extend((at > 0).then(|| ":".into()));
            let own = hosts.split_off(..ranks).unwrap_or_default();
            if self == Self::OpenMpi {
                // Open MPI 4 applies these to one program only.
                arguments.extend(["--host".into(), host_slots(own).into()]);
                arguments.extend(
                    variables
                        .iter()
                        .flat_map(|&name| ["-x".into(), name.into()]),
                );
            }
            arguments.extend(["-n".into(), ranks.to_string().into()]);
            arguments.extend(command);
        }
        arguments
    }

    /// Names that only this family's launcher has.
    fn launcher_names(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["mpiexec.hydra"],
            Self::OpenMpi => &["mpirun.openmpi", "orterun"],
        }
    }

    fn launcher_in(self, folder: &Path) -> Option<PathBuf> {
        let mut own = self.launcher_names().iter().map(|name| folder.join(name));
        own.find(|launcher| programs::is_executable(launcher))
            .or_else(|| {
                let common = folder.join("mpiexec");
                (Self::of_launcher(&common) == Some(self)).then_some(common)
            })
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mpich => "MPICH",
            Self::OpenMpi => "Open MPI",
        })
    }
}

/// The host of each rank, as launchers take it: `a:2,b:1`.
pub(crate) fn host_slots(hosts: &[&str]) -> String {
    let runs = hosts.chunk_by(PartialEq::eq);
    let runs: Vec<_> = runs
        .map(|run| format!("{}:{}", run[0], run.len()))
        .collect();
    runs.join(",")
}

/// Whether `program` is some MPI's or scheduler's launcher.
pub(crate) fn is_launcher(program: &Path) -> bool {
    let name = file_name(program).split('.').next().unwrap_or_default();
    ["mpiexec", "mpirun", "orterun", "prterun", "srun"].contains(&name)
}

/// One installed MPI.
#[derive(Debug)]
pub(crate) struct Mpi {
    family: Family,
    /// Its main library, with links followed.
    library: PathBuf,
    /// The libraries that are loaded with it.
    linked: Vec<PathBuf>,
}

impl Mpi {
    pub(crate) fn family(&self) -> Family {
        self.family
    }

    /// What its users call it. Intel's MPI is of MPICH's family.
    pub(crate) fn name(&self) -> String {
        match self.family == Family::Mpich && self.mentions("Intel(R) MPI Library") {
            true => "Intel MPI".to_owned(),
            false => self.family.to_string(),
        }
    }

    /// The launcher that was installed with this MPI, or else one of its family on PATH.
    pub(crate) fn launcher(&self) -> Result<PathBuf> {
        let beside = self.library.ancestors().skip(2).take(4);
        beside
            .map(|prefix| prefix.join("bin"))
            .chain(programs::search_path())
            .find_map(|folder| self.family.launcher_in(&folder))
            .with_context(|| format!("cannot find the launcher of {self}; name it with --launcher"))
    }

    /// Fails, with the way out, if this MPI was built without libfabric.
    pub(crate) fn check_loads_providers(&self) -> Result<()> {
        if self.links("libfabric") {
            return Ok(());
        }
        match self.family {
            Family::Mpich => ensure!(
                self.embeds_libfabric(),
                "{self} was built without libfabric, so it cannot load Pioneer's provider; \
                 use an MPICH built with ch4:ofi (conda-forge's mpich=4.3) or Open MPI"
            ),
            Family::OpenMpi if self.lacks_ofi_component() => bail!(
                "{self} was built without libfabric, so it cannot load Pioneer's provider; \
                 use an Open MPI built with --with-ofi (Debian's is) or conda-forge's mpich=4.3"
            ),
            Family::OpenMpi => {}
        }
        Ok(())
    }

    /// Fails if `srun` has given this MPI no way to find its other ranks. MPICH would then run each
    /// as a job of one, and succeed.
    pub(crate) fn check_started_by_srun(&self) -> Result<()> {
        let is_set = |name| env::var_os(name).is_some();
        let (has_pmi, has_pmix) = (is_set("PMI_FD"), is_set("PMIX_RANK"));
        // Slurm's own PMI library needs no plugin.
        let (is_served, plugin) = match self.family {
            Family::Mpich if self.links("libpmix") => (has_pmi || has_pmix, "pmix"),
            Family::Mpich => (has_pmi || has_pmix && self.mentions("PMIx_Init"), "pmi2"),
            Family::OpenMpi => (has_pmi || has_pmix, "pmix"),
        };
        ensure!(
            is_served
                || is_set("I_MPI_PMI_LIBRARY")
                || self.links("libpmi.")
                || self.links("libslurm"),
            "{self} cannot find its other ranks; start it with `srun --mpi={plugin}`"
        );
        Ok(())
    }

    /// Open MPI 5 replaced the ORTE runtime.
    fn is_open_mpi_4(&self) -> bool {
        self.links("libopen-rte")
    }

    fn links(&self, stem: &str) -> bool {
        let mut names = self.linked.iter().map(|path| file_name(path));
        names.any(|name| name.starts_with(stem))
    }

    /// A library with libfabric built in holds the name of a provider's entry point. One that
    /// loads libfabric at run time holds its file name.
    fn embeds_libfabric(&self) -> bool {
        self.mentions("fi_prov_ini") || self.mentions("libfabric.so")
    }

    fn mentions(&self, text: &str) -> bool {
        let bytes = fs::read(&self.library).unwrap_or_default();
        memchr::memmem::find(&bytes, text.as_bytes()).is_some()
    }

    fn lacks_ofi_component(&self) -> bool {
        let usual = ["openmpi", "openmpi/lib/openmpi3"];
        let plugin = |folder| self.library.with_file_name(folder).join("mca_mtl_ofi.so");
        if usual.into_iter().any(|folder| plugin(folder).exists()) {
            return false;
        }
        // `ompi_info` is slower, but knows every layout. If it cannot run, assume the component.
        let components = self.launcher().ok().and_then(|launcher| {
            programs::output(Command::new(launcher.with_file_name("ompi_info")).arg("--parsable"))
        });
        components.is_some_and(|components| !components.contains("mca:mtl:ofi"))
    }
}

impl fmt::Display for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.family, self.library.display())
    }
}
