//! Packages for machines that have no Rust: a tarball and a `.deb`.

mod check;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::firmware;
use crate::setup::system::{self, Package};
use crate::shell::{self, cargo, root, target};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each shell, and where it looks for completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/pioneer"),
    ("zsh", "share/zsh/vendor-completions/_pioneer"),
    ("fish", "share/fish/vendor_completions.d/pioneer.fish"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Then try each way of installing, from an empty folder; this builds everything again
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    system::install(&[Package::Program("dpkg", "dpkg-deb")])?;
    let folder = shell::folder("dist")?;
    let stage = tempfile::tempdir_in(&folder)?;
    let prefix = stage.path().join("usr");
    lay_out(&prefix)?;
    let tarball = tarball(stage.path(), &folder)?;
    let deb = deb(stage.path(), &folder)?;
    println!("{}\n{}", tarball.display(), deb.display());
    if args.check {
        check::installations(&tarball, &deb)?;
    }
    Ok(())
}

/// Builds everything, and puts it where it belongs under `prefix`.
fn lay_out(prefix: &Path) -> Result<()> {
    let image = firmware::build()?;
    shell::run(cargo().args(["build", "--locked", "--release", "--package=pioneer-cli"]))?;
    let libraries = ["--package=pioneer-provider", "--package=pioneer-p4"];
    shell::run(
        cargo()
            .args(["build", "--locked", "--profile=lto"])
            .args(libraries),
    )?;

    let pioneer = target().join("release/pioneer");
    let install = |mode: &str, file: &Path, folder: &str| {
        let mut install = Command::new("install");
        install
            .args(["-D", "--mode", mode, "--target-directory"])
            .arg(prefix.join(folder));
        shell::run(install.arg(file))
    };
    install("755", &pioneer, "bin")?;
    install("644", &target().join("lto/libpioneer_fi.so"), "lib/pioneer")?;
    install("644", &target().join("lto/libp4.so"), "lib")?;
    install("644", &root().join("host-lib/p4/include/p4.h"), "include")?;
    install("644", &image, "share/pioneer")?;
    install(
        "644",
        &root().join("boards/60-pioneer.rules"),
        "lib/udev/rules.d",
    )?;
    for name in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
        install("644", &root().join(name), "share/doc/pioneer")?;
    }
    let documents = prefix.join("share/doc/pioneer");
    symlink("LICENSE-MIT", documents.join("copyright"))?;
    shell::run(
        Command::new("cp")
            .arg("-r")
            .arg(root().join("docs"))
            .arg(documents),
    )?;

    let manual = prefix.join("share/man/man1");
    fs::create_dir_all(&manual)?;
    shell::run(Command::new(&pioneer).arg("manual").arg(&manual))?;
    shell::run(
        Command::new("gzip")
            .args(["--best", "--no-name", "--recursive"])
            .arg(manual),
    )?;
    for (name, place) in COMPLETIONS {
        let path = prefix.join(place);
        fs::create_dir_all(path.parent().context("completions are in a folder")?)?;
        fs::write(
            path,
            shell::output(Command::new(&pioneer).args(["completions", name]))?,
        )?;
    }
    Ok(())
}

fn tarball(stage: &Path, folder: &Path) -> Result<PathBuf> {
    let name = format!("pioneer-{VERSION}-{}-linux", std::env::consts::ARCH);
    let path = folder.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args([
        "--create",
        "--gzip",
        "--sort=name",
        "--owner=0",
        "--group=0",
    ]);
    tar.arg("--mode=u=rwX,go=rX")
        .arg(format!("--transform=s/^usr/{name}/"));
    shell::run(
        tar.arg("--file")
            .arg(&path)
            .arg("--directory")
            .arg(stage)
            .arg("usr"),
    )?;
    Ok(path)
}

fn deb(stage: &Path, folder: &Path) -> Result<PathBuf> {
    let architecture = shell::output(Command::new("dpkg").arg("--print-architecture"))?;
    let architecture = architecture.trim();
    let libc = shell::output(Command::new("getconf").arg("GNU_LIBC_VERSION"))?;
    let libc = libc.trim_start_matches("glibc").trim();
    let control = format!(
        "Package: pioneer\n\
         Version: {VERSION}\n\
         Architecture: {architecture}\n\
         Maintainer: The Pioneer authors\n\
         Section: science\n\
         Priority: optional\n\
         Depends: libc6 (>= {libc}), libgcc-s1\n\
         Recommends: openmpi-bin\n\
         Suggests: qemu-system-arm\n\
         Description: cluster interconnect, from switch firmware to MPI\n \
         Runs MPI jobs on a circuit-switched fabric, flashes its switch boards,\n \
         and checks the routes of large fabrics.\n"
    );
    fs::create_dir(stage.join("DEBIAN"))?;
    fs::write(stage.join("DEBIAN/control"), control)?;
    fs::write(stage.join("DEBIAN/triggers"), "activate-noawait ldconfig\n")?;
    // The modes must not depend on the builder's umask.
    shell::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(stage))?;
    let path = folder.join(format!("pioneer_{VERSION}_{architecture}.deb"));
    let mut dpkg = Command::new("dpkg-deb");
    shell::output(
        dpkg.args(["--root-owner-group", "--build"])
            .arg(stage)
            .arg(&path),
    )?;
    Ok(path)
}
