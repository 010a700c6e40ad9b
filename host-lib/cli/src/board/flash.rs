//! `pioneer flash`: makes a board a switch.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use pioneer_protocol::BoardConfig;
use pioneer_rig::LANES;

use super::plan::Plan;
use super::probe::{self, Target};

/// Write the switch firmware and an identity to an STM32F405, through a debug probe
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer flash --dry-run
  pioneer flash --name s1 --crystal 8")]
pub(crate) struct Args {
    /// The switch's name, which must be its own within a fabric
    #[arg(long, default_value = "s0")]
    name: String,
    /// The baud rate of all six ports
    #[arg(long, default_value_t = BoardConfig::DEFAULT_BAUD)]
    baud: u32,
    /// Use the board's crystal, of this frequency, instead of the internal oscillator
    #[arg(long, value_name = "MHZ")]
    crystal: Option<u8>,
    /// The lanes that its links offer, in each direction
    #[arg(long, value_name = "L", default_value_t = LANES)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(LANES)))]
    lanes: u8,
    /// The firmware's ELF file [default: the one built or installed with pioneer]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// The probe, by serial number or as VID:PID[:SERIAL] [default: the only one]
    #[arg(long)]
    probe: Option<String>,
    /// Hold the reset line while connecting, for a board whose firmware keeps probes out
    #[arg(long)]
    under_reset: bool,
    /// Print what would be erased and written; needs no probe
    #[arg(long)]
    dry_run: bool,
    /// List the connected probes
    #[arg(long, exclusive = true)]
    list_probes: bool,
    /// Restart the board, and write nothing
    #[arg(long, conflicts_with_all = ["name", "baud", "crystal", "lanes", "image", "dry_run"])]
    reset_only: bool,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let mut out = io::stdout().lock();
    let attach = || Target::attach(args.probe.as_deref(), args.under_reset);
    if args.list_probes {
        let probes = probe::list()?;
        if probes.is_empty() {
            note!("no debug probe is connected");
        }
        probes
            .iter()
            .try_for_each(|probe| writeln!(out, "{probe}"))?;
    } else if args.reset_only {
        attach()?.reset()?;
    } else {
        let config = config(&args)?;
        let (path, image) = super::open_image(args.image.clone())?;
        let plan = Plan::new(image.segments(), config)?;
        if args.dry_run {
            writeln!(out, "image     {}\n{plan}", path.display())?;
        } else {
            let mut target = attach()?;
            target.write(&plan)?;
            target.reset()?;
            writeln!(out, "Flashed, verified and started {}.", args.name)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn config(args: &Args) -> Result<BoardConfig> {
    let config = BoardConfig::new(&args.name)
        .with_context(|| format!("--name {:?}", args.name))?
        .with_baud(args.baud)
        .with_context(|| format!("--baud {}", args.baud))?
        .with_lanes(args.lanes)?
        .with_seed(RandomState::new().hash_one(&args.name));
    match args.crystal {
        Some(mhz) => (config.with_crystal_mhz(mhz)).with_context(|| format!("--crystal {mhz}")),
        None => Ok(config),
    }
}
