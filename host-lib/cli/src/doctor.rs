//! `pioneer doctor`: what this machine has of what Pioneer can use, and the fix for the rest.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use pioneer_rig::Image;

use crate::board::probe;
use crate::folder::Folder;
use crate::mpi::Mpi;
use crate::programs;
use crate::run::guest::qemu::Qemu;

/// Check which MPIs can use Pioneer, and whether the emulators, a probe and the image are there
///
/// Each MPI runs a job of two ranks, whose bytes the fabric must count.
/// The status is 1 if no MPI job could run. The rest is only for boards and `--nic pci`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  pioneer doctor\n  pioneer doctor ./app")]
pub(crate) struct Args {
    /// Check the MPI that this program uses, in place of those on PATH
    program: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let mut mpis: Vec<_> = match &args.program {
        Some(program) => vec![of_program(program)?],
        None => Mpi::installed().iter().map(check_mpi).collect(),
    };
    if mpis.is_empty() {
        mpis.push(Err(anyhow::anyhow!(
            "none is on PATH; run `sudo apt-get install openmpi-bin libopenmpi-dev`, \
             or activate a conda environment with conda-forge's mpich=4.3"
        )));
    }
    let folder = check_folder();
    let runs_jobs = folder.is_ok() && mpis.iter().any(Result::is_ok);
    let others = [
        ("job folder", folder),
        ("QEMU", check_qemu()),
        ("Renode", check_renode()),
        ("guest", Qemu::find().and_then(|qemu| qemu.check())),
        ("image", check_image()),
        ("probe", check_probe()),
    ];
    let mut out = io::stdout().lock();
    for (subject, outcome) in mpis.into_iter().map(|mpi| ("MPI", mpi)).chain(others) {
        match outcome {
            Ok(found) => writeln!(out, "ok  {subject:10}  {found}")?,
            Err(fix) => writeln!(out, "NO  {subject:10}  {fix:#}")?,
        }
    }
    Ok(if runs_jobs {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// A missing program is bad input. One without a usable MPI is a finding.
fn of_program(program: &Path) -> Result<Result<String>> {
    let mpi = Mpi::of_command(&[programs::require(program)?.into()]).with_context(|| {
        let program = program.display();
        format!("{program} links none; if it loads one, give `pioneer run` its --launcher")
    });
    Ok(mpi.and_then(|mpi| check_mpi(&mpi)))
}

fn check_mpi(mpi: &Mpi) -> Result<String> {
    mpi.check_loads_providers()?;
    let launcher = mpi.launcher()?;
    let version = version_of(&launcher).unwrap_or_default();
    let name = format!("{} {version}", mpi.name());
    let bytes = (mpi.try_job(&launcher))
        .with_context(|| format!("{name}, with the launcher {}", launcher.display()))?;
    Ok(format!(
        "{name} can use Pioneer: two ranks sent {} through it; its launcher is {}",
        HumanBytes(bytes),
        launcher.display()
    ))
}

fn check_folder() -> Result<String> {
    let folder = Folder::create()?;
    Ok(format!(
        "in {}",
        folder.path().parent().unwrap_or(folder.path()).display()
    ))
}

fn check_qemu() -> Result<String> {
    const FIX: &str = "`--boards qemu` needs it; run `sudo apt-get install qemu-system-arm`";
    let qemu = programs::find("qemu-system-arm").with_context(|| format!("not found; {FIX}"))?;
    let machines = programs::output(Command::new(&qemu).args(["-machine", "help"]));
    ensure!(
        machines.is_some_and(|machines| machines.contains("netduinoplus2")),
        "{} does not emulate the STM32F405; install QEMU 5 or later",
        qemu.display()
    );
    Ok(format!(
        "{} at {}",
        version_of(&qemu).unwrap_or_default(),
        qemu.display()
    ))
}

fn check_renode() -> Result<String> {
    Ok(pioneer_rig::find_renode()?.display().to_string())
}

fn check_image() -> Result<String> {
    let path = Image::find()?;
    Image::open(&path)?;
    Ok(path.display().to_string())
}

fn check_probe() -> Result<String> {
    let probes = probe::list()?;
    ensure!(
        !probes.is_empty(),
        "none found; `pioneer flash` needs an ST-Link or the like on USB"
    );
    Ok(probes.join("; "))
}

/// The first number with a dot in it that a program prints for `--version`.
fn version_of(program: &Path) -> Option<String> {
    let text = programs::output(Command::new(program).arg("--version"))?;
    let is_version =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.');
    text.split_whitespace().find(is_version).map(str::to_owned)
}
