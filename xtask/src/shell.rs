//! The workspace's folders, and running other programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// The top of the workspace.
pub(crate) fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is inside the workspace")
}

/// Where Cargo builds.
pub(crate) fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// A chore's own folder under the target folder, made if need be.
pub(crate) fn folder(name: &str) -> Result<PathBuf> {
    let folder = target().join(name);
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

/// Looks on PATH, and in the system's folders that only root has there.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let in_sbin = |_| which::which_in(name, Some("/usr/sbin:/sbin"), "/");
    which::which(name).or_else(in_sbin).ok()
}

/// Builds an optimised `pioneer` for running jobs. Leaving out probe-rs saves minutes.
pub(crate) fn build_pioneer() -> Result<PathBuf> {
    let options = ["--profile=lean", "--no-default-features"];
    run(cargo()
        .args(["build", "--package", "pioneer-cli"])
        .args(options))?;
    Ok(target().join("lean/pioneer"))
}

/// Cargo, at the top of the workspace.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root());
    cargo
}

/// Runs a command, which must succeed.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot start `{}`", spelled(command)))?;
    ensure!(status.success(), "`{}` failed ({status})", spelled(command));
    Ok(())
}

/// What a command prints. It must succeed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start `{}`", spelled(command)))?;
    ensure!(
        output.status.success(),
        "`{}` failed ({})",
        spelled(command),
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// The message bytes that a file from `pioneer run --stats` counts.
pub(crate) fn payload_bytes(stats: &Path) -> Result<u64> {
    let stats: serde_json::Value = serde_json::from_slice(&fs::read(stats)?)?;
    stats["payload_bytes"]
        .as_u64()
        .context("the counters lack payload_bytes")
}

/// A command as a person would type it.
pub(crate) fn spelled(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}
