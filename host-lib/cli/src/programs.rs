//! Finding other programs, and asking them things.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Result, bail};
use nix::unistd::{AccessFlags, access};
use tracing::debug;

pub(crate) fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// The folders of PATH.
pub(crate) fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

/// The file that a shell would run for `name`.
pub(crate) fn find(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    which::which(name).ok()
}

/// Like [`find`], but says what is wrong.
pub(crate) fn require(name: &Path) -> Result<PathBuf> {
    let shown = name.display();
    match find(name) {
        Some(program) => Ok(program),
        None if is_executable(name) => {
            bail!("{shown} is not on PATH; write ./{shown} for the one in this folder")
        }
        None if name.is_dir() => bail!("{shown} is a folder; name the program to run"),
        None if name.exists() => bail!("{shown} is not executable; run `chmod +x {shown}`"),
        None => bail!("program {shown} not found; check its path, or build it first"),
    }
}

/// What a program prints, if it runs and succeeds.
pub(crate) fn output(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output();
    debug!(?command, status = ?output.as_ref().map(|output| output.status.code()), "ran");
    let output = output.ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.into_owned())
}

/// The status that a shell would report for a program that has ended.
pub(crate) fn exit_code(status: ExitStatus) -> u8 {
    let killed = status.signal().map(|signal| 128 + signal);
    status.code().or(killed).map_or(1, |code| code as u8)
}

/// The last part of a path, or nothing if that is not text.
pub(crate) fn file_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}
