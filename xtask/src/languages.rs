//! Format and lint checks for the C, Fortran and Python beside the Rust.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::demo;
use crate::setup::system::{self, Package, Package::Program};
use crate::setup::{LIBFABRIC_HEADERS, Mpi};
use crate::shell::{self, root, run};

const TOOLS: &[Package] = &[
    Program("black", "black"),
    Program("clang-format", "clang-format"),
    Program("findent", "findent"),
    Program("mypy", "mypy"),
    Program("pyflakes3", "pyflakes3"),
    LIBFABRIC_HEADERS,
];

const WARNINGS: [&str; 4] = ["-c", "-Wall", "-Wextra", "-Werror"];

pub(crate) fn check() -> Result<()> {
    system::install(TOOLS)?;
    Mpi::Mpich.install()?;
    let scratch = shell::folder("lint")?;
    check_c(&scratch)?;
    check_fortran(&scratch)?;
    check_python(&scratch)
}

fn check_c(scratch: &Path) -> Result<()> {
    let programs = sources(root(), "c")?;
    let mut format = Command::new("clang-format");
    format.args(["--dry-run", "--Werror"]);
    run(format.args(&programs).args(sources(root(), "h")?))?;
    for program in programs {
        let mut compiler = Mpi::Mpich.compiler("mpicc", &scratch.join("object.o"));
        compiler.arg("-I").arg(root().join("host-lib/p4/include"));
        run(compiler.args(WARNINGS).arg(program))?;
    }
    Ok(())
}

fn check_fortran(scratch: &Path) -> Result<()> {
    let mut programs = sources(root(), "f90")?;
    // A module has to be compiled before its users.
    programs.sort_by_key(|program| demo::weather_sources().position(|source| source == *program));
    for program in programs {
        let mut format = Command::new("findent");
        format.args(["-i2", "-c2", "-C2", "-k-"]);
        let formatted = shell::output(format.stdin(File::open(&program)?))?;
        ensure!(
            formatted == fs::read_to_string(&program)?,
            "{} is not indented as `{}` would",
            program.display(),
            shell::spelled(&format)
        );
        let mut compiler = Mpi::Mpich.compiler("mpifort", &scratch.join("object.o"));
        compiler.current_dir(scratch).arg("-std=f2018");
        run(compiler.args(WARNINGS).arg(program))?;
    }
    Ok(())
}

fn check_python(scratch: &Path) -> Result<()> {
    let scripts = sources(root(), "py")?;
    run(Command::new("black").arg("--check").args(&scripts))?;
    run(Command::new("pyflakes3").args(&scripts))?;
    let mut types = Command::new("mypy");
    // rattler is installed only for the moment that it is needed.
    types.args(["--strict", "--ignore-missing-imports"]);
    run(types.current_dir(scratch).args(&scripts))
}

/// The project's own files under `folder` that have this extension.
pub(crate) fn sources(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        if name == "target" || path == shell::target() || name.to_string_lossy().starts_with('.') {
            continue;
        }
        if entry.file_type()?.is_dir() {
            found.extend(sources(&path, extension)?);
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
