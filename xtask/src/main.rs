//! Set-up and developer chores. Users do everything else through `pioneer`.

#![forbid(unsafe_code)]

mod shell;

use std::process::ExitCode;

use clap::Parser;

/// Set-up and developer chores.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Run every test
    Test,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test => shell::run(shell::cargo().args(["test", "--workspace"])),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}
