//! Measures Pioneer beside the MPIs' own transports.
//!
//! A machine's speed drifts, so every round runs every trial, and a ratio only ever compares
//! figures of the same round.

pub(crate) mod launch;
mod plan;
mod plot;
mod report;
pub(crate) mod ring;
mod shapes;

use std::collections::HashSet;
use std::fs;

use anyhow::{Result, ensure};
use procfs::{CpuInfo, Current};

use self::launch::Launcher;
use self::plan::{Path, Trial};
use self::report::{Results, three_digits};
use self::shapes::Suite;
use crate::shell;

const SWEEP: &str = "sweep";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask bench --rows latency,rate --peers ucx --rounds 3")]
pub(crate) struct Args {
    /// Measure only these rows; `sweep` is the plot
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// Compare only with these peers; `none` measures Pioneer alone
    #[arg(long, value_delimiter = ',')]
    peers: Vec<String>,
    /// How often each trial runs; published figures need at least five
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Where a host moves the two cores, take figures only while their last cache is this
    #[arg(long, value_parser = ["shared", "separate"])]
    cache: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (mut rows, mut sweeps, mut suites) = (plan::rows(), plan::sweeps(), shapes::suites());
    check_names(
        "row",
        &args.rows,
        rows.iter()
            .map(|row| row.key)
            .chain(suites.iter().map(|suite| suite.key))
            .chain([SWEEP]),
    )?;
    let peers = rows
        .iter()
        .flat_map(|row| &row.peers)
        .map(|peer| peer.transport.key);
    check_names("peer", &args.peers, peers.chain(["none"]))?;

    let chosen = |names: &[String], key| names.is_empty() || names.iter().any(|name| name == key);
    let is_wanted = |trial: &Trial| {
        !matches!(trial.transport.path, Path::Stock(_)) || chosen(&args.peers, trial.transport.key)
    };
    let plots = chosen(&args.rows, SWEEP);
    rows.retain(|row| chosen(&args.rows, row.key));
    for row in &mut rows {
        row.peers.retain(is_wanted);
    }
    suites.retain(|suite| chosen(&args.rows, suite.key));
    for suite in &mut suites {
        suite.peers.retain(|peer| chosen(&args.peers, peer.key));
    }
    for sweep in &mut sweeps {
        sweep.retain(|trial| plots && is_wanted(trial));
    }
    let in_rows = rows
        .iter()
        .flat_map(|row| [&row.subject].into_iter().chain(&row.peers));
    let trials = distinct(
        in_rows
            .chain(sweeps.iter().flatten())
            .copied()
            .chain(suites.iter().flat_map(Suite::trials)),
    );
    let results = measure(trials, args)?;

    let (ratios, peers) = (results.ratio_table(&rows), results.peer_table(&rows));
    let mut report = format!("{}\n\n{ratios}\n{peers}", conditions(args.rounds));
    report.extend(
        suites
            .iter()
            .map(|suite| format!("\n{}", suite.report(&results))),
    );
    let folder = shell::folder("bench")?;
    fs::write(folder.join("results.md"), &report)?;
    print!("{report}");
    if plots {
        let plot = folder.join("sweep.svg");
        fs::write(&plot, plot::draw(&sweeps, &results)?)?;
        eprintln!("The plot is {}", plot.display());
    }
    Ok(())
}

fn measure(mut trials: Vec<Trial>, args: &Args) -> Result<Results> {
    let (mut launcher, rounds) = (Launcher::prepare(&trials)?, args.rounds);
    launcher.cache.clone_from(&args.cache);
    let mut results = Results::default();
    for round in 1..=rounds {
        for &trial in &trials {
            let figures = launcher.run(&trial)?;
            let shown: Vec<_> = figures.iter().copied().map(three_digits).collect();
            let Trial {
                transport,
                program,
                ranks,
            } = trial;
            let (key, shown, unit) = (transport.key, shown.join(" "), trial.unit());
            eprintln!("round {round}/{rounds}  {key:13} {ranks:2} x {program}: {shown} {unit}");
            results.record(trial, figures);
        }
        // So that no transport always runs first.
        trials.reverse();
    }
    Ok(results)
}

fn check_names<'a>(
    kind: &str,
    given: &[String],
    known: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let known = distinct(known);
    for name in given {
        ensure!(
            known.contains(&name.as_str()),
            "no {kind} {name:?}; choose from {}",
            known.join(", ")
        );
    }
    Ok(())
}

fn distinct<T: Copy + Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|&item| seen.insert(item)).collect()
}

fn conditions(rounds: u16) -> String {
    let processors = CpuInfo::current().ok();
    let model = processors.as_ref().and_then(|info| info.model_name(0));
    let model = model.unwrap_or("an unknown processor");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("Medians of {rounds} interleaved rounds on {cores} cores of {model}.")
}
