//! Building and checking the image for the STM32F405.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::api::{RELEASED, unpack};
use crate::setup::conda;
use crate::shell::{self, cargo, root};

const TARGET: &str = "thumbv7em-none-eabihf";
const TARGET_FLAGS: &str = "CARGO_TARGET_THUMBV7EM_NONE_EABIHF_RUSTFLAGS";
const BOARD: &str = "boards/stm32f405";
const BINARY: &str = "pioneer-stm32f405";

/// Builds the image, and returns the place where `pioneer` will find it.
pub(crate) fn build() -> Result<PathBuf> {
    shell::run(&mut Toolchain::prepare()?.cargo("build"))?;
    let image = folder().join(BINARY).with_extension("elf");
    keep_built(&image)?;
    eprintln!("The firmware image is {}", image.display());
    Ok(image)
}

/// Builds the released commit's image as `released.elf`, for the tests of old boards beside new.
pub(crate) fn build_released() -> Result<()> {
    let (image, tree) = (folder().join("released.elf"), folder().join(RELEASED));
    if image.exists() && tree.exists() {
        return Ok(());
    }
    fs::create_dir_all(&tree)?;
    if image.exists() {
        fs::remove_file(&image)?;
    }
    unpack(root(), RELEASED, &tree)?;
    let mut build = Toolchain::prepare()?.cargo("build");
    // With the same profile, it shares the HAL's build with today's image. The code is the same.
    build.env("CARGO_PROFILE_RELEASE_DEBUG", "line-tables-only");
    // Cargo would take today's build script for its own, unless their profiles differ.
    build
        .arg("--config")
        .arg(format!("profile.release.package.{BINARY}.opt-level='s'"));
    shell::run(build.current_dir(tree.join(BOARD)).arg("--locked"))?;
    keep_built(&image)
}

fn keep_built(image: &Path) -> Result<()> {
    let built = build_folder().join(TARGET).join("release").join(BINARY);
    // A board that boots meanwhile must see a whole image.
    let partial = image.with_extension("partial");
    fs::copy(&built, &partial)
        .and_then(|_| fs::rename(&partial, image))
        .with_context(|| format!("cannot write {}", image.display()))
}

/// Checks the board's format and lints. The board turns on `defmt` in the switch and `protocol`,
/// so this checks them for the chip too. Its `nic` example does that for the NIC's port, and is
/// linked, which would fail if the port needed a heap.
pub(crate) fn check() -> Result<()> {
    let board = root().join(BOARD);
    shell::run(cargo().current_dir(board).args(["fmt", "--all", "--check"]))?;
    let toolchain = Toolchain::prepare()?;
    let lints = [
        "--locked",
        "--workspace",
        "--bins",
        "--examples",
        "--",
        "-D",
        "warnings",
    ];
    shell::run(toolchain.cargo("clippy").args(lints))?;
    shell::run(toolchain.cargo("build").args(["--locked", "--example=nic"]))
}

/// Beside the folders of the profiles, where `pioneer` looks.
fn folder() -> PathBuf {
    shell::target().join("firmware")
}

fn build_folder() -> PathBuf {
    folder().join("build")
}

/// Where the chip's `core` library comes from.
enum Toolchain {
    Installed,
    PrivateSysroot(PathBuf),
}

impl Toolchain {
    fn prepare() -> Result<Self> {
        if Path::new(&rustc(&["--print", "target-libdir", "--target", TARGET])?).is_dir() {
            return Ok(Self::Installed);
        }
        let version = rustc(&["--version"])?;
        let version = version.split(' ').nth(1).context("rustc has no version")?;
        let sysroot = folder().join(format!("sysroot-{version}"));
        if !sysroot.is_dir() {
            if added_by_rustup() {
                return Ok(Self::Installed);
            }
            eprintln!("rustup cannot add {TARGET}, so its library is built from source");
            build_sysroot(&sysroot, version).with_context(|| {
                format!("no library for the chip: try `rustup target add {TARGET}`")
            })?;
        }
        Ok(Self::PrivateSysroot(sysroot))
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = cargo_for_chip(subcommand, &build_folder());
        cargo.current_dir(root().join(BOARD));
        if let Self::PrivateSysroot(sysroot) = self {
            // The encoded form survives spaces in the path.
            let flag = format!("--sysroot={}", sysroot.display());
            cargo.env("CARGO_ENCODED_RUSTFLAGS", flag);
        }
        cargo
    }
}

fn cargo_for_chip(subcommand: &str, build_folder: &Path) -> Command {
    let mut cargo = cargo();
    cargo.args([subcommand, "--release", "--target", TARGET, "--target-dir"]);
    cargo.arg(build_folder);
    // Flags meant for the host, such as `target-cpu=native`, would break the image.
    cargo.env_remove("RUSTFLAGS");
    cargo.env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo
}

fn rustc(arguments: &[&str]) -> Result<String> {
    let mut rustc = Command::new("rustc");
    let output = rustc.current_dir(root()).args(arguments).output();
    let output = output.context("cannot start `rustc`")?;
    ensure!(output.status.success(), "`rustc {arguments:?}` failed");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn added_by_rustup() -> bool {
    let mut rustup = Command::new("rustup");
    rustup.current_dir(root()).args(["target", "add", TARGET]);
    let status = rustup.stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

/// Compiles `core` and `compiler_builtins` for the chip, and leaves the toolchain as it is.
fn build_sysroot(sysroot: &Path, version: &str) -> Result<()> {
    let scratch = folder().join("sysroot-build");
    let mut cargo = cargo_for_chip("build", &scratch);
    cargo.args(["--locked", "--features", "compiler-builtins-mem"]);
    let manifest = library_source(&scratch, version)?.join("alloc/Cargo.toml");
    cargo.arg("--manifest-path").arg(manifest);
    cargo.env("RUSTC_BOOTSTRAP", "1");
    cargo.env(
        TARGET_FLAGS,
        "-Zforce-unstable-if-unmarked -Cembed-bitcode=yes",
    );
    shell::run(&mut cargo)?;

    let staged = scratch.join("sysroot");
    let libraries = staged.join("lib/rustlib").join(TARGET).join("lib");
    fs::create_dir_all(&libraries)?;
    for entry in fs::read_dir(scratch.join(TARGET).join("release/deps"))? {
        let entry = entry?;
        let path = entry.path();
        if path
            .extension()
            .is_some_and(|e| e == "rlib" || e == "rmeta")
        {
            fs::copy(path, libraries.join(entry.file_name()))?;
        }
    }
    fs::rename(staged, sysroot)?;
    Ok(fs::remove_dir_all(scratch)?)
}

/// The source of Rust's library: the toolchain's own, or the same version from conda-forge.
fn library_source(scratch: &Path, version: &str) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let installed = Path::new(&rustc(&["--print", "sysroot"])?).join(LIBRARY);
    if installed.is_dir() {
        return Ok(installed);
    }
    let prefix = scratch.join("source");
    let package = format!("rust-src={version}");
    conda::install(&prefix, &["--no-deps", &package], LIBRARY)?;
    Ok(prefix.join(LIBRARY))
}
