//! A real job of two ranks, which shows whether an MPI works on Pioneer.

pub(crate) mod rank;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pioneer_fabric::managed::Stats;

use super::Mpi;
use crate::folder::Folder;
use crate::programs;

const TIMEOUT: Duration = Duration::from_secs(60);
/// How many lines of a failed job's output are quoted.
const QUOTED_LINES: usize = 3;

impl Mpi {
    /// Has `pioneer run` start two [ranks](rank) of this MPI, and gives the bytes that the fabric
    /// delivered. Fails if the job does, or if some of its bytes went another way.
    pub(crate) fn try_job(&self, launcher: &Path) -> Result<u64> {
        let folder = Folder::create()?;
        let [stats, log] = ["trial.json", "trial.log"].map(|name| folder.path().join(name));
        let (pioneer, output) = (env::current_exe()?, File::create(&log)?);
        let mut job = Command::new(&pioneer);
        job.args(["run", "--quiet", "-n", "2", "--launcher"]);
        job.arg(launcher).arg("--stats").arg(&stats).arg("--");
        job.arg(&pioneer).arg("trial-rank").arg(&self.library);
        // In an allocation the job would spread over its nodes.
        job.env_remove("SLURM_JOB_ID").stdin(Stdio::null());
        job.stdout(output.try_clone()?).stderr(output);
        let status = wait_or_end(&mut job.spawn().context("cannot start `pioneer run`")?)?;
        let said = || {
            gist(&String::from_utf8_lossy(
                &fs::read(&log).unwrap_or_default(),
            ))
        };
        match status.map(programs::exit_code) {
            Some(0) => {}
            Some(code) => bail!("a job of two ranks fails with status {code}{}", said()),
            None => bail!("a job of two ranks hangs for {TIMEOUT:?}{}", said()),
        }
        let stats: Stats = serde_json::from_slice(&fs::read(stats)?)?;
        ensure!(
            stats.payload_bytes >= rank::BYTES_IN_ALL,
            "a job of two ranks bypasses the fabric, which carried {} of its {} bytes; look for \
             settings of this MPI that choose another transport",
            stats.payload_bytes,
            rank::BYTES_IN_ALL
        );
        Ok(stats.payload_bytes)
    }
}

/// The job's status, or `None` if it had to be ended.
fn wait_or_end(job: &mut Child) -> Result<Option<ExitStatus>> {
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        if let Some(status) = job.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(Duration::from_millis(10));
    }
    kill(Pid::from_raw(job.id().cast_signed()), Signal::SIGTERM)?;
    job.wait()?;
    Ok(None)
}

/// The first words of a job's output, on one line and without control characters.
fn gist(output: &str) -> String {
    let has_words = |line: &&str| line.contains(char::is_alphabetic);
    let lines = output.lines().filter(has_words).take(QUOTED_LINES);
    let text: String = lines.flat_map(|line| [" ", line.trim()]).collect();
    match text.is_empty() {
        true => text,
        false => format!(":{}", text.replace(char::is_control, " ")),
    }
}
