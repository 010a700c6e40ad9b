//! One job of a suite, and running it over either transport.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::stack::Stack;
use crate::setup::Mpi;

pub(super) struct Case {
    pub(super) name: String,
    /// `None` if it calls libfabric itself, and starts its own processes.
    pub(super) stack: Option<Stack>,
    pub(super) ranks: usize,
    pub(super) command: Vec<OsString>,
    pub(super) variables: Vec<(String, OsString)>,
    pub(super) seconds: u32,
    pub(super) memory_gib: f64,
    /// The folder of the programs that it may spawn, which it expects in its own.
    pub(super) spawns_from: Option<PathBuf>,
    /// Reads what each rank wrote.
    pub(super) read: fn(&[String]) -> Outcome,
}

/// How a job ended.
#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Reported(TestResults),
    /// It crashed or hung in a test, which this argument leaves out.
    DiedIn {
        test: String,
        argument: String,
    },
    Unknown,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct TestResults {
    pub(super) passed: usize,
    pub(super) skipped: usize,
    pub(super) failures: BTreeSet<String>,
}

#[derive(Clone, Copy)]
pub(super) enum Transport<'a> {
    /// With the path of the program.
    Pioneer(&'a Path),
    Tcp,
}

impl Case {
    pub(super) fn folder_name(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.name.hash(&mut hasher);
        let program = self.name.split(' ').next().unwrap_or_default();
        let program = program.replace('/', "-");
        format!("{program}-{:08x}", hasher.finish() as u32)
    }

    /// Runs the job in `folder`, which keeps the last logs. A test that ends the job fails, and the
    /// job runs again without it.
    pub(super) fn run(&self, transport: Transport<'_>, folder: &Path) -> Result<TestResults> {
        let (mut fatal, mut arguments) = (BTreeSet::new(), Vec::new());
        let mut results = loop {
            match self.run_once(transport, folder, &arguments)? {
                Outcome::Reported(results) => break results,
                Outcome::DiedIn { test, argument } if !fatal.contains(&test) => {
                    fatal.insert(test);
                    arguments.push(argument);
                }
                _ => {
                    fatal.insert(self.name.clone());
                    break TestResults::default();
                }
            }
        };
        results.failures.append(&mut fatal);
        Ok(results)
    }

    fn run_once(
        &self,
        transport: Transport<'_>,
        folder: &Path,
        arguments: &[String],
    ) -> Result<Outcome> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(folder)?;
        for entry in self.spawns_from.iter().flat_map(fs::read_dir).flatten() {
            let entry = entry?;
            std::os::unix::fs::symlink(entry.path(), folder.join(entry.file_name()))?;
        }
        let log = File::create(folder.join("launcher.log"))?;
        let mut job = self.job(transport);
        job.args(arguments).current_dir(folder).stdin(Stdio::null());
        let status = job.stdout(log.try_clone()?).stderr(log).status();
        let succeeded = status.context("cannot start `nice`")?.success();

        let mut outputs = Vec::new();
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with("rank-") {
                outputs.push(String::from_utf8_lossy(&fs::read(entry.path())?).into_owned());
            }
        }
        Ok(match (self.read)(&outputs) {
            Outcome::Reported(results) if !succeeded && results.failures.is_empty() => {
                Outcome::Unknown
            }
            outcome => outcome,
        })
    }

    fn job(&self, transport: Transport<'_>) -> Command {
        let mut job = Command::new("nice");
        job.args([
            "timeout",
            "--foreground",
            "--kill-after=10",
            &self.seconds.to_string(),
        ]);
        if matches!(self.stack, Some(Stack::OpenMpi5) | None) || self.spawns_from.is_some() {
            // These listen on ports of their own, and would prefer any other interface to loopback.
            job.args(["unshare", "--map-root-user", "--net"]);
            job.args(["sh", "-c", "ip link set lo up && exec \"$@\"", "sh"]);
        }
        match (transport, self.stack) {
            (Transport::Pioneer(pioneer), stack) => {
                job.arg(pioneer).args(["run", "--topology", "ring:4"]);
                job.args(["--stats", "stats.json"]);
                if self.spawns_from.is_some() {
                    // One test spawns 128 processes, and `-n` keeps only 64 hosts spare.
                    job.args(["--hosts-per-switch", "40", "--"]);
                    job.arg(Stack::Mpich.launcher());
                    job.args(Mpi::Mpich.on_loopback().split(' '));
                } else if let Some(stack) = stack {
                    job.arg("--launcher").arg(stack.launcher());
                }
            }
            (Transport::Tcp, Some(stack)) => stack.launch_over_tcp(&mut job),
            (Transport::Tcp, None) => _ = job.env("FI_PROVIDER", "tcp"),
        }
        if self.stack.is_some() {
            job.args(["-n", &self.ranks.to_string()]);
            // A file for each rank, or their lines would mix.
            job.args(["sh", "-c", "exec \"$@\" >rank-$$.log 2>&1", "sh"]);
        }
        job.args(&self.command).envs(self.variables.clone());
        job
    }
}
