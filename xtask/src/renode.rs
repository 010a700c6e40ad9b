//! Installing Renode, and checking the project's models for it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::languages::sources;
use crate::setup::{conda, tools};
use crate::shell::{self, root};

const PACKAGE: &str = "renode-cli=1.16.1";

fn prefix() -> PathBuf {
    tools().join("renode")
}

pub(crate) fn install() -> Result<()> {
    conda::install(&prefix(), &[PACKAGE], "bin/renode")?;
    // `pioneer` looks beside its own folder, which CARGO_TARGET_DIR may have moved.
    let beside_pioneer = shell::folder("tools")?.join("renode");
    if !beside_pioneer.exists() {
        symlink(prefix(), beside_pioneer)?;
    }
    Ok(())
}

/// Checks the format of the C#, and compiles it with every warning an error.
pub(crate) fn check_models() -> Result<()> {
    install()?;
    let models = sources(&root().join("host-lib/rig/renode"), "cs")?;
    let mut format = Command::new("clang-format");
    shell::run(format.args(["--dry-run", "--Werror"]).args(&models))?;

    let dotnet = prefix().join("lib/dotnet");
    let sdk = only_version(&dotnet.join("sdk"))?;
    let runtime = only_version(&dotnet.join("packs/Microsoft.NETCore.App.Ref"))?;
    let mut libraries = sources(&runtime.join("ref"), "dll")?;
    let renode = prefix().join("libexec/renode-cli");
    libraries.extend(["Infrastructure.dll", "Migrant.dll"].map(|name| renode.join(name)));

    let mut compiler = Command::new(dotnet.join("dotnet"));
    compiler.arg(sdk.join("Roslyn/bincore/csc.dll"));
    compiler.args(["-nologo", "-target:library", "-warn:9999", "-warnaserror"]);
    // Renode was built for an earlier .NET, which is no fault of the models.
    compiler.arg("-nowarn:1701");
    let output = shell::folder("lint")?.join("models.dll");
    compiler.arg(format!("-out:{}", output.display()));
    for library in libraries {
        compiler.arg(format!("-reference:{}", library.display()));
    }
    shell::run(compiler.args(models))
}

fn only_version(folder: &Path) -> Result<PathBuf> {
    let first = fs::read_dir(folder)
        .ok()
        .and_then(|mut entries| entries.next());
    let first = first.with_context(|| format!("{} is missing or empty", folder.display()))?;
    Ok(first?.path())
}
