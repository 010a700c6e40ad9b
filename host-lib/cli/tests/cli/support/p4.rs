//! Programs that use p4.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use super::mpi::{build, workspace};

pub(crate) const RING: &str = "host-lib/p4/examples/ring.c";
pub(crate) const STEPS: &str = "host-lib/cli/tests/programs/p4_steps.c";

fn compiler(source: &str) -> Command {
    let mut gcc = Command::new("gcc");
    gcc.args(["-Wall", "-Wextra", "-Werror", "-I"]);
    gcc.args([
        workspace().join("host-lib/p4/include"),
        workspace().join(source),
    ]);
    gcc
}

/// Builds a C file, named from the top of the workspace, with `libp4.so`.
pub(crate) fn compile(source: &str) -> PathBuf {
    // Cargo leaves the library of a test's dependency beside the test.
    let folder = env::current_exe().unwrap().with_file_name("");
    let folder = folder.display();
    let library = [
        format!("-L{folder}"),
        format!("-Wl,-rpath,{folder}"),
        "-lp4".into(),
    ];
    build(
        &source.replace(['/', '.'], "-"),
        compiler(source).args(library),
    )
}

/// The ring test, over TCP instead of `libp4.so`.
pub(crate) fn ring_over_sockets() -> PathBuf {
    let sockets = workspace().join("benches/p4_sockets.c");
    build("ring-over-sockets", compiler(RING).arg(sockets))
}
