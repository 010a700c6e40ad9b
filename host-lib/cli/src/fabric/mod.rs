//! `pioneer fabric`: describing, checking, routing, simulating and drawing a fabric.

mod check;
mod diff;
mod draw;
mod export;
mod failures;
mod info;
mod input;
pub(crate) mod output;
mod route;
mod sim;

use std::process::ExitCode;

pub(crate) use self::output::printable_json;

use clap::Subcommand;

use crate::board::discover;

/// Describe, check, compare, route, simulate, draw, export or discover a fabric
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibnetdiscover > fabric.txt && pioneer fabric check fabric.txt")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Info(info::Args),
    Check(check::Args),
    Diff(diff::Args),
    Failures(failures::Args),
    Route(route::Args),
    Sim(sim::Args),
    Draw(draw::Args),
    Export(export::Args),
    Discover(discover::Args),
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Info(args) => info::run(args),
        Command::Check(args) => check::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Failures(args) => failures::run(args),
        Command::Route(args) => route::run(args),
        Command::Sim(args) => sim::run(args),
        Command::Draw(args) => draw::run(args),
        Command::Export(args) => export::run(args),
        Command::Discover(args) => discover::run(args),
    }
}
