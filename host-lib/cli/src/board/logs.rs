//! `pioneer logs`: what a board's firmware has to say.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use pioneer_protocol::service::{ResetCause, Standing, Status};
use pioneer_rig::{
    Image, LogPosition, LogReader, Memory, Monitor, RemoteBoard, RigFile, describe_crash,
};

use super::probe::Target;
use crate::control::gateway;

const POLL: Duration = Duration::from_millis(100);

/// Follow the log of a board, over the fabric, through a debug probe or in an emulator
///
/// Over the fabric it also shows the build, why the board started, its last crash and its overruns,
/// and works while a job runs. A probe halts the core for a moment, which costs every port bytes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer logs --boards rig.toml --once s1
  pioneer logs
  pioneer logs --qemu s1    # while a job runs with --boards qemu")]
pub(crate) struct Args {
    /// Ask a board of this rig file over the fabric
    #[arg(long, value_name = "RIG", requires = "name", conflicts_with_all = ["qemu", "probe"])]
    boards: Option<PathBuf>,
    /// The board's name in the rig file
    #[arg(requires = "boards")]
    name: Option<String>,
    /// Read the running emulated board of this name, instead of a real one
    #[arg(long, value_name = "BOARD", num_args = 0..=1, default_missing_value = "s0")]
    #[arg(visible_alias = "renode")]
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
    if let Some((rig_file, name)) = args.boards.zip(args.name) {
        over_fabric(&rig_file, &name, args.image, args.once)?;
    } else if let Some(name) = &args.qemu {
        let mut monitor = Monitor::find(name)?;
        let reader = LogReader::new(&monitor.image()?)?;
        match follow(reader, &mut monitor, args.once) {
            Err(_) if !monitor.exists() => note!("board {name} has stopped"),
            outcome => outcome?,
        }
    } else {
        let image = super::open_image(args.image)?;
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

fn over_fabric(rig_file: &Path, name: &str, image: Option<PathBuf>, once: bool) -> Result<()> {
    let rig = RigFile::read(rig_file)?;
    rig.board(name)?;
    let image = super::open_image(image)?;
    let (reader, mut gateway) = (LogReader::new(&image)?, gateway::open(rig_file, &rig)?);
    let mut board = RemoteBoard::find(&mut *gateway, name)?;
    let (mut out, mut position) = (io::stdout().lock(), LogPosition::default());
    loop {
        let status = board.status()?;
        write_state(&mut out, name, &mut board, &status, &image)?;
        if image.build() != Some(status.build) {
            note!(
                "warning: {name} runs build {}, and {} is another, so the log's lines may be \
                 wrong; give the right ELF file with --image",
                status.build,
                image.path().display()
            );
        }
        while let Some(frames) = board.log(status.start_id, &mut position)? {
            for line in reader.decode(&frames) {
                writeln!(out, "{line}")?;
            }
            if once {
                return Ok(());
            }
            board.wait(POLL)?;
        }
    }
}

fn write_state(
    out: &mut impl Write,
    name: &str,
    board: &mut RemoteBoard,
    status: &Status,
    image: &Image,
) -> Result<()> {
    let standing = match status.standing {
        Standing::OnTrial => ", on trial".to_owned(),
        Standing::RolledBack(failed) => format!(", rolled back from build {failed}"),
        _ => String::new(),
    };
    let key = if status.has_key {
        "takes signed updates"
    } else {
        "has no update key"
    };
    let cause = match status.reset {
        ResetCause::PowerOn => "power-on",
        ResetCause::BrownOut => "a brown-out",
        ResetCause::Pin => "the reset pin",
        ResetCause::Software => "software",
        ResetCause::Watchdog => "the watchdog",
        _ => "an unknown cause",
    };
    let Status {
        build,
        uptime,
        starts,
        ..
    } = status;
    writeln!(out, "board        {name}, build {build}{standing}; {key}")?;
    writeln!(
        out,
        "reset        by {cause}, {uptime} s ago; start {starts} since power-on"
    )?;
    if let Some(crash) = board.crash()? {
        writeln!(
            out,
            "last crash   {}; in start {}",
            describe_crash(&crash, Some(image)),
            crash.start
        )?;
    }
    let uarts = board.uarts()?;
    let (overruns, errors): (Vec<_>, Vec<_>) = (uarts.iter())
        .map(|uart| (uart.overruns.to_string(), uart.line_errors.to_string()))
        .unzip();
    writeln!(out, "overruns     {}", overruns.join(" "))?;
    Ok(writeln!(out, "line errors  {}", errors.join(" "))?)
}
