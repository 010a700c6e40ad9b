//! mpi4py's tests. They come from its source archive, and run on its wheel, which loads any MPI.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::case::{Case, Outcome, TestResults};
use super::stack::Stack;
use crate::setup::system::{self, Package::Program};
use crate::shell::{self, run};

const RELEASE: &str = "mpi4py==4.1.1";
const RANKS: usize = 3;
/// This test opens a socket of its own on the machine's network address.
const OFF_LOOPBACK: &str = "testJoin";

const WATCH: &str = include_str!("watch.py");

pub(super) fn cases(stack: Stack) -> Result<Vec<Case>> {
    stack.install()?;
    let folder = fetch()?;
    let mut modules = BTreeSet::new();
    for entry in fs::read_dir(folder.join("test"))? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        let module = file
            .strip_suffix(".py")
            .filter(|name| name.starts_with("test_"));
        modules.extend(module.map(str::to_owned));
    }
    let case = |module: String| Case {
        stack: Some(stack),
        ranks: RANKS,
        command: vec![
            "python3".into(),
            "-c".into(),
            WATCH.into(),
            folder.join("test/main.py").into(),
            module.clone().into(),
            format!("-x{OFF_LOOPBACK}").into(),
        ],
        variables: vec![
            ("PYTHONPATH".to_owned(), folder.join("packages").into()),
            ("MPI4PY_LIBMPI".to_owned(), stack.library().into()),
            // They start more processes in one job than a fabric has hosts.
            ("MPI4PY_TEST_SPAWN".to_owned(), "no".into()),
            ("OPENBLAS_NUM_THREADS".to_owned(), "1".into()),
        ],
        name: module,
        seconds: 600,
        memory_gib: 0.0,
        spawns_from: None,
        read,
    };
    Ok(modules.into_iter().map(case).collect())
}

/// Reads unittest's report from each rank. A test fails if it fails on any.
fn read(outputs: &[String]) -> Outcome {
    let (mut ran, mut skipped, mut failures) = (0, 0, BTreeSet::new());
    let mut reports = 0;
    for line in outputs.iter().flat_map(|output| output.lines()) {
        if let Some(count) = number_after(line, "Ran ") {
            ran = ran.max(count);
            reports += 1;
        } else if let Some(test) = line.strip_prefix("FAIL: ").or(line.strip_prefix("ERROR: ")) {
            failures.insert(test.split(['(', ')']).nth(1).unwrap_or(test).to_owned());
        } else if line.starts_with("OK (") || line.starts_with("FAILED (") {
            skipped = skipped.max(number_after(line, "skipped=").unwrap_or(0));
        }
    }
    // A launcher may end the other ranks as soon as one has failed.
    if reports == RANKS || (reports > 0 && !failures.is_empty()) {
        return Outcome::Reported(TestResults {
            passed: ran.saturating_sub(skipped + failures.len()),
            skipped,
            failures,
        });
    }
    fatal_test(outputs).unwrap_or(Outcome::Unknown)
}

/// The test that the slowest rank was in. It is left out of all its classes, which share it.
fn fatal_test(outputs: &[String]) -> Option<Outcome> {
    let started = outputs.iter().map(|output| {
        let tests = output
            .lines()
            .filter_map(|line| line.strip_prefix("Starting "));
        tests.enumerate().last()
    });
    let (_, last) = started.min()??;
    let (module, method) = (last.split('.').next()?, last.rsplit('.').next()?);
    Some(Outcome::DiedIn {
        test: format!("{module}.*.{method}"),
        argument: format!("-x*.{method}"),
    })
}

fn number_after(line: &str, label: &str) -> Option<usize> {
    let (_, rest) = line.split_once(label)?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn fetch() -> Result<PathBuf> {
    let folder = shell::folder("conformance/mpi4py")?;
    let fetched = folder.join("fetched");
    if !fetched.exists() {
        eprintln!("Fetching {RELEASE}");
        system::install(&[Program("python3-pip", "pip3")])?;
        let pip = |words: &str| {
            let mut pip = Command::new("python3");
            pip.current_dir(&folder).args(["-m", "pip", "--quiet"]);
            run(pip.args(words.split(' ')).arg(RELEASE))
        };
        pip("install --upgrade --only-binary :all: --target packages numpy")?;
        pip("download --no-deps --no-binary mpi4py")?;
        let unpack = "tar xf mpi4py-*.tar.gz --strip-components=1";
        run(Command::new("sh").current_dir(&folder).args(["-c", unpack]))?;
        fs::write(fetched, "")?;
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "Ran 9 tests in 0.1s\n\nOK (skipped=2)\n";
    const BAD: &str =
        "FAIL: testA (m.C.testA) (x=1)\nRan 9 tests in 0.1s\nFAILED (failures=1, skipped=2)\n";

    #[test]
    fn failure_on_one_rank_fails_the_test() {
        let Outcome::Reported(results) = read(&[GOOD, BAD, GOOD].map(str::to_owned)) else {
            panic!("no report")
        };
        assert_eq!((results.passed, results.skipped), (6, 2));
        assert_eq!(results.failures, ["m.C.testA".to_owned()].into());
    }

    #[test]
    fn rank_that_never_reports_is_no_pass() {
        assert_eq!(read(&[GOOD, "", GOOD].map(str::to_owned)), Outcome::Unknown);
    }

    #[test]
    fn job_that_dies_names_the_test_of_its_hindmost_rank() {
        let behind = "Starting m.C.testZ\n.\nStarting m.D.testB\n";
        let ahead = format!("{behind}.\nStarting m.E.testA\n");
        let Outcome::DiedIn { test, argument } = read(&[ahead, behind.into()]) else {
            panic!("no test");
        };
        assert_eq!([test, argument], ["m.*.testB", "-x*.testB"]);
    }
}
