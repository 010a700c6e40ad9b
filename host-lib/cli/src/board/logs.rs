//! `pioneer logs`: what a board's firmware has to say.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use pioneer_rig::{LogReader, Memory, Monitor};

use super::probe::Target;

const POLL: Duration = Duration::from_millis(100);

/// Follow the log of a board, through a debug probe or in QEMU
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer logs
  pioneer logs --qemu s1    # while a job runs with --boards qemu")]
pub(crate) struct Args {
    /// Read the running emulated board of this name, instead of a real one
    #[arg(long, value_name = "BOARD", num_args = 0..=1, default_missing_value = "s0")]
    #[arg(conflicts_with_all = ["probe", "image"])]
    qemu: Option<String>,
    /// The probe, by serial number or as VID:PID[:SERIAL] [default: the only one]
    #[arg(long)]
    probe: Option<String>,
    /// The ELF file that the board runs [default: the one built or installed with pioneer]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Print the lines that the board holds now, and stop
    #[arg(long)]
    once: bool,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    if let Some(name) = &args.qemu {
        let mut monitor = Monitor::find(name)?;
        let reader = LogReader::new(&monitor.image()?)?;
        match follow(reader, &mut monitor, args.once) {
            Err(_) if !monitor.exists() => note!("board {name} has stopped"),
            outcome => outcome?,
        }
    } else {
        let (_, image) = super::open_image(args.image)?;
        let reader = LogReader::new(&image)?;
        let mut target = Target::attach(args.probe.as_deref(), false)?;
        follow(reader, &mut target, args.once)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn follow(mut reader: LogReader, memory: &mut impl Memory, once: bool) -> Result<()> {
    let mut out = io::stdout().lock();
    loop {
        for line in reader.read(memory)? {
            writeln!(out, "{line}")?;
        }
        if once {
            return Ok(());
        }
        thread::sleep(POLL);
    }
}
