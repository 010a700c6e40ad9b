//! The tests and the lints.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use crate::shell::{cargo, run};
use crate::{api, firmware, imports, languages, renode, setup};

#[derive(clap::Args)]
pub(crate) struct TestArgs {
    /// Passed on to `cargo test`, such as part of a test's name
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Installs and builds what the tests expect to find.
pub(crate) fn prepare() -> Result<()> {
    setup::everything()?;
    renode::install()?;
    firmware::build()?;
    firmware::build_released()
}

pub(crate) fn test(args: &TestArgs) -> Result<()> {
    prepare()?;
    let everything = ["test", "--workspace", "--no-fail-fast"];
    run(cargo().args(everything).args(&args.arguments))
}

/// Every step takes the whole workspace, so that they share one check of the dependencies.
pub(crate) fn lint() -> Result<()> {
    let everything = ["--workspace", "--locked", "--all-targets"];
    install_component("rustfmt", "fmt")?;
    install_component("clippy", "clippy")?;
    run(cargo().args(["fmt", "--all", "--check"]))?;
    imports::check()?;
    run(cargo()
        .arg("clippy")
        .args(everything)
        .args(["--", "-D", "warnings"]))?;
    run(cargo().arg("check").args(everything))?;
    firmware::check()?;
    languages::check()?;
    renode::check_models()?;
    let documentation = ["doc", "--workspace", "--locked", "--no-deps"];
    run(cargo()
        .args(documentation)
        .env("RUSTDOCFLAGS", "-D warnings"))?;
    api::check()
}

/// A minimal toolchain lacks these.
fn install_component(component: &str, subcommand: &str) -> Result<()> {
    let probe = cargo().args([subcommand, "--version"]).output()?;
    if probe.status.success() {
        return Ok(());
    }
    run(Command::new("rustup").args(["component", "add", component]))
}
