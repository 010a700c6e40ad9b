//! Builds the programs, and runs one trial.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use procfs::process::Process;

use super::plan::{Path, Program, Trial};
use crate::demo::build_weather;
use crate::setup::{self, Mpi};
use crate::shell::{self, root};

/// After this many seconds a trial counts as hung.
const TIMEOUT_SECONDS: &str = "180";
/// The job finds its own ports. One that was free a moment ago may be the launcher's by now.
const MACHINES: &str = "127.0.0.1,127.0.0.2";
const BARE_RING: &str = "bare_ring.so";
const KEY_FILE: &str = "job.key";

pub(super) struct Launcher {
    pioneer: PathBuf,
    folder: PathBuf,
    programs: HashMap<(Program, Mpi), PathBuf>,
    two_cores: String,
    /// `BENCH_CACHE`, for `bench.c`.
    pub(super) cache: Option<String>,
}

/// A process that computes until it is dropped.
struct Load(Child);

impl Drop for Load {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Launcher {
    /// Installs and builds whatever `trials` need.
    pub(super) fn prepare(trials: &[Trial]) -> Result<Self> {
        let folder = shell::folder("bench")?;
        let mut programs = HashMap::new();
        for &Trial {
            transport, program, ..
        } in trials
        {
            let key = (executable_of(program), transport.mpi);
            if let std::collections::hash_map::Entry::Vacant(entry) = programs.entry(key) {
                transport.mpi.install()?;
                entry.insert(build(program, transport.mpi, &folder)?);
            }
        }
        if trials.iter().any(|it| it.transport.path == Path::Bare) {
            setup::system::install(&[setup::LIBFABRIC_HEADERS])?;
            let mut compiler = Command::new("gcc");
            compiler
                .args(["-O2", "-shared", "-fPIC", "-o"])
                .arg(folder.join(BARE_RING));
            shell::run(compiler.arg(root().join("benches/bare_ring.c")))?;
        }
        let key = folder.join(KEY_FILE);
        fs::write(&key, "")?;
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600))?;
        fs::write(&key, fs::read("/proc/sys/kernel/random/uuid")?)?;
        let pioneer = shell::build_pioneer()?;
        Ok(Self {
            pioneer,
            folder,
            programs,
            two_cores: two_cores()?,
            cache: None,
        })
    }

    /// Runs a trial, and returns its figures.
    pub(super) fn run(&self, trial: &Trial) -> Result<Vec<f64>> {
        let stats: &[&str] = match trial.transport.path {
            Path::Pioneer(_) => &["stats.json"],
            Path::Machines => &["stats.machine0.json", "stats.machine1.json"],
            Path::Bare | Path::Stock(_) => &[],
        };
        let stats: Vec<_> = stats.iter().map(|name| self.folder.join(name)).collect();
        stats.iter().try_for_each(|file| fs::write(file, ""))?;
        fs::write(self.folder.join("board"), "")?;
        fs::write(self.folder.join("rings"), "")?;
        let mut command = self.command(trial)?;
        let spelled = shell::spelled(&command);
        let load = (0..2 * usize::from(trial.is_beside_load())).map(|_| self.start_load());
        let load: Vec<_> = load.collect::<Result<_>>()?;
        let launched = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        command.env("BENCH_LAUNCHED", launched.to_string());
        let output = command.stdin(Stdio::null()).output()?;
        drop(load);
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`{spelled}` failed ({}):\n{errors}",
            output.status
        );
        let printed = String::from_utf8_lossy(&output.stdout);
        let figures = figures(trial.program, &printed)
            .with_context(|| format!("`{spelled}` printed no figures, but:\n{printed}"))?;
        if !stats.is_empty() {
            let crossed = stats.iter().map(|file| shell::payload_bytes(file));
            let crossed = crossed.sum::<Result<u64>>()?;
            ensure!(
                crossed >= least_payload(trial),
                "only {crossed} bytes crossed the fabric in `{spelled}`"
            );
        }
        Ok(figures)
    }

    fn start_load(&self) -> Result<Load> {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &self.two_cores, "sh", "-c"]);
        // It also ends with this process.
        Ok(Load(
            command.arg("while kill -0 $PPID; do :; done").spawn()?,
        ))
    }

    fn command(&self, trial: &Trial) -> Result<Command> {
        let mut command = Command::new("timeout");
        command
            .current_dir(&self.folder)
            .args(["--foreground", TIMEOUT_SECONDS]);
        if trial.shares_two_cores() {
            command.args(["taskset", "--cpu-list", &self.two_cores]);
        }
        // The programs pin themselves, in the same way under every launcher.
        command.env("OMPI_MCA_hwloc_base_binding_policy", "none");
        command.envs(self.cache.iter().map(|cache| ("BENCH_CACHE", cache)));
        let (mpi, ranks) = (trial.transport.mpi, trial.ranks.to_string());
        match trial.transport.path {
            Path::Pioneer(options) => {
                command.arg(&self.pioneer).args(["run", "-n", &ranks]);
                command.args(["--stats", "stats.json"]);
                command.args(options.split_whitespace()).arg("--");
            }
            Path::Bare => {
                command.arg(&self.pioneer).args(["run", "-n", &ranks, "--"]);
                command.args([
                    "env",
                    "BARE_RINGS=rings",
                    &format!("LD_PRELOAD=./{BARE_RING}"),
                ]);
            }
            Path::Machines => {
                command
                    .arg(mpi.program("mpiexec"))
                    .args(mpi.on_loopback().split(' '));
                command.args(["-n", &ranks]).arg(&self.pioneer);
                command.args(["join", "-n", &ranks, "--machines", MACHINES]);
                command.args(["--key-file", KEY_FILE, "--stats", "stats.json", "--"]);
            }
            Path::Stock(variables) => {
                let yields = if trial.shares_two_cores() { "1" } else { "0" };
                command.env("OMPI_MCA_mpi_yield_when_idle", yields);
                command.arg("env").args(variables.split_whitespace());
                command
                    .arg(mpi.program("mpiexec"))
                    .args(mpi.on_loopback().split(' '));
                command.args(["-n", &ranks]);
            }
        }
        command.arg(&self.programs[&(executable_of(trial.program), mpi)]);
        if let Program::Bench(test, sizes) = trial.program {
            command
                .args(["board", test])
                .args(sizes.iter().map(usize::to_string));
        }
        Ok(command)
    }
}

/// Every test of `bench.c` is in one executable.
fn executable_of(program: Program) -> Program {
    match program {
        Program::Bench(..) => Program::Bench("", &[]),
        other => other,
    }
}

fn build(program: Program, mpi: Mpi, folder: &std::path::Path) -> Result<PathBuf> {
    match program {
        Program::Bench(..) => {
            let output = folder.join(format!("bench-{mpi:?}").to_lowercase());
            shell::run(
                mpi.compiler("mpicc", &output)
                    .arg(root().join("benches/bench.c")),
            )?;
            Ok(output)
        }
        Program::Weather => build_weather(mpi),
        Program::Communicator => {
            let example = [
                "--profile=lto",
                "--package",
                "pioneer",
                "--example",
                "latency",
            ];
            shell::run(shell::cargo().arg("build").args(example))?;
            Ok(shell::target().join("lto/examples/latency"))
        }
    }
}

fn figures(program: Program, printed: &str) -> Option<Vec<f64>> {
    let first_number = |line: &str| line.split_whitespace().find_map(|word| word.parse().ok());
    let (figures, expected): (Vec<f64>, _) = match program {
        Program::Bench(_, sizes) => (printed.lines().flat_map(str::parse).collect(), sizes.len()),
        Program::Communicator => (printed.lines().filter_map(first_number).collect(), 1),
        Program::Weather => {
            let elapsed = printed
                .lines()
                .filter(|line| line.trim().starts_with("elapsed"));
            (elapsed.filter_map(first_number).collect(), 1)
        }
    };
    (figures.len() == expected && figures.iter().all(|&figure| figure > 0.0)).then_some(figures)
}

/// Fewer bytes than this mean that the timed messages went some other way.
fn least_payload(trial: &Trial) -> u64 {
    // Every test times at least this many messages of each size.
    const MESSAGES: u64 = 16;
    match trial.program {
        // These time no payload, and send a few numbers around what they time.
        Program::Bench("barrier" | "start", _) => 8 * (trial.ranks as u64 - 1),
        Program::Bench(_, sizes) => MESSAGES * sizes.iter().sum::<usize>() as u64,
        Program::Communicator => MESSAGES * 8,
        Program::Weather => 1 << 20,
    }
}

/// The first two cores that this process may use, as `taskset` takes them.
pub(crate) fn two_cores() -> Result<String> {
    let allowed = Process::myself()?.status()?.cpus_allowed_list;
    let ranges = allowed.context("the kernel lists no cores")?.into_iter();
    let cores: Vec<_> = ranges.flat_map(|(first, last)| first..=last).collect();
    ensure!(cores.len() >= 2, "the benchmarks need two cores");
    Ok(format!("{},{}", cores[0], cores[1]))
}
