//! The subcommands that list running jobs and inject faults into their fabrics.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanBytes;

use super::{Job, JobSelector, Request, Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List your running jobs
    #[command(after_help = "Example:\n  pioneer jobs")]
    Jobs,
    /// Cut a cable of a running fabric
    #[command(after_help = "Example:\n  pioneer cut s0-s1")]
    Cut(Cable),
    /// Repair a cable that was cut
    #[command(after_help = "Example:\n  pioneer repair s0-s1")]
    Repair(Cable),
    /// Reboot a switch of a running fabric
    #[command(after_help = "Example:\n  pioneer reboot s1 --job 4711")]
    Reboot {
        /// The switch's name
        switch: String,
        #[command(flatten)]
        job: JobSelector,
    },
}

#[derive(clap::Args)]
pub(crate) struct Cable {
    /// The names of its two ends, joined by a hyphen
    cable: String,
    #[command(flatten)]
    job: JobSelector,
}

pub(crate) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Jobs => list(),
        Command::Cut(Cable { cable, job }) => job.find()?.ask(&Request::Cut(cable)),
        Command::Repair(Cable { cable, job }) => job.find()?.ask(&Request::Repair(cable)),
        Command::Reboot { switch, job } => job.find()?.ask(&Request::Reboot(switch)),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn list() -> Result<()> {
    let mut out = io::stdout().lock();
    let mut line = |[job, time, payload, topology, command]: [&str; 5]| {
        writeln!(
            out,
            "{job:>8} {time:>8} {payload:>11}  {topology:14} {command}"
        )
    };
    line(["JOB", "TIME", "DELIVERED", "TOPOLOGY", "COMMAND"])?;
    for job in Job::all() {
        let id = job.id.to_string();
        if job.is_suspended() {
            line([&id, "", "", "", "(suspended, so it does not answer)"])?;
            continue;
        }
        match job.ask(&Request::Status) {
            Ok(Status {
                command,
                topology,
                stats,
            }) => {
                let time = format!("{:.0} s", stats.seconds);
                let payload = HumanBytes(stats.payload_bytes).to_string();
                line([&id, &time, &payload, &topology, &command])?;
            }
            Err(_) => line([&id, "", "", "", "(does not answer)"])?,
        }
    }
    Ok(())
}
