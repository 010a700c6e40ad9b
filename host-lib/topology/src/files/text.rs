//! A file's lines as a person saw them, without a terminal's or a word processor's marks.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::decode::{Lines, too_large};
use super::error::Error;

/// The limit on a file that is read whole. A full InfiniBand subnet dumps to about 30 MiB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// How the InfiniBand tools start a warning.
const WARNING: &str = "ibwarn: [";

/// A line without its surrounding space, and where it came from.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    path: &'a Path,
    pub(super) number: usize,
    pub(super) text: &'a str,
}

impl<'a> Line<'a> {
    pub(super) fn error(self, cause: impl Display) -> Error {
        Error::at(self.path, self.number, cause)
    }

    /// The text before any `#`.
    pub(super) fn uncommented(self) -> &'a str {
        uncommented(self.text)
    }
}

pub(super) fn uncommented(text: &str) -> &str {
    text.split_once('#')
        .map_or(text, |(code, _)| code.trim_end())
}

/// A whole file, decoded and cleaned, with its lines where they were.
pub(super) struct Text {
    path: PathBuf,
    content: String,
}

impl Text {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        Self::read_at_most(path, MAX_TEXT_BYTES)
    }

    pub(super) fn read_at_most(path: &Path, limit: u64) -> Result<Self, Error> {
        let mut cleaner = Cleaner::default();
        for_each_line(path, limit, |line| {
            cleaner.push(line.text);
            Ok(())
        })?;
        Ok(Self {
            path: path.to_owned(),
            content: cleaner.finish(),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn as_str(&self) -> &str {
        &self.content
    }

    /// The lines that are not blank.
    pub(super) fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        (1..)
            .zip(self.content.lines())
            .filter(|(_, text)| !text.is_empty())
            .map(|(number, text)| Line {
                path: &self.path,
                number,
                text,
            })
    }

    pub(super) fn error(&self, cause: impl Display) -> Error {
        Error::in_file(&self.path, cause)
    }

    pub(super) fn error_at(&self, line: usize, cause: impl Display) -> Error {
        Error::at(&self.path, line, cause)
    }
}

/// Cleans decoded text as a topology's is: no indentation, escape sequences or Markdown fences, and
/// plain spaces, quotes and dashes. Every line keeps its number.
pub fn clean(text: &str) -> String {
    let mut cleaner = Cleaner::default();
    for line in text.lines() {
        cleaner.push(as_displayed(line).trim());
    }
    cleaner.finish()
}

/// Whether `character`, where it follows `before` in a line, reads back as it was written.
pub(super) fn survives_cleaning(before: &str, character: char) -> bool {
    let mut buffer = [0; 4];
    let alone = &*character.encode_utf8(&mut buffer);
    as_displayed(alone) == alone
        && !WARNING
            .strip_suffix(character)
            .is_some_and(|start| before.ends_with(start))
}

/// Joins lines, and leaves out the ones that are no part of the file.
#[derive(Default)]
struct Cleaner {
    content: String,
    /// The start of a line that a warning has interrupted.
    interrupted: String,
}

impl Cleaner {
    fn push(&mut self, line: &str) {
        // A tool's warning can land in the middle of a line of its own output.
        match line.find(WARNING) {
            Some(warning) => self.interrupted.push_str(&line[..warning]),
            // A Markdown fence, around a file that was copied from a ticket.
            None if line.starts_with("```") => {}
            None => (self.content).extend([&std::mem::take(&mut self.interrupted), line]),
        }
        self.content.push('\n');
    }

    fn finish(self) -> String {
        self.content + &self.interrupted
    }
}

/// Visits every line of a file of at most `limit` bytes, without holding the file in memory.
pub(super) fn for_each_line(
    path: &Path,
    limit: u64,
    mut visit: impl FnMut(Line<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let lines = open(path, limit).and_then(|input| Lines::new(input, limit));
    let mut lines = lines.map_err(|error| Error::in_file(path, error))?;
    for number in 1.. {
        let Some(line) = lines
            .next()
            .map_err(|error| Error::at(path, number, error))?
        else {
            break;
        };
        let shown = as_displayed(&line);
        let text = shown.trim();
        visit(Line { path, number, text })?;
    }
    Ok(())
}

fn open(path: &Path, limit: u64) -> io::Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path)?;
    if file.metadata()?.len() > limit {
        return Err(too_large(limit));
    }
    Ok(Box::new(file))
}

/// What a terminal would show of a line, with a word processor's punctuation made plain.
fn as_displayed(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t')) {
        return text.into();
    }
    let mut shown = String::new();
    let mut chars = text.chars();
    while let Some(character) = chars.next() {
        match character {
            '\x1b' => skip_escape_sequence(&mut chars),
            '\r' => shown.clear(),
            '\x08' => _ = shown.pop(),
            '“' | '”' => shown.push('"'),
            '‘' | '’' => shown.push('\''),
            '–' | '—' | '−' => shown.push('-'),
            '→' => shown.push_str("->"),
            '\u{feff}' | '\u{200b}' => {}
            _ if character.is_whitespace() => shown.push(' '),
            _ if character.is_control() => {}
            _ => shown.push(character),
        }
    }
    shown.into()
}

fn skip_escape_sequence(chars: &mut impl Iterator<Item = char>) {
    match chars.next() {
        Some('[') => chars.find(|last| ('@'..='~').contains(last)),
        Some(']') => chars.find(|last| *last == '\x07'),
        Some('(' | ')') => chars.next(),
        _ => None,
    };
}
