//! Packages of the operating system.

use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{self, find_program};

/// A Debian package, and what shows that it, or its like on another system, is installed.
#[derive(Clone, Copy)]
pub(crate) enum Package {
    Program(&'static str, &'static str),
    File(&'static str, &'static str),
}

impl Package {
    fn name_if_missing(&self) -> Option<&'static str> {
        match *self {
            Self::Program(name, program) => find_program(program).is_none().then_some(name),
            Self::File(name, file) => (!Path::new(file).exists()).then_some(name),
        }
    }
}

/// Installs those of `packages` that are missing. On a terminal it asks first.
pub(crate) fn install(packages: &[Package]) -> Result<()> {
    let missing: Vec<_> = packages
        .iter()
        .filter_map(Package::name_if_missing)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    let by_hand = format!("sudo apt-get install --no-install-recommends {names}");
    if find_program("apt-get").is_none() {
        bail!("install your system's packages for these; on Debian it would be: {by_hand}");
    }
    if io::stdin().is_terminal() {
        eprint!("These packages are needed: {names}\nInstall them with apt-get? [Y/n] ");
        let mut answer = String::new();
        let answered = io::stdin().read_line(&mut answer)? > 0;
        let agreed = matches!(answer.trim(), "" | "y" | "Y" | "yes");
        ensure!(answered && agreed, "to install them yourself: {by_hand}");
    }
    // One broken source fails the update, though the others may have all that we need.
    if let Err(error) = shell::run(apt_get().arg("update")) {
        eprintln!("xtask: {error:#}");
    }
    let options = ["install", "--yes", "--no-install-recommends"];
    shell::run(apt_get().args(options).args(missing))
        .with_context(|| format!("install the packages with `{by_hand}`"))
}

fn apt_get() -> Command {
    let is_root = Path::new("/proc/self")
        .metadata()
        .is_ok_and(|process| process.uid() == 0);
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    if !is_root {
        if !io::stdin().is_terminal() {
            command.arg("--non-interactive");
        }
        command.arg("env");
    }
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command
}
