//! Shell completions and manual pages, made from the command line's own definition.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::Cli;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  source <(pioneer completions bash)")]
    Completions {
        /// The shell that will read them
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

pub(crate) fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pioneer", &mut script);
            io::stdout().write_all(&script)?;
        }
        Command::Manual { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .with_context(|| format!("cannot write in {}", folder.display()))?,
    }
    Ok(ExitCode::SUCCESS)
}
