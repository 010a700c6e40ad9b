//! Packages from conda-forge, each set in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::system::{self, Package};
use super::tools;
use crate::shell::{self, find_program};

const BOOTSTRAP: &str = include_str!("bootstrap.py");

/// Installs `packages` in `prefix`, unless the file `marker` is there already.
pub(crate) fn install(prefix: &Path, packages: &[&str], marker: &str) -> Result<()> {
    // This file exists during an installation, so one that was interrupted is done again.
    let unfinished = prefix.with_extension("unfinished");
    if prefix.join(marker).exists() && !unfinished.exists() {
        return Ok(());
    }
    let create = |client: &Path| {
        let mut create = Command::new(client);
        create.args(["create", "--yes", "--quiet", "--override-channels"]);
        create.args(["--channel", "conda-forge", "--prefix"]);
        create.arg(prefix).args(packages);
        create
    };
    let by_hand = shell::spelled(&create("micromamba".as_ref()));
    let client = client().with_context(|| format!("install micromamba and run `{by_hand}`"))?;
    eprintln!("Installing {}", prefix.display());
    fs::create_dir_all(prefix.parent().context("a prefix has a parent")?)?;
    fs::write(&unfinished, "")?;
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    let outcome = shell::run(&mut create(&client));
    if outcome.is_err() && prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    fs::remove_file(unfinished)?;
    outcome?;
    ensure!(prefix.join(marker).exists(), "`{by_hand}` left no {marker}");
    Ok(())
}

/// The user's conda client, or else one of our own.
fn client() -> Result<PathBuf> {
    let clients = ["micromamba", "mamba", "conda"];
    if let Some(client) = clients.into_iter().find_map(find_program) {
        return Ok(client);
    }
    let prefix = tools().join("micromamba");
    let client = prefix.join("bin/micromamba");
    if !client.exists() {
        eprintln!("Installing {}", prefix.display());
        system::install(&[Package::Program("python3-pip", "pip3")])?;
        let rattler = tools().join("rattler");
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "py-rattler", "--target"]);
        shell::run(pip.arg(&rattler))?;
        let mut python = Command::new("python3");
        python.env("PYTHONPATH", &rattler).args(["-c", BOOTSTRAP]);
        let status = python.arg(&prefix).status()?;
        fs::remove_dir_all(rattler)?;
        ensure!(status.success(), "cannot fetch micromamba from conda-forge");
    }
    Ok(client)
}
