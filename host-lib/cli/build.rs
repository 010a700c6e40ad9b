//! Builds the libfabric provider, which travels inside the executable because Cargo installs
//! nothing else. It is always optimised, whatever the profile of the program around it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LIBRARY: &str = "libpioneer_fi.so";

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(clippy) {
        // Clippy links nothing, and keeps its output apart from real builds.
        fs::write(out.join(LIBRARY), []).expect("OUT_DIR is writable");
        return;
    }
    let workspace = workspace(&out);
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. Every profile shares one nested build.
    let nested = out.ancestors().nth(4).unwrap_or(&out).join("nested");
    let triple = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--package", "pioneer-provider"])
        .args(["--profile", "lto", "--target", &triple, "--target-dir"])
        .arg(&nested)
        .current_dir(&workspace)
        .status()
        .expect("Cargo can be started");
    assert!(status.success(), "the provider did not build");

    let library = nested.join(triple).join("lto").join(LIBRARY);
    fs::copy(&library, out.join(LIBRARY)).expect("the provider was built");
    let manifests = ["Cargo.toml", "Cargo.lock"].map(|name| workspace.join(name));
    for source in sources(&library).iter().chain(&manifests) {
        println!("cargo::rerun-if-changed={}", source.display());
    }
}

/// The workspace around this crate. A crate from a registry has none, so it gets one whose only
/// dependency is the provider of the same version.
fn workspace(out: &Path) -> PathBuf {
    let here = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
    if here.join("../provider/Cargo.toml").exists() {
        return here.join("../..");
    }
    let manifest = format!(
        r#"package = {{ name = "provider-build", edition = "2024" }}
        lib.path = "empty.rs"
        dependencies.pioneer-provider = "={}"
        profile.lto = {{ inherits = "release", lto = "fat", codegen-units = 1 }}
        workspace = {{}}"#,
        variable("CARGO_PKG_VERSION")
    );
    fs::write(out.join("Cargo.toml"), manifest)
        .and_then(|()| fs::write(out.join("empty.rs"), ""))
        .expect("OUT_DIR is writable");
    out.to_owned()
}

/// The files that `library` was built from, by the Makefile rule that Cargo leaves beside it.
fn sources(library: &Path) -> Vec<PathBuf> {
    let rule = fs::read_to_string(library.with_extension("d")).expect("Cargo lists the sources");
    rule.replace("\\ ", "\0")
        .split_whitespace()
        .skip(1)
        .map(|path| path.replace('\0', " ").into())
        .collect()
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}
