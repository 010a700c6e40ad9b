//! The `--stats` file, which is written however the job ends.

use std::fs::{self, OpenOptions};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::folder::Folder;

const CHECKPOINT: &str = "stats.json";

/// Fails before the job starts, and not after it, if `path` cannot be written.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    // A pipe's reader would take our closing it for the end.
    if path
        .metadata()
        .is_ok_and(|file| !file.is_file() && !file.is_dir())
    {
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

pub(super) fn write(path: &Path, stats: &impl Serialize) -> Result<()> {
    fs::write(path, serde_json::to_string_pretty(stats)? + "\n").with_context(|| cannot_write(path))
}

/// Leaves the counters so far where the keeper finds them if this process is killed.
pub(super) fn checkpoint(folder: &Folder, stats: &impl Serialize) -> Result<()> {
    let draft = folder.path().join("stats.draft");
    write(&draft, stats)?;
    Ok(fs::rename(draft, folder.path().join(CHECKPOINT))?)
}

/// Writes the last checkpoint to `path`.
pub(super) fn rescue(folder: &Folder, path: &Path) -> Result<()> {
    fs::read(folder.path().join(CHECKPOINT))
        .and_then(|stats| fs::write(path, stats))
        .with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the counters to {}", path.display())
}
