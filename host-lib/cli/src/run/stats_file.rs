//! The `--stats` file, which is written however the job ends.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::Signal;
use serde::Serialize;

use crate::folder::Folder;
use crate::outlet::{Outlet, is_stream};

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

/// A pipe is waited for until a signal ends the job.
pub(super) fn write(path: &Path, stats: &impl Serialize) -> Result<()> {
    write_text(path, &crate::fabric::printable_json(stats)?)
}

fn write_text(path: &Path, text: &str) -> Result<()> {
    let written = match is_stream(path) {
        true => Outlet::open(path).and_then(|mut outlet| outlet.write_all(text.as_bytes())),
        false => fs::write(path, text),
    };
    // With no `io::Error` inside, a reader that has gone is not taken for a `head` that is content.
    written.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => anyhow!("{}: its reader has gone", cannot_write(path)),
        _ => anyhow::Error::from(error).context(cannot_write(path)),
    })
}

/// Leaves the counters so far where the supervisor finds them if this process is killed.
pub(super) fn checkpoint(folder: &Folder, stats: &impl Serialize) -> Result<()> {
    let draft = folder.path().join("stats.draft");
    write(&draft, stats)?;
    Ok(fs::rename(draft, folder.path().join(CHECKPOINT))?)
}

/// Writes the last checkpoint to `path`. A pipe is not waited for, because the fabric's process is
/// dead and nothing would interrupt the wait.
pub(super) fn recover(folder: &Folder, path: &Path) -> Result<()> {
    super::signals::begin_ending(Signal::SIGTERM);
    let stats = fs::read_to_string(folder.path().join(CHECKPOINT));
    write_text(path, &stats.with_context(|| cannot_write(path))?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the counters to {}", path.display())
}
