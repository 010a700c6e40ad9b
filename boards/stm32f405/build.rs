//! Builds the boot loader, which travels inside the image, and hands the linker its scripts.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    for source in ["memory.x", "boot", "../../firmware/update/src"] {
        println!("cargo::rerun-if-changed={source}");
    }
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    // Without it the ELF headers would be part of a loaded segment.
    println!("cargo::rustc-link-arg=--nmagic");
    println!("cargo::rustc-link-arg=-Tlink.x");
    println!("cargo::rustc-link-arg=-Tdefmt.x");

    let out = PathBuf::from(variable("OUT_DIR"));
    // Clippy links nothing.
    let boot = if cfg!(clippy) {
        Vec::new()
    } else {
        boot_loader(out.join("boot"))
    };
    fs::write(out.join("boot.bin"), boot).expect("OUT_DIR is writable");
}

/// It is linked apart, so that it calls nothing in the image that it replaces.
fn boot_loader(folder: PathBuf) -> Vec<u8> {
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--package", "pioneer-stm32f405-boot"])
        .args(["--target", &target, "--target-dir"])
        .arg(&folder)
        .status()
        .expect("Cargo can be started");
    assert!(status.success(), "the boot loader did not build");
    fs::read(folder.join(target).join("release/boot")).expect("the boot loader was built")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}
