//! A private folder that goes, with the programs that work in it, however this process ends.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// A shell script that waits for its input to close, as it does however this process ends. It removes
/// the folder, twice in case a program was writing to it, and ends its process group.
const GUARD: &str = r#"read -r _; rm -rf -- "$0" || rm -rf -- "$0"; kill -s KILL 0"#;

#[derive(Debug)]
pub(crate) struct Folder {
    guard: Child,
    folder: TempDir,
}

impl Folder {
    pub(crate) fn create(prefix: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(prefix)
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let guard = Command::new("/bin/sh")
            .args(["-c", GUARD])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { guard, folder })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Has `command` run in the folder, and end if this process dies.
    pub(crate) fn adopt<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        (command.current_dir(self.path())).process_group(self.guard.id().cast_signed())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.guard.kill();
        let _ = self.guard.wait();
    }
}
