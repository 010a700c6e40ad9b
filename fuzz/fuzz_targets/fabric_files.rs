//! Every reader of fabric files: topologies, `.ibnl` chassis, forwarding tables, roots and tori.

#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use pioneer_fabric::Topology;
use pioneer_fabric::files::{self, LoadOptions};

const FIXTURES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../host-lib/fabric/tests/fixtures"
);

/// The fabric that the sample tables belong to.
static LAB: LazyLock<Topology> = LazyLock::new(|| {
    files::load(Path::new(FIXTURES).join("lab.txt"), &LoadOptions::default()).unwrap()
});

/// A topology that was read must come back the same from our own format.
fn load(path: &Path) {
    let mut options = LoadOptions::default();
    // The sample `.topo` gets nowhere without its chassis.
    options.ibnl_dirs.push(FIXTURES.into());
    if let Ok(topology) = files::load(path, &options) {
        let (saved, text) = (path.with_extension("toml"), files::to_toml(&topology));
        fs::write(&saved, &text).unwrap();
        assert_eq!(files::to_toml(&files::load(saved, &options).unwrap()), text);
    }
}

fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let (input, user) = (
        folder.path().join("Tower.ibnl"),
        folder.path().join("towers.topo"),
    );
    fs::write(&input, bytes).unwrap();
    load(&input);
    _ = files::read_tables(&input, &LAB, &mut |_| {});
    _ = files::read_roots(&input, &LAB);
    _ = files::read_torus_config(&input);

    // A chassis is read only for a topology that names it.
    if String::from_utf8_lossy(bytes).contains("TOPSYSTEM") {
        fs::write(&user, "Tower a\n  L1/P1 -> Tower b L1/P1\n").unwrap();
        load(&user);
    }
});
