//! MPICH's own tests, from Debian's source package, built against the MPICH that loads providers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::case::{Case, Outcome, TestResults};
use super::stack::Stack;
use crate::setup::system::{self, Package::Program};
use crate::setup::tools;
use crate::shell::{self, run};

/// The plain tests, and those that try each datatype. A third list tries each of MPICH's own
/// collective algorithms, which tests nothing more of a transport.
const LISTS: [&str; 2] = ["testlist", "testlist.dtp"];
const DEFAULT_SECONDS: u32 = 180;
/// For a test that MPICH itself expects to fail, often by hanging.
const EXPECTED_FAILURE_SECONDS: u32 = 20;

pub(super) fn cases(directory: &str) -> Result<Vec<Case>> {
    Stack::Mpich.install()?;
    system::install(&[Program("make", "make"), Program("xz-utils", "xz")])?;
    let source = shell::folder("conformance/mpich-source")?.join("test/mpi");
    listed(&build(directory)?, &source.join(directory))
}

/// The cases of a folder's lists. A line that is a folder's name stands for that one's lists.
fn listed(built: &Path, source: &Path) -> Result<Vec<Case>> {
    // Only the lists that `configure` writes are in the build's folder.
    let find = |list| {
        [built, source]
            .map(|it| it.join(list))
            .into_iter()
            .find(|it| it.exists())
    };
    let lists: Vec<_> = LISTS.into_iter().filter_map(find).collect();
    ensure!(
        !lists.is_empty(),
        "{} has no list of tests",
        source.display()
    );
    let mut cases = Vec::new();
    for list in lists {
        for line in fs::read_to_string(&list)?.lines() {
            let line = line.split('#').next().unwrap_or_default().trim();
            if line.is_empty() {
                continue;
            } else if built.join(line).is_dir() {
                cases.extend(
                    listed(&built.join(line), &source.join(line))?
                        .into_iter()
                        .map(|case| Case {
                            name: format!("{line}/{}", case.name),
                            ..case
                        }),
                );
            } else {
                let case = parse(line, built);
                cases.push(
                    case.with_context(|| format!("{}: cannot read {line:?}", list.display()))?,
                );
            }
        }
    }
    Ok(cases)
}

/// Reads `PROGRAM RANKS [KEY=VALUE]...`.
fn parse(line: &str, built: &Path) -> Option<Case> {
    let mut words = line.split_whitespace();
    let mut case = Case {
        name: line.to_owned(),
        stack: Some(Stack::Mpich),
        command: vec![built.join(words.next()?).into()],
        ranks: words.next()?.parse().ok()?,
        variables: Vec::new(),
        seconds: DEFAULT_SECONDS,
        memory_gib: 0.0,
        spawns_from: built.ends_with("spawn").then(|| built.to_owned()),
        read,
    };
    for (key, value) in words.filter_map(|word| word.split_once('=')) {
        match key {
            "arg" => case.command.push(value.into()),
            "env" => {
                let (name, value) = value.split_once('=')?;
                case.variables.push((name.to_owned(), value.into()));
            }
            "timeLimit" => case.seconds = value.parse::<u32>().ok()?.max(DEFAULT_SECONDS),
            "mem" => case.memory_gib = value.parse().ok()?,
            "xfail" => case.seconds = EXPECTED_FAILURE_SECONDS,
            _ => {}
        }
    }
    Some(case)
}

fn read(outputs: &[String]) -> Outcome {
    let mut lines = outputs.iter().flat_map(|output| output.lines());
    if !lines.any(|line| line.trim().eq_ignore_ascii_case("no errors")) {
        return Outcome::Unknown;
    }
    Outcome::Reported(TestResults {
        passed: 1,
        ..TestResults::default()
    })
}

fn build(directory: &str) -> Result<PathBuf> {
    let build = shell::folder("conformance/mpich-build")?;
    let quietly = |program: &Path| {
        let mut command = Command::new("nice");
        command.arg(program).current_dir(&build);
        command.env("MPICH_CC", "gcc").stdout(Stdio::null());
        command
    };
    let configured = build.join("configured");
    if !configured.exists() {
        let mut configure = quietly(&fetch()?.join("test/mpi/configure"));
        configure.arg(format!("--with-mpi={}", tools().join("mpich").display()));
        configure.args(["--disable-fortran", "--disable-cxx", "--disable-shared"]);
        eprintln!("Configuring MPICH's tests");
        run(configure.args(["--disable-dependency-tracking", "CFLAGS=-O0 -w"]))?;
        fs::write(configured, "")?;
    }
    eprintln!("Building MPICH's {directory} tests");
    // The longest tests spend their time in this library, filling and checking buffers.
    run(quietly("make".as_ref()).args(["-C", "dtpools", "CFLAGS=-O2 -w"]))?;
    for directory in ["util", directory] {
        run(quietly("make".as_ref()).args(["-C", directory]))?;
    }
    Ok(build.join(directory))
}

/// Most systems list no source packages, so apt gets a list and a state of its own.
fn fetch() -> Result<PathBuf> {
    let folder = shell::folder("conformance/mpich-source")?;
    fs::create_dir_all(folder.join("lists/partial"))?;
    let offers = Command::new("apt-cache")
        .args(["madison", "mpich"])
        .output();
    let offers =
        offers.context("MPICH's tests come from Debian's source package, which needs apt")?;
    let source = source_line(&String::from_utf8_lossy(&offers.stdout));
    fs::write(
        folder.join("sources.list"),
        source.context("apt knows no mpich: run `apt-get update`")?,
    )?;
    for action in [&["update"][..], &["source", "--download-only", "mpich"]] {
        let mut apt = Command::new("apt-get");
        apt.current_dir(&folder)
            .args(["-qq", "-oDir::Etc::SourceParts=-"]);
        for (setting, path) in [
            ("Etc::SourceList", "sources.list"),
            ("State::Lists", "lists"),
            ("Cache", "."),
        ] {
            apt.arg(format!("-oDir::{setting}={}", folder.join(path).display()));
        }
        run(apt.args(action))?;
    }
    let unpack = "tar xf mpich_*.orig.tar.* --strip-components=1 --wildcards '*/test/mpi'";
    run(Command::new("sh").current_dir(&folder).args(["-c", unpack]))?;
    ensure!(
        folder.join("test/mpi/configure").exists(),
        "MPICH's source has no tests"
    );
    Ok(folder)
}

/// Turns `mpich | VERSION | MIRROR SUITE/PART ...` into the line that lists its source.
fn source_line(offers: &str) -> Option<String> {
    let mut place = offers.split('|').nth(2)?.split_whitespace();
    let (mirror, (suite, part)) = (place.next()?, place.next()?.rsplit_once('/')?);
    Some(format!("deb-src {mirror} {suite} {part}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_of_a_test_list_gives_arguments_variables_and_limits() {
        let case = parse(
            "t 3 arg=-n=2 env=A=b=c mem=6.5 timeLimit=400",
            "/d".as_ref(),
        )
        .unwrap();
        assert_eq!(case.command, ["/d/t", "-n=2"]);
        assert_eq!(case.variables, [("A".to_owned(), "b=c".into())]);
        assert_eq!((case.ranks, case.seconds, case.memory_gib), (3, 400, 6.5));
    }

    #[test]
    fn silence_is_no_pass() {
        assert_eq!(
            read(&[String::new(), " Found 2 errors\n".to_owned()]),
            Outcome::Unknown
        );
        let passed = read(&[" No Errors\n".to_owned()]);
        assert!(matches!(
            passed,
            Outcome::Reported(TestResults { passed: 1, .. })
        ));
    }
}
