//! The weather example, run across a ring of switches, and then reported and predicted.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::setup::Mpi;
use crate::shell::{self, root};

pub(crate) fn run() -> Result<()> {
    Mpi::Mpich.install()?;
    let weather = build_weather(Mpi::Mpich)?;
    let pioneer = shell::build_pioneer()?;
    let folder = shell::folder("demo")?;
    let (picture, stats) = (folder.join("forecast.png"), folder.join("stats.json"));
    let (trace, report) = (folder.join("run.trace"), folder.join("run.html"));
    let mut job = Command::new(&pioneer);
    job.args(["run", "-n", "6", "--topology", "ring:3", "--stats"]);
    job.arg(&stats).arg("--trace").arg(&trace);
    job.arg("--").arg(weather);
    job.arg("--picture").arg(&picture);
    eprintln!("Running {}", shell::spelled(&job));
    shell::run(&mut job)?;
    println!("The forecast is in {}", picture.display());
    println!("The fabric's counters are in {}", stats.display());

    let reading = |subcommand: &str| {
        let mut command = Command::new(&pioneer);
        command.arg(subcommand).arg(&trace);
        command
    };
    println!();
    shell::run(reading("report").arg("--output").arg(&report))?;
    println!("The report is in {}\n", report.display());
    println!("With a core for each rank, on real links, the forecast would take:");
    shell::run(reading("predict").args(["--link-rate", "1GFC", "--link-rate", "4xHDR"]))
}

pub(crate) fn build_weather(mpi: Mpi) -> Result<PathBuf> {
    let folder = shell::folder("weather")?.join(format!("{mpi:?}").to_lowercase());
    fs::create_dir_all(&folder)?;
    let program = folder.join("weather");
    let mut compiler = mpi.compiler("mpifort", &program);
    compiler
        .current_dir(folder)
        .args(["-O3", "-ffp-contract=off"]);
    shell::run(compiler.args(weather_sources()))?;
    Ok(program)
}

/// The example's sources, each after the modules that it uses.
pub(crate) fn weather_sources() -> impl Iterator<Item = PathBuf> {
    let names = include_str!("../../examples/weather/sources.txt").lines();
    names.map(|name| root().join("examples/weather").join(name))
}
