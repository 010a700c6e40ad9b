//! Run MPI jobs on Pioneer, flash its switches and check fabrics.
//!
//! Each subcommand is a module with an `Args` and a `run(Args) -> anyhow::Result<ExitCode>`.
//! Success is 0 and a finding is 1. An error is bad input: one line on standard error, and 2.

// Only `mpi::trial`, which calls an MPI's C interface, is let off.
#![deny(unsafe_code)]

/// Prints a line for the user. Unlike `eprintln!` it survives a closed pipe or a lost terminal,
/// and its single write keeps the line whole among those of the ranks.
macro_rules! note {
    ($($text:tt)*) => {{
        let line = format!("pioneer: {}\n", format_args!($($text)*));
        let _ = std::io::Write::write_all(&mut $crate::outlet::Stderr, line.as_bytes());
    }};
}

mod board;
mod control;
mod doctor;
mod fabric;
mod fabric_files;
mod folder;
mod ip;
mod logging;
mod manual;
mod mpi;
mod outlet;
mod outputs;
mod programs;
mod run;
mod top;
mod trace;

use std::io;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};

const BAD_INPUT: u8 = 2;

/// A cluster interconnect: run MPI jobs on it, flash its switches and check fabrics.
#[derive(Parser)]
#[command(name = "pioneer", version)]
#[command(after_help = "Example:\n  pioneer run -n 8 --topology ring:4 -- ./app")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log each step to standard error; -vv and -vvv say more [default: the filter in PIONEER_LOG]
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Logging")]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Join(run::machines::join::Args),
    Report(trace::report::Args),
    Predict(trace::predict::Args),
    Ip(ip::Args),
    Top(top::Args),
    #[command(flatten)]
    Control(control::commands::Command),
    Fabric(fabric::Args),
    Emulate(board::emulate::Args),
    Flash(board::flash::Args),
    Update(board::update::Args),
    Logs(board::logs::Args),
    Doctor(doctor::Args),
    #[command(flatten)]
    Manual(manual::Command),
    #[command(hide = true)]
    Supervise(run::supervisor::Args),
    #[command(hide = true)]
    TrialRank(mpi::trial::rank::Args),
    #[command(hide = true, subcommand)]
    Guest(run::guest::Command),
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(args),
        Command::Join(args) => run::machines::join::run(args),
        Command::Report(args) => trace::report::run(args),
        Command::Predict(args) => trace::predict::run(args),
        Command::Ip(args) => ip::run(args),
        Command::Top(args) => top::run(args),
        Command::Control(command) => control::commands::run(command),
        Command::Fabric(args) => fabric::run(args),
        Command::Emulate(args) => board::emulate::run(args),
        Command::Flash(args) => board::flash::run(args),
        Command::Update(args) => board::update::run(args),
        Command::Logs(args) => board::logs::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Manual(command) => manual::run(command),
        Command::Supervise(args) => run::supervisor::run(args),
        Command::TrialRank(args) => mpi::trial::rank::run(&args),
        Command::Guest(command) => run::guest::run(command),
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    logging::init(cli.verbose)
        .and_then(|()| run::signals::survive_file_size_limit())
        .and_then(|()| dispatch(cli.command))
        .unwrap_or_else(|error| report(&error))
}

fn report(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` that has seen enough is no failure.
    let cause = error.downcast_ref::<io::Error>();
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    note!("{error:#}{}", run::limits::advice(error));
    ExitCode::from(BAD_INPUT)
}
