//! From the bytes that someone saved to lines of text. Every text file of a user's comes through here.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_LINE_BYTES: u64 = 1 << 20;
/// How much of a file must look like text, and shows its line ending.
const SAMPLE_BYTES: u64 = 4096;
/// The detector takes a country's domain as its hint. With a western one it reads short names in
/// Latin-1 as Latin-1; with none it takes one in ten for another encoding.
const WESTERN: &[u8] = b"de";

/// Decodes all of `input`, and ends each line with `\n`. No other character is changed.
///
/// # Errors
///
/// If `input` cannot be read, is not text, is over `limit` bytes or has a line over 1 MiB.
pub fn read_to_string(input: impl Read, limit: u64) -> io::Result<String> {
    let (mut lines, mut text) = (Lines::new(input, limit)?, String::new());
    while let Some(line) = lines.next()? {
        text.extend([&line.replace('\r', "\n"), "\n"]);
    }
    Ok(text)
}

/// The lines of a stream, of which only one is in memory at a time.
pub(super) struct Lines<'a> {
    input: Box<dyn BufRead + 'a>,
    line_end: u8,
    line: Vec<u8>,
    total: u64,
    limit: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn new(input: impl Read + 'a, limit: u64) -> io::Result<Self> {
        // The library knows UTF-16 only by its byte-order mark, which `iconv` may leave out.
        let (start, input) = peek(input, 4)?;
        let unmarked = match start[..] {
            [1..=127, 0, 1..=127, 0] => Some(UTF_16LE),
            [0, 1..=127, 0, 1..=127] => Some(UTF_16BE),
            _ => None,
        };
        let input = DecodeReaderBytesBuilder::new()
            .encoding(unmarked)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(input);

        let (sample, input) = peek(input, SAMPLE_BYTES)?;
        if sample.starts_with(&[0x1f, 0x8b]) {
            return Err(io::Error::other(
                "the file is compressed: unpack it with gunzip",
            ));
        }
        // A serial console leaves a stray zero here and there in text.
        if 16 * sample.iter().filter(|&&byte| byte == 0).count() > sample.len() {
            return Err(io::Error::other(
                "the file is not text in UTF-8, UTF-16 or Latin-1",
            ));
        }
        let only_returns = sample.contains(&b'\r') && !sample.contains(&b'\n');
        Ok(Self {
            input: Box::new(BufReader::with_capacity(1 << 16, input)),
            line_end: if only_returns { b'\r' } else { b'\n' },
            line: Vec::new(),
            total: 0,
            limit,
        })
    }

    /// The next line, without its ending.
    pub(super) fn next(&mut self) -> io::Result<Option<Cow<'_, str>>> {
        let line = &mut self.line;
        line.clear();
        let mut bounded = self.input.by_ref().take(MAX_LINE_BYTES);
        let length = bounded.read_until(self.line_end, line)? as u64;
        self.total += length;
        match length {
            0 => return Ok(None),
            MAX_LINE_BYTES => return Err(io::Error::other("the line is over 1 MiB long")),
            _ if self.total > self.limit => return Err(too_large(self.limit)),
            _ => {}
        }
        while line.pop_if(|last| matches!(last, b'\r' | b'\n')).is_some() {}
        // A dump of tables has millions of lines, which the detector would slow down.
        if line.is_ascii() {
            return Ok(Some(UTF_8.decode_without_bom_handling(line).0));
        }
        // Each line is decoded by itself, because a dump holds its nodes' names byte for byte, in
        // whatever encoding each was set.
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(line, true);
        let encoding = detector.guess(Some(WESTERN), Utf8Detection::Allow);
        Ok(Some(encoding.decode_without_bom_handling(line).0))
    }
}

pub(super) fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!("the file is over the limit of {} MiB", limit >> 20))
}

/// The first `count` bytes of `input`, and all of `input` again.
fn peek(mut input: impl Read, count: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    input.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(input)))
}
