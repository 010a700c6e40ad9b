//! `pioneer emulate`: boards in Renode that pass for real ones.

use std::ffi::OsString;
use std::io::Write;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pioneer_fabric::files::{self, LoadOptions};
use pioneer_rig::{Bench, Emulation, Emulator, Trunks};
use tempfile::NamedTempFile;

use crate::programs;
use crate::run::signals;

/// Each board takes a third of a gigabyte, and a tenth of a core while idle.
const MAX_BOARDS: usize = 32;
const CHECK_PERIOD: Duration = Duration::from_millis(200);

/// Keep emulated boards running, each with serial ports and a probe, and write their rig file
///
/// The rig file appears when the boards run. They stop with the command, or without one at Ctrl-C.
/// The command finds the rig file's path in PIONEER_RIG, and the exit status is its own.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer emulate --topology ring:3 --blank --rig-out rig.toml
  pioneer emulate --topology ring:2 --rig-out rig.toml -- pioneer fabric discover --boards rig.toml")]
pub(crate) struct Args {
    /// A board for each switch, and a serial port for each host: ring:3 and the like, or a file
    #[arg(long, value_name = "T")]
    topology: PathBuf,
    /// The hosts on each switch of a built-in topology
    #[arg(long, value_name = "K")]
    hosts_per_switch: Option<usize>,
    /// Where to write the rig file
    #[arg(long, value_name = "FILE")]
    rig_out: PathBuf,
    /// Start the boards erased, for `pioneer flash --boards`
    #[arg(long)]
    blank: bool,
    /// The firmware's ELF file [default: the one built or installed with pioneer]
    #[arg(long, value_name = "FILE", conflicts_with = "blank")]
    image: Option<PathBuf>,
    /// Lead the cables between boards to serial ports too, so that jobs and scenarios can cut them
    #[arg(long)]
    serial_trunks: bool,
    /// A program to run while the boards do, and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let mut options = LoadOptions::default();
    options.hosts_per_switch = args.hosts_per_switch;
    let topology = files::load(&args.topology, &options)?;
    let boards = topology.switches().len();
    ensure!(
        (1..=MAX_BOARDS).contains(&boards),
        "{} has {boards} switches, and 1 to {MAX_BOARDS} boards can be emulated",
        args.topology.display()
    );
    if let Some(program) = args.command.first() {
        programs::require(program.as_ref())?;
    }
    let cannot_write = || format!("cannot write the rig file {}", args.rig_out.display());
    let rig_file = path::absolute(&args.rig_out).with_context(cannot_write)?;
    draft_beside(&rig_file).with_context(cannot_write)?;

    let image = (!args.blank).then(|| super::open_image(args.image.clone()));
    let mut emulation = Emulation::new(Emulator::Renode, image.transpose()?);
    emulation.has_probe = true;
    let trunks = match args.serial_trunks {
        true => Trunks::ThroughThisMachine,
        false => Trunks::Direct,
    };
    let mut bench = Bench::start(&topology, trunks, |_| emulation.clone())?;

    let (sender, signals) = mpsc::channel();
    signals::forward(sender, |signal| signal)?;
    publish(&rig_file, bench.rig_file()).with_context(cannot_write)?;
    let Some((program, arguments)) = args.command.split_first() else {
        note!(
            "the boards of {} are running; Ctrl-C stops them",
            args.rig_out.display()
        );
        while signals::ending().is_none() {
            let _ = signals.recv_timeout(CHECK_PERIOD);
            bench.check()?;
        }
        return Ok(ExitCode::SUCCESS);
    };
    let mut command = Command::new(program);
    let child = command
        .args(arguments)
        .env("PIONEER_RIG", &rig_file)
        .spawn();
    let child = child.with_context(|| format!("cannot start {}", program.display()))?;
    attend(child, &mut bench, &signals)
}

fn draft_beside(file: &Path) -> Result<NamedTempFile> {
    ensure!(!file.exists() || file.is_file(), "it is not a plain file");
    let folder = file.parent().unwrap_or(file);
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    Ok(NamedTempFile::new_in(folder)?)
}

/// Whoever waits for the file never sees half of it.
fn publish(file: &Path, text: &str) -> Result<()> {
    let mut draft = draft_beside(file)?;
    write!(
        draft,
        "# Boards of `pioneer emulate`, for as long as it runs.\n{text}"
    )?;
    draft.persist(file)?;
    Ok(())
}

/// Keeps the boards running until the command has ended, and passes signals on to it.
fn attend(mut child: Child, bench: &mut Bench, signals: &Receiver<Signal>) -> Result<ExitCode> {
    let (pid, mut health) = (Pid::from_raw(child.id().cast_signed()), Ok(()));
    loop {
        if let Some(status) = child.try_wait()? {
            health?;
            return Ok(programs::exit_code(status).into());
        }
        if let Err(error) = bench.check() {
            health = Err(error);
            kill(pid, Signal::SIGTERM)?;
        }
        match signals.recv_timeout(CHECK_PERIOD) {
            Ok(Signal::SIGCHLD) | Err(_) => {}
            Ok(signal) => kill(pid, signal)?,
        }
    }
}
