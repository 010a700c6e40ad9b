//! Times reading, routing and checking fabrics, in turns with another tool.
//!
//! ```text
//! cargo run --release -p pioneer-fabric --example benchmark -- \
//!     [--rounds N] [--engine E] [--messages PER_HOST] [--peer COMMAND] TOPOLOGY...
//! ```
//!
//! The shell runs COMMAND with the first topology as `$1`. If its last line of output is a number,
//! that is its time in seconds, so that it can leave out setting up; otherwise all of it is timed.
//!
//! With `--messages`, it also times routing the last topology and simulating uniform traffic on it.

use std::error::Error;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use pioneer_fabric::files::{self, LoadOptions};
use pioneer_fabric::sim::{self, Outcome, simulate};
use pioneer_fabric::{Report, RouteOptions, Routes, check};
use procfs::process::Process;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str =
    "usage: benchmark [--rounds N] [--engine E] [--messages PER_HOST] [--peer COMMAND] TOPOLOGY...";

struct Args {
    rounds: usize,
    options: RouteOptions,
    messages: Option<u32>,
    peer: Option<String>,
    topologies: Vec<String>,
}

/// One timed run.
struct Sample {
    wall: f64,
    cpu: f64,
    peak_mib: f64,
}

fn main() -> ExitCode {
    match parse_args().and_then(|args| run(&args)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("benchmark: {error}");
            ExitCode::from(2)
        }
    }
}

fn parse_args() -> Result<Args> {
    let mut args = Args {
        rounds: 5,
        options: RouteOptions::default(),
        messages: None,
        peer: None,
        topologies: Vec::new(),
    };
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or(USAGE);
        match word.as_str() {
            "--rounds" => args.rounds = value()?.parse()?,
            "--engine" => args.options.engine = value()?.parse()?,
            "--messages" => args.messages = Some(value()?.parse()?),
            "--peer" => args.peer = Some(value()?),
            flag if flag.starts_with('-') => return Err(USAGE.into()),
            _ => args.topologies.push(word),
        }
    }
    if args.topologies.is_empty() || args.rounds == 0 {
        return Err(USAGE.into());
    }
    Ok(args)
}

fn run(args: &Args) -> Result<()> {
    let mut peer_times = Vec::new();
    let mut samples: Vec<Vec<Sample>> = args.topologies.iter().map(|_| Vec::new()).collect();
    let simulation = args.messages.zip(args.topologies.last());
    let mut simulation_samples = Vec::new();
    for round in 1..=args.rounds {
        if let Some(command) = &args.peer {
            peer_times.push(time_peer(command, &args.topologies[0])?);
        }
        for (topology, samples) in args.topologies.iter().zip(&mut samples) {
            let (sample, report) = measure(|| route_and_check(topology, &args.options))?;
            eprintln!(
                "round {round}: {topology}: {:.3} s; {}",
                sample.wall,
                summary(&report)
            );
            samples.push(sample);
        }
        if let Some((messages, topology)) = simulation {
            let (sample, (outcome, simulating)) =
                measure(|| route_and_simulate(topology, &args.options, messages))?;
            let (delivered, planned) = (outcome.messages_delivered, outcome.messages_planned);
            eprintln!(
                "round {round}: {topology}: {:.3} s; {delivered} of {planned} messages simulated in {simulating:.3} s",
                sample.wall
            );
            simulation_samples.push(sample);
        }
    }

    println!(
        "  wall s    CPU s  peak MiB  peer/ours  medians of {} rounds",
        args.rounds
    );
    if !peer_times.is_empty() {
        println!(
            "{:8.3} {:30} the peer",
            median(peer_times.iter().copied()),
            ""
        );
    }
    let checks = args
        .topologies
        .iter()
        .map(|topology| format!("route and check {topology}"));
    let simulation = simulation.map(|(_, topology)| {
        (
            format!("route and simulate {topology}"),
            &simulation_samples,
        )
    });
    for (label, samples) in checks.zip(&samples).chain(simulation) {
        let of = |field: fn(&Sample) -> f64| median(samples.iter().map(field));
        let ratio = median(
            peer_times
                .iter()
                .zip(samples)
                .map(|(peer, ours)| peer / ours.wall),
        );
        let (wall, cpu, peak) = (of(|s| s.wall), of(|s| s.cpu), of(|s| s.peak_mib));
        println!("{wall:8.3} {cpu:8.3} {peak:9.0} {ratio:10.1}  {label}");
    }
    Ok(())
}

fn route_and_check(name: &str, options: &RouteOptions) -> Result<Report> {
    let topology = files::load(name, &LoadOptions::default())?;
    let routes = Routes::compute(&topology, options)?;
    Ok(check(&topology, &routes, &mut |_| {}))
}

/// Also gives the seconds of the simulation alone.
fn route_and_simulate(name: &str, options: &RouteOptions, messages: u32) -> Result<(Outcome, f64)> {
    let topology = files::load(name, &LoadOptions::default())?;
    let mut routes = Routes::compute(&topology, options)?;
    let mut traffic = sim::Options::default();
    traffic.messages = messages;
    let start = Instant::now();
    let outcome = simulate(&topology, &mut routes, &traffic, &mut |_| {})?;
    Ok((outcome, start.elapsed().as_secs_f64()))
}

fn summary(report: &Report) -> String {
    format!(
        "{} in {} classes, {} paths on a link, {} hops, loop {}, {} unreachable",
        report.engine.unwrap_or_default(),
        report.lane_classes,
        report.max_paths_per_link,
        report.max_hops,
        report.credit_loop,
        report.unreachable_pairs
    )
}

fn time_peer(command: &str, topology: &str) -> Result<f64> {
    let start = Instant::now();
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", command, "peer", topology])
        .stderr(Stdio::inherit())
        .output()?;
    let whole = start.elapsed().as_secs_f64();
    if !output.status.success() {
        return Err(format!("the peer ended with {}", output.status).into());
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text
        .lines()
        .last()
        .and_then(|line| line.trim().parse().ok())
        .unwrap_or(whole))
}

fn measure<T>(work: impl FnOnce() -> Result<T>) -> Result<(Sample, T)> {
    // Resets the peak. Where that is not allowed, it is the peak of all runs so far.
    let _ = std::fs::write("/proc/self/clear_refs", "5");
    let (start, cpu_before) = (Instant::now(), cpu_seconds()?);
    let result = work()?;
    let (wall, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds()? - cpu_before);
    let peak_kib = Process::myself()?.status()?.vmhwm;
    let peak_mib = peak_kib.map_or(f64::NAN, |kib| kib as f64 / 1024.0);
    Ok((
        Sample {
            wall,
            cpu,
            peak_mib,
        },
        result,
    ))
}

/// User and system time.
fn cpu_seconds() -> Result<f64> {
    let stat = Process::myself()?.stat()?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
