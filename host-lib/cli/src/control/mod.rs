//! Talking to a running fabric, over a socket in its job's private folder.
//!
//! A connection carries one request and one reply, each a line of JSON.

pub(crate) mod commands;
pub(crate) mod gateway;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail};
use pioneer_fabric::managed::Stats;
use procfs::process::Process;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::folder;

const SOCKET: &str = "control";
const MAX_REQUEST_BYTES: u64 = 64 * 1024;
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with a [`Status`].
    Status,
    Cut(String),
    Repair(String),
    Reboot(String),
    /// Another program services the boards whose serial ports the job holds.
    Gateway(gateway::Call),
    /// A rank looks for its machine's fabric. Answered with the job's folder and the socket.
    Join {
        rank: usize,
        process: u32,
        proof: String,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) command: String,
    pub(crate) topology: String,
    pub(crate) stats: Stats,
}

/// A request that waits for its reply.
pub(crate) struct PendingRequest {
    pub(crate) request: Request,
    stream: UnixStream,
}

impl PendingRequest {
    pub(crate) fn reply(&self, outcome: Result<impl Serialize>) {
        // This fails only if the client has gone, which must not affect the job.
        let _ = write_line(&self.stream, &outcome.map_err(|error| format!("{error:#}")));
    }
}

/// Starts a thread that listens in `folder`, and passes each request to `sender`.
pub(crate) fn listen<T: Send + 'static>(
    folder: &Path,
    sender: Sender<T>,
    wrap: fn(PendingRequest) -> T,
) -> Result<()> {
    let path = folder.join(SOCKET);
    let listener = UnixListener::bind(&path)
        .with_context(|| format!("cannot listen on {}", path.display()))?;
    let serve = move || {
        for stream in listener.incoming() {
            // With no descriptor left, the caller stays in the queue.
            let Ok(stream) = stream else {
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            // A stalled caller must hold up neither the next one nor the job's end.
            let brief = Some(Duration::from_secs(1));
            let _ = stream
                .set_read_timeout(brief)
                .and(stream.set_write_timeout(brief));
            if let Ok(request) = read_line((&stream).take(MAX_REQUEST_BYTES)) {
                let _ = sender.send(wrap(PendingRequest { request, stream }));
            }
        }
    };
    (thread::Builder::new().spawn(serve)).context("cannot start a thread")?;
    Ok(())
}

/// A running job of this user's.
pub(crate) struct Job {
    /// The id of the process that holds its fabric.
    pub(crate) id: u32,
    folder: PathBuf,
}

impl Job {
    pub(crate) fn all() -> Vec<Self> {
        let folders = folder::list().into_iter();
        (folders.filter_map(|(id, folder)| Self::at(id, folder))).collect()
    }

    /// The job in `folder`, if it is running.
    pub(crate) fn at(id: u32, folder: PathBuf) -> Option<Self> {
        let job = Self { id, folder };
        // Connections to a suspended job pile up, until the next one blocks.
        (job.is_suspended() || job.connect().is_ok()).then_some(job)
    }

    pub(crate) fn is_suspended(&self) -> bool {
        let stat = Process::new(self.id.cast_signed()).and_then(|process| process.stat());
        stat.is_ok_and(|stat| stat.state == 'T')
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let exchange = || {
            let stream = self.connect()?;
            write_line(&stream, request)?;
            read_line(&stream)
        };
        let reply: Result<T, String> =
            exchange().with_context(|| format!("job {} does not answer", self.id))?;
        reply.map_err(|refusal| anyhow!(refusal))
    }

    fn connect(&self) -> Result<UnixStream> {
        let stream = UnixStream::connect(self.folder.join(SOCKET))?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        Ok(stream)
    }
}

/// The option that picks one of several running jobs.
#[derive(clap::Args)]
pub(crate) struct JobSelector {
    /// The job, as `pioneer jobs` numbers it [default: the one we are part of, or the only one]
    #[arg(long, value_name = "PID")]
    job: Option<u32>,
}

impl JobSelector {
    pub(crate) fn find(&self) -> Result<Job> {
        let mut jobs = Job::all();
        match (self.job, env::var_os("PIONEER_FABRIC").map(PathBuf::from)) {
            (Some(id), _) => jobs.retain(|job| job.id == id),
            (None, Some(socket)) => jobs.retain(|job| socket.starts_with(&job.folder)),
            (None, None) => {}
        }
        match (jobs.len(), self.job) {
            (1, _) => Ok(jobs.remove(0)),
            (0, Some(id)) => bail!("you have no running job {id}; `pioneer jobs` lists yours"),
            (0, None) => bail!("you have no running job; start one with `pioneer run`"),
            _ => {
                let ids: Vec<_> = jobs.iter().map(|job| job.id.to_string()).collect();
                bail!(
                    "several jobs are running ({}); choose one with --job",
                    ids.join(", ")
                )
            }
        }
    }
}

fn write_line(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

fn read_line<T: DeserializeOwned>(stream: impl Read) -> Result<T> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
