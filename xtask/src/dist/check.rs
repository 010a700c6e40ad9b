//! Installs Pioneer in each of the ways that users do, and runs a job with the result.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::demo::build_weather;
use crate::setup::Mpi;
use crate::shell::{self, root};

/// Two of the checks install from Git, so they do not see uncommitted changes.
pub(super) fn installations(tarball: &Path, deb: &Path) -> Result<()> {
    Mpi::Mpich.install()?;
    let weather = build_weather(Mpi::Mpich)?;
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let url = format!("file://{}", root().display());
    let run_in_folder = |command: &mut Command| {
        shell::run(command.current_dir(folder).env_remove("CARGO_TARGET_DIR"))
    };

    let unpack = [
        "--extract",
        "--one-top-level=tarball",
        "--strip-components=1",
        "--file",
    ];
    run_in_folder(Command::new("tar").args(unpack).arg(tarball))?;
    run_in_folder(
        Command::new("dpkg-deb")
            .arg("--extract")
            .arg(deb)
            .arg("deb"),
    )?;
    let install = [
        "install",
        "--locked",
        "--root=git",
        "--git",
        &url,
        "pioneer-cli",
    ];
    run_in_folder(shell::cargo().args(install))?;
    for prefix in ["tarball", "deb/usr", "git"] {
        run_job(folder, prefix, &weather)?;
    }
    // The packages carry the firmware image too.
    let on_a_chip = ["flash", "--dry-run"];
    run_in_folder(Command::new(folder.join("tarball/bin/pioneer")).args(on_a_chip))?;

    run_in_folder(shell::cargo().args(["init", "--name=user", "--vcs=none"]))?;
    run_in_folder(shell::cargo().args(["add", "--git", &url, "pioneer"]))?;
    fs::copy(
        root().join("host-lib/transport/examples/hello.rs"),
        folder.join("src/main.rs"),
    )?;
    run_in_folder(shell::cargo().arg("build"))?;
    run_job(folder, "git", &folder.join("target/debug/user"))?;
    eprintln!("The tarball, the .deb, the git install and a dependent crate all work");
    Ok(())
}

fn run_job(folder: &Path, prefix: &str, program: &Path) -> Result<()> {
    let mut job = Command::new(folder.join(prefix).join("bin/pioneer"));
    job.args([
        "run",
        "-n",
        "4",
        "--topology",
        "ring:2",
        "--stats",
        "stats.json",
    ]);
    shell::run(job.arg(program).current_dir(folder))?;
    let crossed = shell::payload_bytes(&folder.join("stats.json"))?;
    ensure!(
        crossed > 0,
        "nothing crossed the fabric of {prefix}/bin/pioneer"
    );
    Ok(())
}
