//! A job in the background, with folders of its own so that whatever it leaves can be seen.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Mpi, pioneer};

/// Generous, for a machine that is busy with other tests.
const TIMEOUT: Duration = Duration::from_secs(120);

/// `traffic.c`, built for `mpi`.
pub(crate) fn traffic(mpi: Mpi) -> PathBuf {
    mpi.compile("programs/traffic.c")
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// `pioneer run` with these options and `--stats`, up to the `--`.
pub(crate) fn run(options: &str) -> Command {
    let mut command = pioneer();
    command
        .args(["run", "--stats", "stats.json"])
        .args(options.split_whitespace())
        .arg("--");
    command
}

pub(crate) struct Job {
    child: Child,
    /// Its working folder, which holds its TMPDIR.
    pub(crate) folder: TempDir,
}

impl Job {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::start_in(TempDir::new_in("/tmp").unwrap(), command)
    }

    pub(crate) fn start_in(folder: TempDir, command: &mut Command) -> Self {
        let scratch = folder.path().join("tmp");
        fs::create_dir_all(&scratch).unwrap();
        let log = |name| File::create(folder.path().join(name)).unwrap();
        command
            .current_dir(&folder)
            .env("TMPDIR", scratch)
            .process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(log("stdout"))
            .stderr(log("stderr"));
        Self {
            child: command.spawn().unwrap(),
            folder,
        }
    }

    /// Starts `traffic.c`, which goes on until [`Self::finish`], and waits for its messages.
    pub(crate) fn with_traffic(mpi: Mpi, options: &str) -> Self {
        let mut job = Self::start(run(options).arg(traffic(mpi)).arg("stop"));
        // `MPI_Init` sends messages too, which are not the program's.
        let folder = job.folder.path().to_owned();
        job.wait_for("the ranks start", |_| folder.join("rank0.pid").exists());
        job.wait_for_traffic();
        job
    }

    /// Waits until every host has been delivered something new.
    pub(crate) fn wait_for_traffic(&mut self) {
        let delivered = |stats: &Value| -> Vec<_> {
            let hosts = stats["hosts"].as_array().unwrap();
            hosts
                .iter()
                .map(|host| host["payload_bytes"].as_u64().unwrap())
                .collect()
        };
        let before = delivered(&self.wait_for("the fabric answers", |_| true));
        self.wait_for("messages flow", |stats| {
            delivered(stats)
                .iter()
                .zip(&before)
                .all(|(now, before)| now > before)
        });
    }

    /// Waits until the running fabric's counters satisfy `holds`.
    pub(crate) fn wait_for(&mut self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut stats = None;
        wait_until(what, || {
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "it ended: {}",
                self.read("stderr")
            );
            stats = serde_json::from_slice(&self.control("top --json").stdout).ok();
            stats.as_ref().is_some_and(&holds)
        });
        stats.unwrap()
    }

    pub(crate) fn id(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Waits until a rank of `traffic.c` has left `MPI_Init`, and gives its process.
    pub(crate) fn rank(&self, rank: usize) -> Pid {
        let name = format!("rank{rank}.pid");
        wait_until("the rank starts", || {
            self.folder.path().join(&name).exists()
        });
        Pid::from_raw(self.read(&name).parse().unwrap())
    }

    pub(crate) fn scratch(&self) -> PathBuf {
        self.folder.path().join("tmp")
    }

    /// Another `pioneer`, which looks for jobs where this one is.
    pub(crate) fn neighbour(&self, words: &str) -> Command {
        let mut command = pioneer();
        command.env("TMPDIR", self.scratch()).args(words.split(' '));
        command
    }

    /// Runs a subcommand that takes `--job`.
    pub(crate) fn control(&self, words: &str) -> Output {
        self.neighbour(&format!("{words} --job {}", self.id()))
            .output()
            .unwrap()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    pub(crate) fn stats(&self) -> Value {
        serde_json::from_str(&self.read("stats.json")).unwrap()
    }

    /// Waits for the exit status, which is `None` after a kill.
    pub(crate) fn wait(&mut self) -> Option<i32> {
        wait_until("the job ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    /// Lets the program end, and checks that all went well and over the fabric.
    pub(crate) fn finish(&mut self) {
        fs::write(self.folder.path().join("stop"), "").unwrap();
        assert_eq!(self.wait(), Some(0), "{}", self.read("stderr"));
        assert!(self.stats()["payload_bytes"].as_u64().unwrap() >= 128 << 10);
        assert_eq!(self.leftovers(), [""; 0]);
    }

    /// The job's files and processes. Each process shows itself by its working folder.
    pub(crate) fn leftovers(&self) -> Vec<String> {
        let paths = |folder| {
            fs::read_dir(folder)
                .unwrap()
                .flatten()
                .map(|entry| entry.path())
        };
        let is_ours = |process: &PathBuf| {
            fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == self.folder.path())
        };
        let processes = paths("/proc".into()).filter(is_ours);
        processes
            .chain(paths(self.scratch()))
            .map(|path| path.display().to_string())
            .collect()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill(self.id(), Signal::SIGTERM);
            let _ = self.child.wait();
        }
    }
}

/// Asserts that a command was refused as bad input, in one line that holds all of `words`.
pub(crate) fn assert_refused(output: &Output, words: &[&str]) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        (output.status.code(), error.lines().count()),
        (Some(2), 1),
        "{error}"
    );
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}
