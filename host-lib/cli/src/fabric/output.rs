//! Results to standard output or a file, and progress and warnings to standard error.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use pioneer_fabric::Progress;
use pioneer_topology::is_unprintable;
use serde::Serialize;

/// Work that is quicker than this shows no bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);

/// Ignores a closed pipe, as under `head`, so that the exit status still reports the findings.
pub(super) fn print(text: impl Display) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub(crate) fn report(report: &(impl Display + Serialize), as_json: bool) -> Result<()> {
    if as_json {
        print(printable_json(report)?)
    } else {
        print(report)
    }
}

/// JSON lets a string hold characters that a terminal acts on, so those are spelled out too.
pub(crate) fn printable_json(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string_pretty(value)?;
    let mut escaped = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if character != '\n' && is_unprintable(character) {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units).iter();
            escaped.extend(units.map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(character);
        }
    }
    Ok(escaped + "\n")
}

/// How to print a report whose text is shortened to fit a screen.
#[derive(clap::Args)]
pub(super) struct ReportArgs {
    /// Print every line, where long lists are otherwise cut short
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ReportArgs {
    pub(super) fn print(&self, content: &(impl Display + Serialize)) -> Result<()> {
        if self.all && !self.json {
            return print(format_args!("{content:#}"));
        }
        report(content, self.json)
    }
}

pub(crate) fn save_or_print(path: Option<&Path>, text: impl Display) -> Result<()> {
    match path {
        Some(path) => save(path, |out| Ok(write!(out, "{text}")?)),
        None => print(text),
    }
}

pub(crate) fn warn(text: impl Display) {
    _ = writeln!(io::stderr(), "pioneer: warning: {text}");
}

pub(crate) fn status(has_findings: bool) -> ExitCode {
    if has_findings {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

/// Writes a file whole or not at all, so that a failure leaves an older one as it was.
pub(crate) fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let fill = |file: File| {
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        Ok(out.flush()?)
    };
    // A rename would replace a link, a pipe or a device with a plain file.
    let saved: Result<()> = if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        File::create(path).map_err(Into::into).and_then(fill)
    } else {
        let draft = path.with_added_extension(format!("{}.part", std::process::id()));
        let filled = File::create(&draft).map_err(Into::into).and_then(fill);
        filled
            .and_then(|()| Ok(fs::rename(&draft, path)?))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    };
    saved.with_context(|| format!("cannot write {}", path.display()))
}

/// Runs `work` with a progress bar, which shows on a terminal once the work proves long.
pub(crate) fn with_progress<T>(work: impl FnOnce(&mut dyn FnMut(Progress)) -> T) -> T {
    let style = ProgressStyle::with_template("{msg:12} [{bar:40}] {percent:>3}%  {elapsed}");
    let bar =
        ProgressBar::no_length().with_style(style.expect("it is valid").progress_chars("=> "));
    let start = Instant::now();
    let result = work(&mut |progress| {
        if start.elapsed() > PROGRESS_DELAY {
            if bar.message() != progress.stage {
                bar.set_message(progress.stage);
            }
            bar.update(|state| {
                state.set_len(progress.total);
                state.set_pos(progress.done);
            });
        }
    });
    bar.finish_and_clear();
    result
}
