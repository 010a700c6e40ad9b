//! Runs other people's MPI and libfabric test suites over Pioneer.
//!
//! Whatever fails runs again over libfabric's `tcp` provider, and is excused only if it fails there
//! too. Results are kept, so an interrupted run goes on where it stopped.

mod case;
mod fabtests;
mod mpi4py;
mod mpich;
mod stack;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::case::{Case, Transport};
use self::stack::Stack;
use crate::shell;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The suites to run [default: all, with fabtests only if --fabtests is given]
    suites: Vec<Suite>,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// Leave out the cases that need more memory than this
    #[arg(long, value_name = "GIB", default_value_t = 4.0)]
    memory: f64,
    /// Test this `pioneer`, such as an installed one, in place of a new build
    #[arg(long, value_name = "PATH")]
    pioneer: Option<PathBuf>,
    /// The bin folder of an installation of libfabric's fabtests, which no package has
    #[arg(long, value_name = "FOLDER")]
    fabtests: Option<PathBuf>,
    /// Forget earlier results. Without this, only cases that have not yet passed are run
    #[arg(long)]
    again: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    Pt2pt,
    Coll,
    Datatype,
    Rma,
    Spawn,
    Part,
    Threads,
    Fabtests,
    Mpi4pyMpich,
    Mpi4pyOpenmpi4,
    Mpi4pyOpenmpi5,
}

impl Suite {
    fn name(self) -> String {
        let value = self.to_possible_value().expect("no suite is hidden");
        value.get_name().to_owned()
    }

    /// Fetches and builds the suite, if need be.
    fn cases(self, args: &Args) -> Result<Vec<Case>> {
        match self {
            Self::Pt2pt
            | Self::Coll
            | Self::Datatype
            | Self::Rma
            | Self::Spawn
            | Self::Part
            | Self::Threads => mpich::cases(&self.name()),
            Self::Fabtests => fabtests::cases(args.fabtests.as_deref().context(
                "no package has fabtests: install them from libfabric's repository, and give \
                 --fabtests their bin folder",
            )?),
            Self::Mpi4pyMpich => mpi4py::cases(Stack::Mpich),
            Self::Mpi4pyOpenmpi4 => mpi4py::cases(Stack::OpenMpi4),
            Self::Mpi4pyOpenmpi5 => mpi4py::cases(Stack::OpenMpi5),
        }
    }
}

/// What became of the tests of one case, or of a whole suite.
#[derive(Default, Serialize, Deserialize)]
struct Summary {
    passed: usize,
    /// Tests that skipped themselves, or need more memory.
    skipped: usize,
    excused: BTreeSet<String>,
    failed: BTreeSet<String>,
    payload_bytes: u64,
}

impl Summary {
    fn is_clean(&self) -> bool {
        self.failed.is_empty() && self.excused.is_empty()
    }

    fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.skipped += other.skipped;
        self.excused.extend(other.excused);
        self.failed.extend(other.failed);
        self.payload_bytes += other.payload_bytes;
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut suites = args.suites.clone();
    if suites.is_empty() {
        suites.extend(Suite::value_variants());
        suites.retain(|&suite| suite != Suite::Fabtests || args.fabtests.is_some());
    }
    let cases: Vec<_> = suites
        .iter()
        .map(|suite| suite.cases(args))
        .collect::<Result<_>>()?;
    let pioneer = match &args.pioneer {
        Some(given) => std::path::absolute(given)?,
        None => shell::build_pioneer()?,
    };
    let mut totals = Vec::new();
    for (&suite, cases) in suites.iter().zip(cases) {
        totals.push((suite.name(), run_suite(suite, cases, args, &pioneer)?));
    }
    print_table(&totals);
    eprintln!("The logs are in {}", results("")?.display());
    for (suite, total) in &totals {
        ensure!(total.failed.is_empty(), "{suite} has failures of our own");
        let on_the_fabric = total.payload_bytes > 0 || !args.only.is_empty();
        ensure!(on_the_fabric, "{suite} sent nothing through the fabric");
    }
    Ok(())
}

fn results(suite: &str) -> Result<PathBuf> {
    shell::folder(&format!("conformance/results/{suite}"))
}

fn run_suite(suite: Suite, mut cases: Vec<Case>, args: &Args, pioneer: &Path) -> Result<Summary> {
    check_that_tcp_works(&cases, &results(&suite.name())?.join("control"))?;
    cases.retain(|case| case.name.contains(&args.only));
    let mut total = Summary::default();
    for (done, case) in cases.iter().enumerate() {
        if case.memory_gib > args.memory {
            total.skipped += 1;
            continue;
        }
        let folder = results(&suite.name())?.join(case.folder_name());
        let record = folder.join("summary.json");
        let earlier = fs::read(&record).ok().filter(|_| !args.again);
        let earlier = earlier.and_then(|json| serde_json::from_slice::<Summary>(&json).ok());
        total.add(match earlier.filter(Summary::is_clean) {
            Some(summary) => summary,
            None => {
                eprintln!(
                    "{} {}/{}: {}",
                    suite.name(),
                    done + 1,
                    cases.len(),
                    case.name
                );
                let summary = run_case(case, pioneer, &folder)?;
                summary
                    .failed
                    .iter()
                    .for_each(|test| eprintln!("  FAILED {test}"));
                fs::write(record, serde_json::to_vec(&summary)?)?;
                summary
            }
        });
    }
    Ok(total)
}

/// A job that cannot even start over `tcp` would excuse every failure.
fn check_that_tcp_works(cases: &[Case], folder: &Path) -> Result<()> {
    let first = cases.first().context("the suite has no cases")?;
    ensure!(
        first.run(Transport::Tcp, folder)?.passed > 0,
        "{} does not pass over tcp, so tcp can excuse nothing; see {}",
        first.name,
        folder.display()
    );
    Ok(())
}

fn run_case(case: &Case, pioneer: &Path, folder: &Path) -> Result<Summary> {
    let ours = case.run(Transport::Pioneer(pioneer), &folder.join("pioneer"))?;
    let on_tcp = match ours.failures.is_empty() {
        true => BTreeSet::new(),
        false => case.run(Transport::Tcp, &folder.join("tcp"))?.failures,
    };
    Ok(Summary {
        passed: ours.passed,
        skipped: ours.skipped,
        excused: &ours.failures & &on_tcp,
        failed: &ours.failures - &on_tcp,
        payload_bytes: shell::payload_bytes(&folder.join("pioneer/stats.json")).unwrap_or(0),
    })
}

fn print_table(totals: &[(String, Summary)]) {
    println!("| Suite | Passed | Skipped | Excused | Failed | MB through the fabric |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (suite, total) in totals {
        let (passed, skipped, megabytes) =
            (total.passed, total.skipped, total.payload_bytes / 1_000_000);
        let (excused, failed) = (total.excused.len(), total.failed.len());
        println!("| {suite} | {passed} | {skipped} | {excused} | {failed} | {megabytes} |");
    }
    for (suite, total) in totals {
        total
            .excused
            .iter()
            .for_each(|test| println!("excused, since it fails on tcp too: {suite}: {test}"));
        total
            .failed
            .iter()
            .for_each(|test| println!("FAILED: {suite}: {test}"));
    }
}
