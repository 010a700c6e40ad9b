//! A job's private folder: it holds the sockets and the provider, and only its owner can enter.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io, process};

use anyhow::{Context, Result};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tracing::debug;

const PREFIX: &str = "pioneer-job-";
pub(crate) const PROVIDER_NAME: &str = "libpioneer_fi.so";
/// Open MPI 4 finds a component in the provider's file by this name.
pub(crate) const COMPONENT_NAME: &str = "mca_osc_pioneer.so";
const PROVIDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libpioneer_fi.so"));

/// A socket's path holds 107 bytes; the folder's name and the socket's need the rest.
const MAX_PARENT_BYTES: usize = 56;

/// A lock on a job's folder. Dropping it removes the folder.
pub(crate) struct Folder {
    path: PathBuf,
    /// Tells later jobs that the folder is in use. The kernel unlocks it however we end.
    _lock: File,
}

impl Folder {
    /// Makes a folder with the provider in it.
    pub(crate) fn create() -> Result<Self> {
        remove_abandoned();
        let path = parents()
            .filter(|parent| is_suitable(parent))
            .find_map(|parent| make_private(&parent).ok())
            .context(
                "no place for the job's folder; set TMPDIR to a short, writable path \
                 that is not mounted noexec",
            )?;
        let folder = Self::lock(path)?;
        debug!(path = %folder.path.display(), "made the job's folder");
        let provider = folder.path.join(PROVIDER_NAME);
        match env::var_os("PIONEER_PROVIDER") {
            Some(own) => fs::canonicalize(&own)
                .and_then(|own| std::os::unix::fs::symlink(own, &provider))
                .with_context(|| format!("PIONEER_PROVIDER names {}", own.display()))?,
            None => fs::write(&provider, PROVIDER)
                .with_context(|| format!("cannot write {}", provider.display()))?,
        }
        std::os::unix::fs::symlink(PROVIDER_NAME, folder.path.join(COMPONENT_NAME))
            .with_context(|| format!("cannot write in {}", folder.path.display()))?;
        Ok(folder)
    }

    /// Takes a shared lock on a folder that exists.
    pub(crate) fn lock(path: PathBuf) -> Result<Self> {
        let lock = File::open(&path)
            .and_then(|lock| lock.lock_shared().map(|()| lock))
            .with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self { path, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Has the folder removed if this process dies before it drops the guard.
    pub(crate) fn guard(&self) -> Result<Guard> {
        let shell = Command::new("/bin/sh")
            .args(["-c", r#"read -r _; rm -rf -- "$0""#])
            .arg(&self.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Ok(Guard(shell.context("cannot start /bin/sh")?))
    }
}

/// A shell that waits for its input to close.
pub(crate) struct Guard(Child);

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // If this fails, the next job tries again in `remove_abandoned`.
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// This user's job folders, each with the id of the process that made it.
pub(crate) fn list() -> Vec<(u32, PathBuf)> {
    let mut folders: Vec<_> = parents()
        .filter_map(|parent| fs::read_dir(parent).ok())
        .flatten()
        .flatten()
        .filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let (id, _) = name.strip_prefix(PREFIX)?.split_once('-')?;
            let metadata = entry.metadata().ok()?;
            let ours = metadata.is_dir() && metadata.uid() == geteuid().as_raw();
            ours.then_some((id.parse().ok()?, entry.path()))
        })
        .collect();
    folders.sort();
    folders.dedup();
    folders
}

/// Where job folders may be, best first.
fn parents() -> impl Iterator<Item = PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from);
    let places = [
        named("TMPDIR"),
        Some("/tmp".into()),
        named("XDG_RUNTIME_DIR"),
        Some("/var/tmp".into()),
        named("HOME").map(|home| home.join(".cache")),
    ];
    places
        .into_iter()
        .filter_map(|place| place?.canonicalize().ok())
}

fn is_suitable(parent: &Path) -> bool {
    let name = parent.as_os_str().as_encoded_bytes();
    let loads_libraries =
        statvfs(parent).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_NOEXEC));
    // libfabric splits its search path at colons.
    loads_libraries && name.len() <= MAX_PARENT_BYTES && !name.contains(&b':')
}

fn make_private(parent: &Path) -> io::Result<PathBuf> {
    let folder = tempfile::Builder::new()
        .prefix(&format!("{PREFIX}{}-", process::id()))
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    Ok(folder.keep())
}

/// Removes the folders of jobs whose every process was killed at once.
fn remove_abandoned() {
    for (_, path) in list() {
        // The provider is written after the lock is taken, so a folder being made is spared.
        let was_locked = path.join(PROVIDER_NAME).exists();
        if was_locked && File::open(&path).is_ok_and(|lock| lock.try_lock().is_ok()) {
            debug!(path = %path.display(), "removing a dead job's folder");
            let _ = fs::remove_dir_all(path);
        }
    }
}
