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
/// What a word processor puts for a hyphen.
const DASHES: [char; 3] = ['–', '—', '−'];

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

    /// Text that came from inside the file at `path`.
    pub(super) fn embedded(path: &Path, text: &str) -> Self {
        Self {
            path: path.to_owned(),
            content: clean(text),
        }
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
        cleaner.push(with_hyphens(&as_displayed(line)).trim());
    }
    cleaner.finish()
}

/// `text` with a hyphen for every dash.
pub(super) fn with_hyphens(text: &str) -> String {
    text.replace(DASHES, "-")
}

/// Whether the character at `at` in a name reads back as it was written, whatever is around the name.
pub(super) fn survives_cleaning(name: &str, at: usize) -> bool {
    let (before, rest) = name.split_at(at);
    let (alone, after) = rest.split_at(rest.ceil_char_boundary(1));
    let starts_a_warning =
        (WARNING.strip_suffix(alone)).is_some_and(|start| before.ends_with(start));
    match alone.starts_with(DASHES) {
        true => is_inside_a_word(before, after),
        false => as_displayed(alone) == alone && !starts_a_warning,
    }
}

fn is_inside_a_word(before: &str, after: &str) -> bool {
    before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric)
}

/// Makes hyphens of the dashes that are a format's punctuation. Those of names stay as typed: any
/// in quotes, and any inside a word that is not the shaft of an arrow, as in `-4x-5G->`.
fn with_plain_punctuation(line: &str) -> String {
    let (mut plain, mut quote, mut is_shaft) = (String::new(), None, false);
    for (at, character) in line.char_indices() {
        let after = &line[at + character.len_utf8()..];
        let is_dash = DASHES.contains(&character);
        if character == ' ' {
            is_shaft = after.starts_with('-') || after.starts_with(DASHES);
        } else if quote == Some(character) && !after.starts_with(char::is_alphanumeric) {
            quote = None;
        } else if "\"'".contains(character) && !plain.ends_with(char::is_alphanumeric) {
            quote = quote.or(Some(character));
        }
        let is_in_name = quote.is_some() || !is_shaft && is_inside_a_word(&plain, after);
        plain.push(if is_dash && !is_in_name {
            '-'
        } else {
            character
        });
    }
    plain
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
        // A tool's warning can land in the middle of a line of its own output. `contains` is far
        // quicker than `find` at saying that there is none.
        match line.contains(WARNING).then(|| line.find(WARNING)).flatten() {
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
    // With no early exit, the compiler looks at many bytes at once.
    let is_odd = |byte| !matches!(byte, b' '..=b'~' | b'\t');
    if !text.bytes().fold(false, |any, byte| any | is_odd(byte)) {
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
            '→' => shown.push_str("->"),
            '\u{feff}' | '\u{200b}' => {}
            _ if character.is_whitespace() => shown.push(' '),
            _ if character.is_control() => {}
            _ => shown.push(character),
        }
    }
    with_plain_punctuation(&shown).into()
}

fn skip_escape_sequence(chars: &mut impl Iterator<Item = char>) {
    match chars.next() {
        Some('[') => chars.find(|last| ('@'..='~').contains(last)),
        Some(']') => chars.find(|last| *last == '\x07'),
        Some('(' | ')') => chars.next(),
        _ => None,
    };
}
