//! `pioneer flash`: makes a board a switch.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use pioneer_protocol::BoardConfig;
use pioneer_rig::{Image, LANES, RigFile, UpdateKey};

use super::identity::{Identity, KeyBlock, Stored};
use super::plan::{Plan, check_baud};
use super::probe::{self, Target};

/// Write the switch firmware and an identity to an STM32F405, through a debug probe
///
/// A board that has an identity keeps each part of it that is not given.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pioneer flash --dry-run
  pioneer flash --name s1 --crystal 8
  pioneer flash --boards rig.toml --update-key update.key")]
pub(crate) struct Args {
    /// Flash each board of this rig file through its `probe`, with its name and the file's baud rate
    #[arg(long, value_name = "RIG", conflicts_with_all = ["probe", "baud"])]
    boards: Option<PathBuf>,
    /// The switch's name, which must be its own within a fabric; with --boards, the only board to
    /// flash [for a new board: s0]
    #[arg(long)]
    name: Option<String>,
    /// The baud rate of all six ports [for a new board: 460800]
    #[arg(long)]
    baud: Option<u32>,
    /// Use the board's crystal, of this frequency, instead of the internal oscillator
    #[arg(long, value_name = "MHZ")]
    crystal: Option<u8>,
    /// The lanes that its links offer, in each direction [for a new board: 4]
    #[arg(long, value_name = "L")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(LANES)))]
    lanes: Option<u8>,
    /// Let the board take updates that are signed with this key; a missing file is made
    #[arg(long, value_name = "FILE")]
    update_key: Option<PathBuf>,
    /// Keep nothing of the identity that the board has, not even its update key
    #[arg(long)]
    new_identity: bool,
    /// The firmware's ELF file [default: the one built or installed with pioneer]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// The probe, by serial number or as VID:PID[:SERIAL] [default: the only one]
    #[arg(long)]
    probe: Option<String>,
    /// Hold the reset line while connecting, for a board whose firmware keeps probes out
    #[arg(long)]
    under_reset: bool,
    /// Print what would be erased and written on a new board; needs no probe
    #[arg(long)]
    dry_run: bool,
    /// List the connected probes
    #[arg(long, exclusive = true)]
    list_probes: bool,
    /// Restart the board, and write nothing
    #[arg(long, conflicts_with_all = ["name", "baud", "crystal", "lanes", "image", "dry_run"])]
    #[arg(conflicts_with_all = ["new_identity", "update_key"])]
    reset_only: bool,
}

/// One board to flash, and what the command line or the rig file says of it.
struct Order {
    probe: Option<String>,
    name: Option<String>,
    baud: Option<u32>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    if args.list_probes {
        return list_probes();
    }
    let orders = orders(&args)?;
    let for_each = |act: &dyn Fn(&Order) -> Result<()>| {
        orders
            .iter()
            .try_for_each(|order| match (&args.boards, &order.name) {
                (Some(_), Some(name)) => act(order).with_context(|| format!("board {name}")),
                _ => act(order),
            })
    };
    let attach = |order: &Order| Target::attach(order.probe.as_deref(), args.under_reset);
    if args.reset_only {
        for_each(&|order| attach(order)?.reset())?;
        return Ok(ExitCode::SUCCESS);
    }

    // Every mistake that needs no probe to find is found before any board is touched.
    for_each(&|order| check_baud(config(&args, order, None)?.baud()))?;
    let image = super::open_image(args.image.clone())?;
    let key = (args.update_key.as_deref())
        .map(|path| key(path, &image, args.dry_run))
        .transpose()?;
    for_each(&|order| {
        let mut out = io::stdout().lock();
        if args.dry_run {
            let config = config(&args, order, None)?;
            let plan = Plan::new(image.segments(), Identity { config, key }, &Stored::BLANK)?;
            return Ok(writeln!(
                out,
                "image     {}\n{plan}",
                image.path().display()
            )?);
        }
        let mut target = attach(order)?;
        let stored = Stored::read(&mut target)?;
        let old = match args.new_identity {
            true => None,
            false => stored.identity()?,
        };
        let identity = Identity {
            config: config(&args, order, old.map(|old| &old.config))?,
            key: key.or(old.and_then(|old| old.key)),
        };
        let plan = Plan::new(image.segments(), identity, &stored)?;
        target.write(&plan)?;
        target.reset()?;
        writeln!(out, "identity  {}", plan.identity())?;
        Ok(writeln!(
            out,
            "Flashed, verified and started {}.",
            plan.name()
        )?)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn list_probes() -> Result<ExitCode> {
    let probes = probe::list()?;
    if probes.is_empty() {
        note!("no debug probe is connected");
    }
    for probe in probes {
        writeln!(io::stdout(), "{probe}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn orders(args: &Args) -> Result<Vec<Order>> {
    let Some(path) = &args.boards else {
        return Ok(vec![Order {
            probe: args.probe.clone(),
            name: args.name.clone(),
            baud: args.baud,
        }]);
    };
    let rig = RigFile::read(path)?;
    let boards = match &args.name {
        Some(name) => std::slice::from_ref(rig.board(name)?),
        None => &rig.boards,
    };
    if let Some(board) = boards
        .iter()
        .find(|board| board.probe.is_none() && !args.dry_run)
    {
        bail!(
            "{}: board \"{}\" has no `probe`; `pioneer flash --list-probes` shows what to write",
            path.display(),
            board.name
        );
    }
    let orders = boards.iter().map(|board| Order {
        probe: board.probe.clone(),
        name: Some(board.name.clone()),
        baud: Some(board.baud),
    });
    Ok(orders.collect())
}

/// A dry run makes no file.
fn key(path: &Path, image: &Image, is_dry_run: bool) -> Result<KeyBlock> {
    let shown = image.path().display();
    ensure!(
        image.build().is_some(),
        "{shown}: this image is too old to take updates; leave out --update-key"
    );
    if is_dry_run && !path.exists() {
        note!("{} would be made, with a new update key", path.display());
        return Ok([0; _]);
    }
    if !path.exists()
        && let Some(key) = UpdateKey::create(path)?
    {
        note!(
            "made a new update key in {}; keep it safe, as updates need it",
            path.display()
        );
        return Ok(key.block());
    }
    Ok(UpdateKey::read(path)?.block())
}

/// What was asked for, and for the rest what the board has.
fn config(args: &Args, order: &Order, old: Option<&BoardConfig>) -> Result<BoardConfig> {
    let seed = old.map_or_else(|| RandomState::new().hash_one(()), BoardConfig::seed);
    let old = old.cloned().unwrap_or_default();
    let name = order.name.as_deref().unwrap_or(old.name());
    let baud = order.baud.unwrap_or(old.baud());
    let config = BoardConfig::new(name)
        .with_context(|| format!("--name {name:?}"))?
        .with_baud(baud)
        .with_context(|| format!("--baud {baud}"))?
        .with_lanes(args.lanes.or(old.lanes()).unwrap_or(LANES))?
        .with_seed(seed);
    match args.crystal.or(old.crystal_mhz()) {
        Some(mhz) => (config.with_crystal_mhz(mhz)).with_context(|| format!("--crystal {mhz}")),
        None => Ok(config),
    }
}
