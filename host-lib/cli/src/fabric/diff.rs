//! `pioneer fabric diff`

use std::path::PathBuf;
use std::process::ExitCode;

use pioneer_fabric::diff::Diff;

use super::input::ReadingArgs;
use super::output::{self, ReportArgs};

/// List the cables that were added, removed, moved or slowed between two topologies
///
/// The two may be in any formats. Nodes are matched by GUID, or else by name. The exit status is 1
/// if the cabling differs.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibnetdiscover | pioneer fabric diff plan.toml -")]
pub(super) struct Args {
    /// The plan, or the earlier dump
    old: PathBuf,
    /// The fabric as it is now
    new: PathBuf,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten)]
    report: ReportArgs,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let [old, new] = args.reading.load_both([&args.old, &args.new])?;
    let diff = Diff::new(&old, &new);
    args.report.print(&diff)?;
    Ok(output::status(!diff.is_empty()))
}
