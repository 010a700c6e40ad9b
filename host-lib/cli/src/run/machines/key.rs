//! The job's key, which comes from a file or the environment, and never from a command line.

use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pioneer_runtime::Key;

pub(super) const VARIABLE: &str = "PIONEER_KEY";
const MAX_BYTES: u64 = 4096;

pub(super) fn generate() -> Result<String> {
    let mut secret = [0; 32];
    File::open("/dev/urandom")
        .and_then(|mut random| random.read_exact(&mut secret))
        .context("cannot make the job's key from /dev/urandom")?;
    Ok(secret.map(|byte| format!("{byte:02x}")).concat())
}

pub(super) fn read(path: &Path) -> Result<Key> {
    let shown = path.display();
    let file = File::open(path).with_context(|| format!("cannot read the key file {shown}"))?;
    ensure!(
        file.metadata()?.permissions().mode() & 0o077 == 0,
        "the key file {shown} is open to other users; run `chmod 600 {shown}`"
    );
    let mut secret = Vec::new();
    file.take(MAX_BYTES)
        .read_to_end(&mut secret)
        .with_context(|| shown.to_string())?;
    Key::new(secret.trim_ascii_end()).with_context(|| shown.to_string())
}

pub(super) fn from_environment() -> Result<Option<Key>> {
    let key = env::var_os(VARIABLE).map(|it| Key::new(it.as_encoded_bytes().trim_ascii_end()));
    key.transpose().context(VARIABLE)
}
