//! The MPIs, and programs built with them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "Open MPI is its name")]
pub(crate) enum Mpi {
    Mpich,
    OpenMpi,
    OpenMpi5,
    Intel,
}

impl Mpi {
    /// One of its programs: `mpicc`, `mpifort` or `mpiexec`.
    pub(crate) fn program(self, name: &str) -> PathBuf {
        let folder = match self {
            Self::OpenMpi => return format!("{name}.openmpi").into(),
            Self::Mpich => "mpich",
            Self::OpenMpi5 => "openmpi5",
            Self::Intel => "intel-mpi",
        };
        workspace().join(format!("target/tools/{folder}/bin/{name}"))
    }

    /// `job`, in a network namespace if this MPI's launcher cannot be kept to loopback.
    pub(crate) fn confined(self, job: Command) -> Command {
        if self != Self::OpenMpi5 {
            return job;
        }
        let mut confined = Command::new("unshare");
        confined.args(["--map-root-user", "--net", "sh", "-c"]);
        confined.args(["ip link set lo up && exec \"$@\"", "sh"]);
        confined.arg(job.get_program()).args(job.get_args());
        confined
    }

    /// Builds a C or Fortran file, named from the `tests` folder.
    pub(crate) fn compile(self, source: &str) -> PathBuf {
        self.compile_with(source, &[])
    }

    /// Like [`Self::compile`], with more C files linked in.
    pub(crate) fn compile_with(self, source: &str, more: &[&str]) -> PathBuf {
        let wrapper = match source.ends_with(".c") {
            true => "mpicc",
            false => "mpifort",
        };
        self.link(source, self.compiler(wrapper).arg(in_tests(source)), more)
    }

    /// Builds the weather example.
    pub(crate) fn weather(self) -> PathBuf {
        self.weather_with(&[])
    }

    /// Like [`Self::weather`], with more C files linked in.
    pub(crate) fn weather_with(self, more: &[&str]) -> PathBuf {
        let folder = workspace().join("examples/weather");
        let sources = fs::read_to_string(folder.join("sources.txt")).unwrap();
        let sources = sources.lines().map(|name| folder.join(name));
        self.link("weather", self.compiler("mpifort").args(sources), more)
    }

    fn link(self, program: &str, compiler: &mut Command, more: &[&str]) -> PathBuf {
        let name = format!("{self:?}-{program}{}", more.concat()).replace(['/', '.'], "-");
        build(&name, compiler.args(more.iter().map(|file| in_tests(file))))
    }

    fn compiler(self, wrapper: &str) -> Command {
        let mut compiler = Command::new(self.program(wrapper));
        // Conda's wrappers would look for conda's compilers.
        compiler.envs([("MPICH_CC", "gcc"), ("MPICH_FC", "gfortran")]);
        compiler.env("OMPI_CC", "gcc");
        if self == Self::Intel {
            compiler.env("I_MPI_ROOT", self.program(".."));
        }
        compiler
    }
}

/// Builds a C file that needs no MPI, named from the `tests` folder.
pub(crate) fn compile_plain(source: &str, libraries: &[&str]) -> PathBuf {
    let name = source.replace(['/', '.'], "-");
    build(
        &name,
        Command::new("cc").arg(in_tests(source)).args(libraries),
    )
}

pub(super) fn workspace() -> &'static Path {
    let cli = Path::new(env!("CARGO_MANIFEST_DIR"));
    cli.ancestors().nth(2).unwrap()
}

fn in_tests(source: &str) -> PathBuf {
    let cli = Path::new(env!("CARGO_MANIFEST_DIR"));
    cli.join("tests").join(source)
}

/// Runs `compiler` once in this process, however many tests ask for the program.
pub(super) fn build(name: &str, compiler: &mut Command) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    let once = BUILT
        .lock()
        .unwrap()
        .entry(name.into())
        .or_default()
        .clone();
    let program = once.get_or_init(|| {
        // Another process may be running the last build, so this one is moved into place whole.
        let programs = Path::new(env!("CARGO_TARGET_TMPDIR"));
        fs::create_dir_all(programs).unwrap();
        let scratch = TempDir::new_in(programs).unwrap();
        compiler.args(["-O2", "-ffp-contract=off", "-pthread", "-o", name]);
        let output = compiler.current_dir(&scratch).output();
        let output = output.expect("the compiler is missing: run `cargo xtask setup`");
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{complaints}");
        fs::rename(scratch.path().join(name), programs.join(name)).unwrap();
        programs.join(name)
    });
    program.clone()
}
