//! Checks that the public crates still offer all that the released commit did.
//!
//! It compares rustdoc's JSON for both trees. cargo-semver-checks reads one crate at a time, so it
//! misses what a public crate re-exports from an internal one, and it compares no types.

mod compare;
mod items;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustdoc_types::Crate;
use serde::de::DeserializeOwned;

use self::items::Crates;
use crate::shell::{self, cargo, root, run};

/// Each release moves this to its own commit.
pub(crate) const RELEASED: &str = "45c6dc3a363899394413438977c4b20f93720956";
const PUBLIC: [&str; 5] = [
    "pioneer",
    "pioneer-fabric",
    "pioneer-firmware",
    "pioneer-hil",
    "pioneer-protocol",
];

pub(crate) fn check() -> Result<()> {
    let folder = shell::folder("api")?;
    let build_folder = folder.join("build");
    // What rustdoc says of the standard library's traits depends on the toolchain.
    let toolchain = shell::output(cargo().arg("--version"))?;
    let toolchain = toolchain.split(' ').nth(1).unwrap_or_default();
    let cache = folder.join(format!("{RELEASED}-{toolchain}.json"));
    if !cache.exists() {
        let tree = tempfile::tempdir_in(&folder)?;
        unpack(root(), RELEASED, tree.path())?;
        let crates = document(Tree::Released(tree.path()), &build_folder, &PUBLIC)?;
        let partial = tree.path().join("api.json");
        fs::write(&partial, serde_json::to_vec(&crates)?)?;
        fs::rename(partial, &cache)?;
    }
    let old = Crates::new(read_json(&cache)?);
    let new = Crates::new(document(Tree::Current(root()), &build_folder, &PUBLIC)?);
    let (compared, breaks) = compare::compare(&old, &new, &PUBLIC)?;
    ensure!(
        breaks.is_empty(),
        "code written for the release {RELEASED:.7} would break:\n  {}",
        breaks.join("\n  ")
    );
    eprintln!("All {compared} released items and trait implementations are kept");
    Ok(())
}

/// Takes the tree of `commit` from the clone's own history.
pub(crate) fn unpack(clone: &Path, commit: &str, destination: &Path) -> Result<()> {
    let archive = tempfile::NamedTempFile::new()?;
    let mut git = Command::new("git");
    git.current_dir(clone).args(["archive", commit, "--output"]);
    run(git.arg(archive.path())).with_context(|| {
        format!(
            "cannot read the released commit {commit:.7} from git: the checks need a clone \
             with its history, which `git fetch --unshallow` gives a shallow one"
        )
    })?;
    let mut tar = Command::new("tar");
    run(tar.current_dir(destination).arg("-xf").arg(archive.path()))
}

/// A workspace's folder. The two share a build folder, so their dependencies are built once.
#[derive(Clone, Copy)]
enum Tree<'a> {
    Released(&'a Path),
    Current(&'a Path),
}

/// Documents the `public` packages of a workspace, and those of its own that they depend on.
fn document(tree: Tree, build_folder: &Path, public: &[&str]) -> Result<Vec<Crate>> {
    let (Tree::Released(workspace) | Tree::Current(workspace)) = tree;
    let select = |package: &&str| format!("--package={package}");
    let mut list = cargo();
    list.current_dir(workspace)
        .args(["tree", "--locked", "--edges=normal", "--prefix=none"]);
    let list = shell::output(list.args(public.iter().map(select)))?;
    // A package of the workspace is listed as `name version (/folder)`.
    let own = list.lines().filter(|line| line.contains(" (/"));
    let own: BTreeSet<_> = own.filter_map(|line| line.split(' ').next()).collect();

    let mut doc = cargo();
    doc.current_dir(workspace)
        .args(["doc", "--quiet", "--locked", "--lib", "--no-deps"]);
    doc.args(own.iter().map(select))
        .arg("--target-dir")
        .arg(build_folder);
    if let Tree::Released(_) = tree {
        // Cargo would take one tree's crates for the other's. It keeps apart those that are built
        // through a wrapper, and this one changes nothing.
        doc.env("RUSTC_WORKSPACE_WRAPPER", "env");
    }
    // The JSON is unstable. This gets it from the stable toolchain, which knows the same language.
    doc.env("RUSTC_BOOTSTRAP", "1");
    // A public crate may re-export an item from another crate's hidden module.
    run(doc.env(
        "RUSTDOCFLAGS",
        "-Zunstable-options --output-format=json --document-hidden-items --cap-lints=allow",
    ))?;

    let take = |package: &str| {
        let name = package.replace('-', "_") + ".json";
        let file = build_folder.join("doc").join(name);
        let krate = read_json(&file)?;
        // Both trees write this file, and one must never be read as the other.
        fs::remove_file(file)?;
        Ok(krate)
    };
    own.into_iter().map(take).collect()
}

fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let json = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_slice(&json).with_context(|| {
        format!(
            "{} is not in format {}: give xtask the rustdoc-types that suits this toolchain",
            file.display(),
            rustdoc_types::FORMAT_VERSION
        )
    })
}
