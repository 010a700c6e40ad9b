//! Installs the outside tools that the demo, the benchmarks and the tests need.
//!
//! What can live in `target/tools` goes there, whatever CARGO_TARGET_DIR says, so that tests
//! find it without being told. The rest comes from the system's package manager.

pub(crate) mod conda;
pub(crate) mod other_mpis;
pub(crate) mod system;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use self::system::Package::{self, File, Program};
use crate::shell::root;

const COMPILERS: &[Package] = &[Program("gcc", "gcc"), Program("gfortran", "gfortran")];

const OPEN_MPI: &[Package] = &[
    Program("openmpi-bin", "mpirun.openmpi"),
    File("libopenmpi-dev", "/usr/share/doc/libopenmpi-dev"),
];

pub(crate) const LIBFABRIC_HEADERS: Package = File("libfabric-dev", "/usr/include/rdma/fabric.h");

/// Each entry names a Debian package, and what shows that it is there.
const FOR_TESTS: &[Package] = &[
    LIBFABRIC_HEADERS,
    Program("bsdutils", "script"),
    Program("chromium", "chromium"),
    Program("ectrans-utils", "ectrans-benchmark-dp"),
    Program("gdb", "gdb"),
    Program("hpcc", "hpcc"),
    Program("ibsim-utils", "ibsim"),
    Program("ibutils", "ibdmchk"),
    File("infiniband-diags", "/usr/sbin/iblinkinfo"),
    Program("iproute2", "ip"),
    Program("iputils-ping", "ping"),
    File("libumad2sim0", "/usr/share/doc/libumad2sim0"),
    Program("munge", "munge"),
    File("opensm", "/usr/sbin/opensm"),
    Program("openssl", "openssl"),
    Program("python3", "python3"),
    Program("qemu-system-arm", "qemu-system-arm"),
    Program("slurm-client", "srun"),
    File("slurmctld", "/usr/sbin/slurmctld"),
    File("slurmd", "/usr/sbin/slurmd"),
    Program("strace", "strace"),
    Program("tmux", "tmux"),
    Program("tshark", "tshark"),
    Program("uidmap", "newuidmap"),
    Program("util-linux", "unshare"),
    Program("valgrind", "valgrind"),
];

/// Installs everything that the tests need.
pub(crate) fn everything() -> Result<()> {
    system::install(&[COMPILERS, OPEN_MPI, FOR_TESTS].concat())?;
    Mpi::Mpich.install()?;
    other_mpis::install_open_mpi_5()?;
    other_mpis::install_intel_mpi()?;
    // A second set of headers for the provider's layout test.
    let headers = tools().join("libfabric-headers");
    let marker = "include/rdma/fabric.h";
    conda::install(&headers, &["--no-deps", "libfabric=1.22.0"], marker)
}

/// Where tools are installed.
pub(crate) fn tools() -> PathBuf {
    root().join("target/tools")
}

/// The two MPIs that every test and benchmark runs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mpi {
    Mpich,
    OpenMpi,
}

impl Mpi {
    /// The launcher's options for a job on this machine, with its own traffic on loopback.
    pub(crate) fn on_loopback(self) -> &'static str {
        match self {
            Self::Mpich => "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -iface lo",
            Self::OpenMpi => {
                "--allow-run-as-root --oversubscribe --mca plm isolated --mca oob_tcp_if_include lo"
            }
        }
    }

    /// Installs this MPI and the compilers that it wraps.
    pub(crate) fn install(self) -> Result<()> {
        system::install(COMPILERS)?;
        match self {
            Self::Mpich => conda::install(&tools().join("mpich"), &["mpich=4.3"], "bin/mpifort"),
            Self::OpenMpi => system::install(OPEN_MPI),
        }
    }

    /// One of its programs: `mpicc`, `mpifort` or `mpiexec`.
    pub(crate) fn program(self, name: &str) -> PathBuf {
        match self {
            Self::Mpich => tools().join("mpich/bin").join(name),
            Self::OpenMpi => format!("{name}.openmpi").into(),
        }
    }

    /// The wrapper `name`, set to optimise and to write `output`.
    pub(crate) fn compiler(self, name: &str, output: &Path) -> Command {
        let mut compiler = Command::new(self.program(name));
        // Conda's wrappers would look for conda's compilers.
        compiler.envs([("MPICH_CC", "gcc"), ("MPICH_FC", "gfortran")]);
        compiler.args(["-O2", "-o"]).arg(output);
        compiler
    }
}
