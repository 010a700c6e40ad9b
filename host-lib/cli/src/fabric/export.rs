//! `pioneer fabric export`

use std::path::PathBuf;
use std::process::ExitCode;

use pioneer_fabric::slurm::TopologyConf;

use super::input::TopologyArgs;
use super::output;

/// Describe a fabric for a scheduler
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pioneer fabric export fabric.txt --format slurm -o topology.conf"
)]
pub(super) struct Args {
    #[command(flatten)]
    topology: TopologyArgs,
    /// What to write
    #[arg(long, value_enum)]
    format: Format,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// topology.conf, with the host names in the adapters' descriptions
    Slurm,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let topology = args.topology.load()?;
    let conf = match args.format {
        Format::Slurm => TopologyConf::new(&topology)?,
    };
    conf.warnings.iter().for_each(output::warn);
    output::save_or_print(args.output.as_deref(), conf)?;
    Ok(ExitCode::SUCCESS)
}
