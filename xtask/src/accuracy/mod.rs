//! Measures `--trace`, `predict` and `--link-rate`: how right they are, and what they cost.

mod lab;

use std::time::Instant;

use anyhow::{Result, bail};
use clap::ValueEnum;

use self::lab::{Case, Lab, Program, SlowNetwork};

const RATES: [u64; 3] = [40_000_000, 200_000_000, 1_000_000_000];
const PACED_RATES: [u64; 3] = [40_000_000, 1_000_000_000, 10_000_000_000];

const fn case(name: &'static str, program: Program, ranks: u32, words: &'static str) -> Case {
    Case {
        name,
        program,
        ranks,
        words,
    }
}

/// What a bucket may hold beyond one packet, in microseconds of its rate.
const BUCKETS: [u32; 6] = [5, 10, 20, 40, 80, 160];
/// A stream may fall this far behind the rate before its bucket counts as too small.
const KEPT_RATE: f64 = 0.98;

const USUAL: Option<u32> = Some(250);
/// Messages of a few kilobytes would fit in the usual bucket, so they get the [`least_bucket`].
const SHORT: Option<u32> = None;
/// With every link busy, two cores keep up only with long packets. No link idles to fill its bucket.
const BUSY: Option<u32> = Some(1000);

/// Each with its bucket. Whatever computes much has a core to itself, as a prediction assumes.
#[rustfmt::skip]
const CASES: [(Case, Option<u32>); 6] = [
    (case("Weather, 360x160", Program::Weather, 2, "--steps 400"), SHORT),
    (case("Weather, 360x1600", Program::Weather, 2, "--size 360x1600 --steps 30"), USUAL),
    (case("Unbalanced pipeline", Program::Patterns, 3, "pipeline 262144 40 150"), USUAL),
    (case("Many-to-one", Program::Patterns, 4, "many-to-one 262144 20 50"), USUAL),
    (case("All-to-all, 60 KiB", Program::Patterns, 4, "all-to-all 61440 120 50"), BUSY),
    (case("All-to-all, 256 KiB", Program::Patterns, 4, "all-to-all 262144 30 50"), BUSY),
];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Predictions against Open MPI over TCP, on links that the kernel slows
    Truth,
    /// Eight ranks recorded on two cores and on one
    Cores,
    /// The time that recording adds
    Overhead,
    /// Predicting 64 ranks against recording them
    Speed,
    /// The rates that --link-rate keeps
    Pacing,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Measure only these [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Each figure is the median of this many
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let lab = Lab::prepare()?;
    let is_wanted = |part: &&Part| args.parts.is_empty() || args.parts.contains(part);
    (Part::value_variants().iter().filter(is_wanted)).try_for_each(|part| match part {
        Part::Truth => truth(&lab, args.rounds),
        Part::Cores => cores(&lab, args.rounds),
        Part::Overhead => overhead(&lab, args.rounds),
        Part::Speed => speed(&lab, args.rounds),
        Part::Pacing => pacing(&lab, args.rounds),
    })
}

/// The median of each of the figures that a round gives.
fn medians<const N: usize>(
    rounds: u32,
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let mut all = (0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|figure| {
        all.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
        all[all.len() / 2][figure]
    }))
}

fn off(value: f64, reference: f64) -> String {
    format!("{:+.1}%", 100.0 * (value / reference - 1.0))
}

/// The bucket that is most like a cable: the smallest with which a plain stream keeps the rate.
fn least_bucket(lab: &Lab, bits_per_second: u64) -> Result<u32> {
    let count = (bits_per_second / 16).div_ceil(1 << 18);
    let words = format!("pipeline {} {count} 0", 1 << 18).leak();
    // A packet of 1,514 bytes carries 1,448.
    let on_a_cable = (count << 21) as f64 * 1514.0 / 1448.0 / bits_per_second as f64;
    for bucket_micros in BUCKETS {
        let network = SlowNetwork {
            bits_per_second,
            bucket_micros,
            has_puts: true,
        };
        let stream = case("", Program::Patterns, 2, words);
        let [time] = medians(3, || Ok([lab.on_slow_network(&stream, network)?]))?;
        if on_a_cable / time >= KEPT_RATE {
            eprintln!("At {bits_per_second} b/s, the least bucket is {bucket_micros} µs");
            return Ok(bucket_micros);
        }
    }
    bail!("tbf keeps {bits_per_second} b/s with no small bucket; is the machine busy?")
}

fn truth(lab: &Lab, rounds: u32) -> Result<()> {
    println!("| Program | Ranks | Rate | Predicted | Real, by sends | Error | By puts | Error |");
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for (case, bucket) in &CASES {
        for bits_per_second in RATES {
            let bucket_micros = bucket.map_or_else(|| least_bucket(lab, bits_per_second), Ok)?;
            let real = |has_puts| {
                let network = SlowNetwork {
                    bits_per_second,
                    bucket_micros,
                    has_puts,
                };
                lab.on_slow_network(case, network)
            };
            // The cores' speed drifts, so the real runs have a recording beside them.
            let [predicted, reals @ ..] = medians(rounds, || {
                lab.record(case, lab.two_cores())?;
                Ok([lab.predict(bits_per_second)?, real(false)?, real(true)?])
            })?;
            let [sends, puts] = reals.map(|real| format!("{real:.3} s | {}", off(predicted, real)));
            let (Case { name, ranks, .. }, rate) = (case, bits_per_second / 1_000_000);
            println!("| {name} | {ranks} | {rate} Mb/s | {predicted:.3} s | {sends} | {puts} |");
        }
    }
    Ok(())
}

fn cores(lab: &Lab, rounds: u32) -> Result<()> {
    let weather = case("", Program::Weather, 8, "--steps 800");
    let [two, one] = medians(rounds, || {
        let on = |cores| (lab.record(&weather, cores)).and_then(|_| lab.predict(10_000_000_000));
        Ok([on(lab.two_cores())?, on(lab.one_core())?])
    })?;
    let difference = off(one, two);
    println!(
        "8 ranks at 10 Gb/s: {two:.3} s if recorded on two cores, {one:.3} s on one: {difference}"
    );
    Ok(())
}

fn overhead(lab: &Lab, rounds: u32) -> Result<()> {
    for ranks in [2, 8] {
        let weather = case("", Program::Weather, ranks, "--steps 400");
        // Its cost is small beside the noise, so this takes many short rounds.
        let [ratio] = medians(5 * rounds, || {
            let plain = || lab.on_pioneer(&weather, lab.two_cores(), &[]);
            let traced = || lab.record(&weather, lab.two_cores());
            let times = [plain()?, traced()?, traced()?, plain()?];
            Ok([(times[1] + times[2]) / (times[0] + times[3])])
        })?;
        println!("Recording {ranks} ranks: {}", off(ratio, 1.0));
    }
    Ok(())
}

fn speed(lab: &Lab, rounds: u32) -> Result<()> {
    let weather = case("", Program::Weather, 64, "");
    let [recording, predicting] = medians(rounds, || {
        let recording = lab.record(&weather, lab.two_cores())?;
        let start = Instant::now();
        lab.predict(1_000_000_000)?;
        Ok([recording, start.elapsed().as_secs_f64()])
    })?;
    println!("64 ranks: {recording:.1} s to record, {predicting:.1} s to predict");
    Ok(())
}

/// One rank streams to another for about half a second.
fn pacing(lab: &Lab, rounds: u32) -> Result<()> {
    println!("| Rate | 1 KiB messages | 1 MiB messages |\n|--:|--:|--:|");
    for rate in PACED_RATES {
        let error = |bytes: u64| -> Result<String> {
            let count = (rate / 16).div_ceil(bytes);
            let words = format!("pipeline {bytes} {count} 0").leak();
            let (stream, option) = (case("", Program::Patterns, 2, words), format!("{rate}b/s"));
            let [time] = medians(rounds, || {
                Ok([lab.on_pioneer(&stream, lab.two_cores(), &["--link-rate", &option])?])
            })?;
            let on_wire = count * (bytes + 36 * bytes.div_ceil(2112));
            Ok(off(8.0 * on_wire as f64 / time, rate as f64))
        };
        let (short, long) = (error(1 << 10)?, error(1 << 20)?);
        println!("| {} Mb/s | {short} | {long} |", rate / 1_000_000);
    }
    Ok(())
}
