//! Builds the programs, and runs them on Pioneer and on links that the kernel slows.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use procfs::{CurrentSI, KernelStats};

use crate::bench::launch::two_cores;
use crate::demo::weather_sources;
use crate::setup::Mpi;
use crate::setup::system::{self, Package};
use crate::shell::{self, root};

/// After this many seconds a run counts as hung.
const TIMEOUT_SECONDS: &str = "180";
/// A run is made again if a hypervisor took the cores for more than this share of it, or of a second.
const MOST_STOLEN: f64 = 0.05;
const ATTEMPTS: u32 = 20;
const TRACE: &str = "run.trace";

#[derive(Clone, Copy, Debug)]
pub(super) enum Program {
    Weather,
    Patterns,
}

/// A job.
pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) program: Program,
    pub(super) ranks: u32,
    pub(super) words: &'static str,
}

/// Open MPI over TCP, on links that the kernel slows.
#[derive(Clone, Copy)]
pub(super) struct SlowNetwork {
    pub(super) bits_per_second: u64,
    /// The time for which an idle link saves up its rate, beyond one packet.
    pub(super) bucket_micros: u32,
    /// Whether a long message may go by an emulated put, as is the default.
    pub(super) has_puts: bool,
}

pub(super) struct Lab {
    pioneer: PathBuf,
    folder: PathBuf,
    two_cores: String,
}

fn source(name: &str) -> PathBuf {
    root().join("benches/accuracy").join(name)
}

impl Lab {
    pub(super) fn prepare() -> Result<Self> {
        Mpi::OpenMpi.install()?;
        system::install(&[
            Package::Program("iproute2", "tc"),
            Package::Program("util-linux", "unshare"),
        ])?;
        let lab = Self {
            pioneer: shell::build_pioneer()?,
            folder: shell::folder("accuracy")?,
            two_cores: two_cores()?,
        };
        for (program, wrapper, sources) in [
            (Program::Weather, "mpifort", weather_sources().collect()),
            (Program::Patterns, "mpicc", vec![source("patterns.c")]),
        ] {
            let mut compiler = Mpi::OpenMpi.compiler(wrapper, &lab.executable(program));
            compiler.current_dir(&lab.folder).arg("-O3");
            shell::run(compiler.args(sources).arg(source("timed.c")))?;
        }
        Ok(lab)
    }

    pub(super) fn two_cores(&self) -> &str {
        &self.two_cores
    }

    pub(super) fn one_core(&self) -> &str {
        self.two_cores.split(',').next().unwrap_or_default()
    }

    /// The seconds that `case` takes on Pioneer, on one switch.
    pub(super) fn on_pioneer(&self, case: &Case, cores: &str, options: &[&str]) -> Result<f64> {
        let mut command = self.on_cores(cores);
        // The programs pin themselves.
        command.env("OMPI_MCA_hwloc_base_binding_policy", "none");
        command.arg(&self.pioneer).args(["run", "--quiet"]);
        command.args(["--stats", "stats.json", "-n", &case.ranks.to_string()]);
        let seconds = self.time(command.args(options).arg("--"), case)?;
        let crossed = shell::payload_bytes(&self.folder.join("stats.json"))?;
        ensure!(crossed > 1 << 20, "only {crossed} bytes crossed the fabric");
        Ok(seconds)
    }

    /// The same at full speed, leaving the trace that [`Lab::predict`] reads.
    pub(super) fn record(&self, case: &Case, cores: &str) -> Result<f64> {
        self.on_pioneer(case, cores, &["--trace", TRACE])
    }

    pub(super) fn predict(&self, bits_per_second: u64) -> Result<f64> {
        let mut command = self.on_cores(self.two_cores());
        command
            .arg(&self.pioneer)
            .args(["predict", TRACE, "--json"]);
        command.args(["--link-rate", &format!("{bits_per_second}b/s")]);
        let forecast: serde_json::Value = serde_json::from_str(&shell::output(&mut command)?)?;
        (forecast["seconds"].as_f64()).context("the prediction lacks its seconds")
    }

    /// The seconds that `case` takes with no Pioneer.
    pub(super) fn on_slow_network(&self, case: &Case, network: SlowNetwork) -> Result<f64> {
        let mut command = self.on_cores(self.two_cores());
        command.args(["unshare", "--map-root-user", "--net", "--mount", "bash"]);
        command.arg(source("slow-network.sh"));
        if !network.has_puts {
            command.env("OMPI_MCA_btl_tcp_flags", "send,inplace");
        }
        command.arg(network.bits_per_second.to_string());
        command.args([network.bucket_micros, case.ranks].map(|number| number.to_string()));
        self.time(&mut command, case)
    }

    fn on_cores(&self, cores: &str) -> Command {
        let mut command = Command::new("timeout");
        command.current_dir(&self.folder).stdin(Stdio::null());
        command.args([TIMEOUT_SECONDS, "taskset", "--cpu-list", cores]);
        command
    }

    fn executable(&self, program: Program) -> PathBuf {
        self.folder.join(format!("{program:?}").to_lowercase())
    }

    /// Has `launcher` start the program, and gives what `timed.c` prints.
    fn time(&self, launcher: &mut Command, case: &Case) -> Result<f64> {
        launcher.arg(self.executable(case.program));
        launcher.args(case.words.split_whitespace());
        for _ in 0..ATTEMPTS {
            let stolen_before = stolen_seconds()?;
            let printed = shell::output(launcher)?;
            let time = |line: &str| line.strip_prefix("timed ")?.parse::<f64>().ok();
            let time = (printed.lines().find_map(time))
                .with_context(|| format!("`{}` printed no time", shell::spelled(launcher)))?;
            if stolen_seconds()? - stolen_before <= MOST_STOLEN * time.max(1.0) {
                return Ok(time);
            }
        }
        bail!(
            "the hypervisor took the cores away in each of {ATTEMPTS} runs; use a quieter machine"
        )
    }
}

/// The time for which a hypervisor has run others on this machine's cores.
fn stolen_seconds() -> Result<f64> {
    let ticks = KernelStats::current()?.total.steal.unwrap_or_default();
    Ok(ticks as f64 / procfs::ticks_per_second() as f64)
}
