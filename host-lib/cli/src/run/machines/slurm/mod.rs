//! What Slurm tells of a job, through its variables and its commands.

mod allocation;
mod munge;
mod step;

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

pub(super) use self::allocation::{Allocation, srun};
pub(super) use self::step::Step;

/// The address that Slurm's configuration gives to a node, whose name need not be a host's.
pub(super) fn node_address(node: &str) -> Option<String> {
    env::var_os("SLURM_JOB_ID")?;
    let mut sinfo = Command::new("sinfo");
    sinfo.args(["--noheader", "--Node", "--format=%o", "--nodes", node]);
    Some(ask(&mut sinfo, b"").ok()?.lines().next()?.to_owned())
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    env::var(name).ok()?.trim().parse().ok()
}

/// What `command` prints when it is given `input`, which must fit in a pipe. Fails with its complaint.
fn ask(command: &mut Command, input: &[u8]) -> Result<String> {
    let name = command.get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child =
        (command.stderr(Stdio::piped()).spawn()).with_context(|| format!("cannot start {name}"))?;
    // A program that ends without reading says why.
    let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input));
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        complaint.lines().last().unwrap_or("it gave no reason")
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
