//! The `--stats` file, which is written however the job ends.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::stat::Mode;
use serde::Serialize;

use crate::folder::Folder;

const CHECKPOINT: &str = "stats.json";

/// Fails before the job starts, and not after it, if `path` cannot be written.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    // Opening and closing a pipe would give its reader an end of file before the counters.
    if is_stream(path) {
        return Ok(());
    }
    let existed = path.exists();
    let opened = OpenOptions::new().append(true).create(true).open(path);
    opened.with_context(|| cannot_write(path))?;
    if !existed {
        fs::remove_file(path).with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// Whether `path` is a pipe or a device, where writing may wait.
pub(super) fn is_stream(path: &Path) -> bool {
    (path.metadata()).is_ok_and(|file| !file.is_file() && !file.is_dir())
}

pub(super) fn write(path: &Path, stats: &impl Serialize) -> Result<()> {
    fs::write(path, serde_json::to_string_pretty(stats)? + "\n").with_context(|| cannot_write(path))
}

/// Leaves the counters so far where the supervisor finds them if this process is killed.
pub(super) fn checkpoint(folder: &Folder, stats: &impl Serialize) -> Result<()> {
    let draft = folder.path().join("stats.draft");
    write(&draft, stats)?;
    Ok(fs::rename(draft, folder.path().join(CHECKPOINT))?)
}

/// Writes the last checkpoint to `path`. A pipe with no reader is an error and is not waited for,
/// because the fabric's process is dead and nothing would interrupt the wait.
pub(super) fn recover(folder: &Folder, path: &Path) -> Result<()> {
    let copy = || -> Result<()> {
        let stats = fs::read(folder.path().join(CHECKPOINT))?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC | OFlag::O_NONBLOCK;
        let file = match open(path, flags, Mode::from_bits_truncate(0o666)) {
            Err(Errno::ENXIO) => bail!("nothing reads it"),
            opened => opened?,
        };
        fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok(File::from(file).write_all(&stats)?)
    };
    copy().with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the counters to {}", path.display())
}
