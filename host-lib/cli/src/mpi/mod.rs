//! The MPIs that run on Pioneer: telling them apart, and what each needs.

mod detect;
mod environment;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};

pub(crate) use self::environment::environment;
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

    /// The launcher's arguments that fill each machine's slots in turn, and hand on `variables`.
    pub(crate) fn remote_arguments<'a>(
        self,
        slots: &[(&str, usize)],
        variables: impl Iterator<Item = &'a str>,
    ) -> Vec<String> {
        let hosts: Vec<_> = slots
            .iter()
            .map(|(host, ranks)| format!("{host}:{ranks}"))
            .collect();
        let hosts = hosts.join(",");
        let arguments = match self {
            // Hydra hands on the whole environment.
            Self::Mpich => vec!["-hosts", &hosts],
            Self::OpenMpi => {
                let mut arguments = vec!["--allow-run-as-root", "--host", &hosts];
                arguments.extend(["--map-by", "slot", "--bind-to", "none"]);
                for name in variables {
                    arguments.extend(["-x", name]);
                }
                arguments
            }
        };
        arguments.into_iter().map(str::to_owned).collect()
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
        let bytes = fs::read(&self.library).unwrap_or_default();
        let has = |text: &str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
        has("fi_prov_ini") || has("libfabric.so")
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
