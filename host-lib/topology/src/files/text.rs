//! From the bytes that someone saved to the lines that they saw.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::Error;

/// The limit on a file that is read whole. A full InfiniBand subnet dumps to about 30 MiB.
const MAX_TEXT_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: u64 = 1 << 20;
/// How much of a file is searched for signs of its encoding and its line ending.
const SAMPLE_BYTES: u64 = 4096;

/// A line without its surrounding space, and where it came from.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    path: &'a Path,
    pub number: usize,
    pub text: &'a str,
}

impl<'a> Line<'a> {
    pub fn error(self, cause: impl Display) -> Error {
        Error::at(self.path, self.number, cause)
    }

    /// The text before any `#`.
    pub fn uncommented(self) -> &'a str {
        uncommented(self.text)
    }
}

pub fn uncommented(text: &str) -> &str {
    text.split_once('#')
        .map_or(text, |(code, _)| code.trim_end())
}

/// A whole file, decoded and cleaned, with its lines where they were.
pub struct Text {
    path: PathBuf,
    content: String,
}

impl Text {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut content = String::new();
        let mut interrupted = String::new();
        for_each_line(path, MAX_TEXT_BYTES, |line| {
            // A tool's warning can land in the middle of a line of its own output.
            match line.text.find("ibwarn: [") {
                Some(warning) => interrupted.push_str(&line.text[..warning]),
                // A Markdown fence, around a file that was copied from a ticket.
                None if line.text.starts_with("```") => {}
                None => content.extend([&std::mem::take(&mut interrupted), line.text]),
            }
            content.push('\n');
            Ok(())
        })?;
        content.push_str(&interrupted);
        Ok(Self {
            path: path.to_owned(),
            content,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn as_str(&self) -> &str {
        &self.content
    }

    /// The lines that are not blank.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        (1..)
            .zip(self.content.lines())
            .filter(|(_, text)| !text.is_empty())
            .map(|(number, text)| Line {
                path: &self.path,
                number,
                text,
            })
    }

    pub fn error(&self, cause: impl Display) -> Error {
        Error::in_file(&self.path, cause)
    }

    pub fn error_at(&self, line: usize, cause: impl Display) -> Error {
        Error::at(&self.path, line, cause)
    }
}

/// Visits every line of a file of at most `limit` bytes, without holding the file in memory.
pub fn for_each_line(
    path: &Path,
    limit: u64,
    mut visit: impl FnMut(Line<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let unreadable = |error: io::Error| Error::in_file(path, error);
    let (mut input, line_end) = open(path, limit).and_then(decode).map_err(unreadable)?;
    let (mut bytes, mut total) = (Vec::new(), 0);
    for number in 1.. {
        bytes.clear();
        let mut bounded = input.by_ref().take(MAX_LINE_BYTES);
        let length = bounded
            .read_until(line_end, &mut bytes)
            .map_err(unreadable)? as u64;
        total += length;
        match length {
            0 => break,
            MAX_LINE_BYTES => return Err(Error::at(path, number, "the line is over 1 MiB long")),
            _ if total > limit => return Err(unreadable(too_large(limit))),
            _ => {}
        }
        while bytes.pop_if(|last| matches!(last, b'\r' | b'\n')).is_some() {}
        let is_plain = bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t'));
        let cleaned;
        let text = match str::from_utf8(&bytes) {
            Ok(text) if is_plain => text.trim(),
            _ => {
                cleaned = as_displayed(&bytes);
                cleaned.trim()
            }
        };
        visit(Line { path, number, text })?;
    }
    Ok(())
}

fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!("the file is over the limit of {} MiB", limit >> 20))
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

/// Returns the input without UTF-16, and the byte that ends its lines.
fn decode(mut input: Box<dyn Read>) -> io::Result<(Box<dyn BufRead>, u8)> {
    let mut start = Vec::new();
    input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut start)?;
    if let Some(unit) = utf16_byte_order(&start) {
        input
            .by_ref()
            .take(MAX_TEXT_BYTES)
            .read_to_end(&mut start)?;
        if start.len() as u64 > MAX_TEXT_BYTES {
            return Err(too_large(MAX_TEXT_BYTES));
        }
        let units: Vec<u16> = start.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
        start = String::from_utf16_lossy(&units).into_bytes();
    }
    if start.starts_with(&[0x1f, 0x8b]) {
        return Err(io::Error::other(
            "the file is compressed: unpack it with gunzip",
        ));
    }
    // A serial console leaves a stray zero here and there in text.
    if 16 * start.iter().filter(|&&byte| byte == 0).count() > start.len() {
        return Err(io::Error::other(
            "the file is not text in UTF-8, UTF-16 or Latin-1",
        ));
    }
    let only_returns = start.contains(&b'\r') && !start.contains(&b'\n');
    let input = BufReader::with_capacity(1 << 16, Cursor::new(start).chain(input));
    Ok((Box::new(input), if only_returns { b'\r' } else { b'\n' }))
}

/// Without a byte-order mark, mostly-ASCII UTF-16 shows as a zero in every other byte.
fn utf16_byte_order(start: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match start {
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

/// What a terminal would show of a line, with a word processor's punctuation made plain.
fn as_displayed(bytes: &[u8]) -> String {
    let text = match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    };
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
    shown
}

fn skip_escape_sequence(chars: &mut impl Iterator<Item = char>) {
    match chars.next() {
        Some('[') => chars.find(|last| ('@'..='~').contains(last)),
        Some(']') => chars.find(|last| *last == '\x07'),
        Some('(' | ')') => chars.next(),
        _ => None,
    };
}
