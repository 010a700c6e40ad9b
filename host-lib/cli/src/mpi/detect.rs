//! Finds the MPI that a command will really load.

use std::collections::HashSet;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use tracing::{debug, info, trace};

use super::{Family, Mpi};
use crate::programs::{self, file_name};

/// How much of a script is searched for the programs that it starts.
const SCRIPT_BYTES: u64 = 16 * 1024;

/// Loads mpi4py's MPI without starting it, and lists what is then in memory.
const ASK_PYTHON: &str = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; \
                          print(open('/proc/self/maps').read())";

impl Mpi {
    /// The MPI of the first program in `command` that has one. This sees through wrappers such
    /// as `mpiexec`, `valgrind`, `sh -c` and shell scripts, and asks Python about mpi4py.
    /// Failing that, it is the MPI whose library the command names.
    pub(crate) fn of_command(command: &[OsString]) -> Option<Self> {
        let named: Vec<_> = command.iter().filter_map(programs::find).collect();
        let quoted = command.iter().map(|word| word.to_string_lossy().into());
        let scripts = command.iter().filter_map(|word| {
            let path = programs::find(word).unwrap_or_else(|| word.into());
            script_text(&path)
        });
        let mentioned = quoted.chain(scripts).flat_map(|text| programs_in(&text));
        let mut seen = HashSet::new();
        let mpi = (named.into_iter().chain(mentioned))
            .filter(|program| !super::is_launcher(program) && seen.insert(program.clone()))
            .find_map(|program| Self::of_program(&program))
            .or_else(|| {
                command
                    .iter()
                    .find_map(|word| Self::of_library(word.as_ref()))
            });
        match &mpi {
            Some(mpi) => info!("the command uses {mpi}"),
            None => info!("the command uses no MPI that can be found"),
        }
        mpi
    }

    /// The MPIs whose launchers are on PATH, and the one that `cargo xtask` installs.
    pub(crate) fn installed() -> Vec<Self> {
        let ours = env::current_exe().map(|program| program.with_file_name("../tools/mpich/bin"));
        let folders = programs::search_path().into_iter().chain(ours);
        let names = ["mpiexec", "mpiexec.hydra", "mpiexec.openmpi"];
        let prefixes = folders
            .flat_map(|folder| names.map(|name| folder.join(name)))
            .filter_map(|launcher| {
                Some(launcher.canonicalize().ok()?.parent()?.parent()?.to_owned())
            });
        let debian = format!("lib/{}-linux-gnu", env::consts::ARCH);
        let folders =
            prefixes.flat_map(|prefix| ["lib", "lib64", &debian].map(|lib| prefix.join(lib)));
        let names = ["libmpi.so.12", "libmpich.so.12", "libmpi.so.40"];
        let mut seen = HashSet::new();
        folders
            .flat_map(|folder| names.map(|name| folder.join(name)))
            .filter_map(|library| library.canonicalize().ok())
            .filter(|library| seen.insert(library.clone()))
            .filter_map(|library| Self::of_library(&library))
            .collect()
    }

    /// The MPI whose main library is this file.
    fn of_library(library: &Path) -> Option<Self> {
        (is_mpi_library(library) && library.is_file()).then_some(())?;
        Self::among([vec![library.to_owned()], linked_libraries(library)].concat())
    }

    fn of_program(program: &Path) -> Option<Self> {
        debug!(program = %program.display(), "looking for an MPI");
        if file_name(program).starts_with("python") {
            let maps = programs::output(Command::new(program).args(["-c", ASK_PYTHON]))?;
            let files = maps
                .lines()
                .filter_map(|line| line.find('/').map(|at| &line[at..]));
            Self::among(files.map(PathBuf::from).collect())
        } else {
            Self::among(linked_libraries(program))
        }
    }

    fn among(linked: Vec<PathBuf>) -> Option<Self> {
        trace!(?linked);
        let library = linked.iter().find(|path| is_mpi_library(path))?;
        let open_mpi = |path: &PathBuf| file_name(path).starts_with("libopen-pal");
        Some(Self {
            family: match linked.iter().any(open_mpi) {
                true => Family::OpenMpi,
                false => Family::Mpich,
            },
            library: library.canonicalize().ok()?,
            linked,
        })
    }
}

fn is_mpi_library(path: &Path) -> bool {
    let stem = file_name(path).split(['.', '-']).next().unwrap_or_default();
    ["libmpi", "libmpich", "libmpi_abi"].contains(&stem)
}

/// The libraries that the dynamic loader picks for `file`, by its run path and our environment.
fn linked_libraries(file: &Path) -> Vec<PathBuf> {
    let listing = programs::output(Command::new("ldd").arg("--").arg(file)).unwrap_or_default();
    let path = |line: &str| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into());
    listing.lines().filter_map(path).collect()
}

/// The start of a script. Only shell scripts name programs beyond their first line.
fn script_text(path: &Path) -> Option<String> {
    // Opening a pipe or a device could block, or eat the program's input.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let mut bytes = Vec::new();
    file.take(SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let interpreter = text.lines().next()?.strip_prefix("#!");
    let is_shell = |line: &str| line.split_whitespace().any(|word| word.ends_with("sh"));
    if interpreter.is_some_and(is_shell) || file_name(path).ends_with(".sh") {
        let code = text.lines().filter(|line| !line.trim().starts_with('#'));
        Some(code.collect::<Vec<_>>().join("\n"))
    } else {
        interpreter.map(str::to_owned)
    }
}

fn programs_in(text: &str) -> Vec<PathBuf> {
    text.split(|c: char| c.is_whitespace() || "\"'`;&|()<>=".contains(c))
        .filter(|word| !word.is_empty())
        .filter_map(programs::find)
        .collect()
}
