//! Set-up and developer chores. Users do everything else through `pioneer`.

#![forbid(unsafe_code)]

mod accuracy;
mod api;
mod bench;
mod checks;
mod conformance;
mod demo;
mod dist;
mod firmware;
mod guest;
mod imports;
mod languages;
mod renode;
mod setup;
mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Set-up and developer chores.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Run the weather example across three switches, report it, and predict it on other links
    Demo,
    /// Build the image for `pioneer flash` and for emulated boards
    Firmware,
    /// Install Renode, for `--boards renode` and `pioneer emulate`
    Renode,
    /// Fetch QEMU and a kernel into `target`, for `pioneer run --nic pci`
    Guest(guest::Args),
    /// Install what the tests need, and run them all
    Test(checks::TestArgs),
    /// Install what the tests need, so that plain `cargo test` works
    Setup,
    /// Check formatting, lints, imports, documentation and the public API
    Lint,
    /// Check only that the public crates keep what was released
    Api,
    /// Check only that the network's files are in no circle of imports
    Imports,
    /// Measure Pioneer beside the MPIs' own transports
    Bench(bench::Args),
    /// Measure predictions against real slow links, and what tracing and pacing cost
    Accuracy(accuracy::Args),
    /// Build a tarball and a .deb
    Dist(dist::Args),
    /// Run MPICH's and mpi4py's own tests over Pioneer
    Conformance(conformance::Args),
    /// Measure the p4 ring test both ways: direct, and over sockets on `pioneer ip`
    BenchRing(bench::ring::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Firmware => firmware::build().map(drop),
        Task::Renode => renode::install(),
        Task::Guest(args) => guest::run_task(&args),
        Task::Test(args) => checks::test(&args),
        Task::Setup => checks::prepare(),
        Task::Lint => checks::lint(),
        Task::Api => api::check(),
        Task::Imports => imports::check(),
        Task::Bench(args) => bench::run(&args),
        Task::Accuracy(args) => accuracy::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::Conformance(args) => conformance::run(&args),
        Task::BenchRing(args) => bench::ring::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
