//! Hands a job's key from its first machine to the others, through MUNGE.
//!
//! `srun` gives its tasks no secret. But MUNGE, by which Slurm's own daemons know their users, can
//! encrypt a message so that only one user can read it, on any node, and tells the reader who wrote
//! it. So the first machine may give such a credential to whoever connects.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use pioneer_runtime::{Machine, Reminder, spare_ports};

use super::ask;
use crate::run::job::JOIN_TIMEOUT;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const REPLY_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_CREDENTIAL_BYTES: u64 = 4096;
const NO_MUNGE: &str =
    "cannot pass the job's key through MUNGE; give --key-file, or set PIONEER_KEY";

/// Offers `secret` from `first`, which is this machine, for as long as others may take to start.
/// Gives it back, or fails if MUNGE does not work or there is no port.
pub(super) fn serve(job: &str, first: &Machine, secret: String) -> Result<String> {
    let (munge, payload) = (Munge::find(), format!("{job}\n{secret}"));
    munge.encode(&payload).context(NO_MUNGE)?;
    let listener = TcpListener::bind(&addresses(job, first)[..])
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .with_context(|| format!("cannot listen on {}", first.name))?;
    let started = Instant::now();
    thread::spawn(move || {
        while started.elapsed() < JOIN_TIMEOUT {
            let Ok((mut stream, _)) = listener.accept() else {
                thread::sleep(POLL_INTERVAL);
                continue;
            };
            // MUNGE takes a second reading for a replay, so each caller gets a new credential.
            // One that gets none calls again.
            if let Ok(credential) = munge.encode(&payload) {
                let _ = stream.write_all(credential.as_bytes());
            }
        }
    });
    Ok(secret)
}

/// Waits for the secret that `first` offers. Fails if MUNGE does not work, or after [`JOIN_TIMEOUT`].
pub(super) fn fetch(job: &str, first: &Machine) -> Result<String> {
    let munge = Munge::find();
    munge.encode("").context(NO_MUNGE)?;
    let (started, mut reminder) = (Instant::now(), Reminder::default());
    loop {
        let mut cause = "it has not started".to_owned();
        for address in addresses(job, first) {
            let Ok(stream) = TcpStream::connect_timeout(&address, REPLY_TIMEOUT) else {
                continue;
            };
            match munge.receive(job, &stream) {
                Ok(secret) => return Ok(secret),
                Err(error) => cause = format!("{address}: {error:#}"),
            }
        }
        let name = &first.name;
        ensure!(
            started.elapsed() < JOIN_TIMEOUT,
            "the job's key did not come from {name} in {} s: {cause}",
            JOIN_TIMEOUT.as_secs()
        );
        if reminder.is_due(started.elapsed()) {
            note!("waiting for the job's key from {name}: {cause}");
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn addresses(job: &str, first: &Machine) -> Vec<SocketAddr> {
    let ports = spare_ports(&format!("the key of {job}"));
    (ports.map(|port| SocketAddr::new(first.address.ip(), port))).collect()
}

/// The MUNGE daemon that Slurm uses.
struct Munge {
    socket: Option<String>,
}

impl Munge {
    fn find() -> Self {
        let config = ask(Command::new("scontrol").args(["show", "config"]), b"");
        let socket = config.ok().and_then(|config| {
            let line = config.lines().find(|line| line.starts_with("AuthInfo"))?;
            let mut options = line.split_once('=')?.1.trim().split(',');
            // Old configurations give the path alone.
            let path = options.find(|it| it.starts_with("socket=") || it.starts_with('/'))?;
            Some(path.trim_start_matches("socket=").to_owned())
        });
        Self { socket }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(self.socket.iter().map(|path| format!("--socket={path}")));
        command
    }

    fn encode(&self, payload: &str) -> Result<String> {
        let mut munge = self.command("munge");
        munge.args(["--cipher=aes128", &format!("--restrict-uid={}", geteuid())]);
        ask(&mut munge, payload.as_bytes())
    }

    /// The secret in the credential that `stream` brings, if this user wrote it for `job`.
    fn receive(&self, job: &str, stream: &TcpStream) -> Result<String> {
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut credential = Vec::new();
        (stream.take(MAX_CREDENTIAL_BYTES)).read_to_end(&mut credential)?;
        let decoded = ask(self.command("unmunge").arg("--keys=UID"), &credential)?;
        secret_in(&decoded, geteuid().as_raw(), job)
    }
}

/// Reads what `unmunge` prints: the writer as `UID: NAME (NUMBER)`, an empty line and the payload.
fn secret_in(decoded: &str, user: u32, job: &str) -> Result<String> {
    let [writer, "", name, secret] = decoded.lines().collect::<Vec<_>>()[..] else {
        bail!("it offers no key");
    };
    ensure!(
        writer.ends_with(&format!(" ({user})")),
        "it is another user's"
    );
    ensure!(name == job, "it is another job's");
    Ok(secret.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_taken_only_from_the_same_user_and_for_the_same_job() {
        let decoded = "UID:   ann (1001)\n\nslurm 7.0\nsecret";
        assert_eq!(secret_in(decoded, 1001, "slurm 7.0").unwrap(), "secret");
        assert!(secret_in(decoded, 1, "slurm 7.0").is_err());
        assert!(secret_in(decoded, 1001, "slurm 7.1").is_err());
        assert!(secret_in("UID:   ann (1001)\n", 1001, "slurm 7.0").is_err());
    }
}
