//! p4's ring test both ways: direct, and over sockets on `pioneer ip`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::conditions;
use super::report::{median, three_digits};
use crate::shell::{self, root};

const LENGTHS: [u64; 3] = [256 << 10, 512 << 10, 1 << 20];
const LAPS: u64 = 300;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask bench-ring --processes 3")]
pub(crate) struct Args {
    /// How many processes the ring has, each on a switch of its own
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..))]
    processes: u16,
    /// How often each way runs; published figures need at least five
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (pioneer, folder) = (shell::build_pioneer()?, shell::folder("bench")?);
    let (direct, sockets) = build(&folder)?;
    let pioneer = pioneer.display().to_string();
    let over_ip = ["unshare", "--map-root-user", "--net", &pioneer, "ip", "--"];
    let ways = [(&[][..], direct), (&over_ip[..], sockets)];

    let mut rates = [Vec::new(), Vec::new()];
    for round in 0..usize::from(args.rounds) {
        // So that neither way always runs first.
        for way in [round % 2, 1 - round % 2] {
            let (wrapper, ring) = &ways[way];
            let mut job = Command::new(&pioneer);
            job.args([
                "run",
                "--stats",
                "stats.json",
                "-n",
                &args.processes.to_string(),
            ]);
            job.arg(format!("--topology=ring:{}", args.processes));
            job.arg("--").args(*wrapper).arg(ring);
            rates[way].push(measure(&mut job, &folder, args.processes.into())?);
        }
    }

    println!(
        "{} {} processes.\n",
        conditions(args.rounds),
        args.processes
    );
    println!(
        "| Message | Direct, GB/s | Sockets on `pioneer ip`, GB/s | Ratio |\n|--:|--:|--:|--:|"
    );
    for (at, length) in LENGTHS.iter().enumerate() {
        let [direct, sockets] = rates
            .each_ref()
            .map(|rounds| rounds.iter().map(|round| round[at]));
        let ratios = direct
            .clone()
            .zip(sockets.clone())
            .map(|(direct, sockets)| direct / sockets);
        let [direct, sockets, ratio] = [direct.collect(), sockets.collect(), ratios.collect()]
            .map(|figures| three_digits(median(figures)));
        println!("| {} KiB | {direct} | {sockets} | {ratio} |", length >> 10);
    }
    Ok(())
}

/// The ring with `libp4.so`, and the same source with sockets.
fn build(folder: &Path) -> Result<(PathBuf, PathBuf)> {
    shell::run(shell::cargo().args(["build", "--profile=lean", "--package", "pioneer-p4"]))?;
    let compile = |name: &str, rest: &[String]| -> Result<PathBuf> {
        let mut gcc = Command::new("gcc");
        gcc.current_dir(root()).args([
            "-O2",
            "-Ihost-lib/p4/include",
            "host-lib/p4/examples/ring.c",
        ]);
        shell::run(gcc.args(rest).arg("-o").arg(folder.join(name)))?;
        Ok(folder.join(name))
    };
    let library = shell::target().join("lean");
    let library = library.display();
    let linking = [
        format!("-L{library}"),
        // Unlike RUNPATH, RPATH comes before Cargo's LD_LIBRARY_PATH, which may hold a debug build.
        format!("-Wl,--disable-new-dtags,-rpath,{library}"),
        "-lp4".into(),
    ];
    let sockets = ["benches/p4_sockets.c".into()];
    Ok((
        compile("ring-direct", &linking)?,
        compile("ring-sockets", &sockets)?,
    ))
}

/// Runs one job, and gives its GB/s at each length.
fn measure(job: &mut Command, folder: &Path, processes: u64) -> Result<Vec<f64>> {
    job.args([LENGTHS[0], LENGTHS[LENGTHS.len() - 1], LAPS].map(|number| number.to_string()));
    let spelled = shell::spelled(job);
    let output = job.current_dir(folder).stdin(Stdio::null()).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{spelled}` failed:\n{errors}");

    let crossed = shell::payload_bytes(&folder.join("stats.json"))?;
    let timed = LAPS * processes * LENGTHS.iter().sum::<u64>();
    ensure!(
        crossed >= timed,
        "only {crossed} bytes crossed the fabric in `{spelled}`"
    );

    let rate = |line: &str| {
        line.strip_suffix(" MB/s")?
            .rsplit(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    let printed = String::from_utf8_lossy(&output.stdout);
    let rates: Vec<_> = printed
        .lines()
        .filter_map(rate)
        .map(|rate| rate / 1e3)
        .collect();
    ensure!(
        rates.len() == LENGTHS.len(),
        "`{spelled}` printed:\n{printed}"
    );
    Ok(rates)
}
