//! A TOML document as a stream of items. A tree of its values would take over 40 times its size.

use std::borrow::Cow;

use toml_parser::decoder::{Encoding, ScalarKind};
use toml_parser::lexer::Token;
use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};
use toml_parser::{Expected, ParseError, Raw, Source};

use crate::files::error::Error;
use crate::files::netlist::{MAX_CABLES, MAX_NODES};
use crate::files::text::Text;

/// Enough for the largest fabric as we write it. A token takes 24 bytes.
const MAX_TOKENS: usize = 10 * MAX_CABLES + 48 * MAX_NODES;
/// Deeper than any value or key of the format, and longer than any row.
const MAX_DEPTH: usize = 8;

/// A string, or any other value as it was typed.
pub(super) struct Word<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) kind: ScalarKind,
}

pub(super) enum Item<'a> {
    /// `key = word`
    Value(Word<'a>),
    /// `[key]` or `key = {`
    Table,
    /// `key = [`
    List,
    /// A word of that list.
    Element(Word<'a>),
    /// A list of words in that list.
    Row(Vec<Word<'a>>),
    /// What the format has no use for, such as a table in a list.
    Other,
}

/// Takes an item, with its whole key and its line.
pub(super) type Visit<'a, 'b> = &'b mut dyn FnMut(&[&str], Item<'a>, usize) -> Result<(), Error>;

pub(super) struct Document<'a> {
    text: &'a Text,
    source: &'a str,
    tokens: Vec<Token>,
}

impl<'a> Document<'a> {
    /// Checks the syntax of `source`, which has the lines of `text`.
    pub(super) fn parse(text: &'a Text, source: &'a str) -> Result<Self, Error> {
        let lex = || Source::new(source).lex();
        let count = lex().take(MAX_TOKENS + 1).count();
        if count > MAX_TOKENS {
            return Err(text.error(format!(
                "the file is over the limit of {MAX_TOKENS} TOML tokens"
            )));
        }
        let mut tokens = Vec::with_capacity(count);
        tokens.extend(lex());
        let document = Self {
            text,
            source,
            tokens,
        };
        document.events(&mut |_| {})?;
        Ok(document)
    }

    /// Gives `visit` each item, until it fails.
    pub(super) fn visit(&self, visit: Visit<'a, '_>) -> Result<(), Error> {
        let (mut walk, mut result) = (Walk::default(), Ok(()));
        self.events(&mut |event| {
            if result.is_ok() {
                result = walk.step(self, event, visit);
            }
        })?;
        result
    }

    fn events(&self, mut receive: &mut dyn FnMut(Event)) -> Result<(), Error> {
        let mut error = None;
        let mut guarded = RecursionGuard::new(&mut receive, MAX_DEPTH as u32);
        parse_document(&self.tokens, &mut guarded, &mut error);
        error.map_or(Ok(()), |error| Err(self.error(&error)))
    }

    fn error(&self, error: &ParseError) -> Error {
        let spelled = |expected: &Expected| match expected {
            Expected::Literal("\n") => "a new line".to_owned(),
            Expected::Literal(literal) => format!("`{literal}`"),
            Expected::Description(description) => (*description).to_owned(),
            _ => "more".to_owned(),
        };
        let expected: Vec<_> = error
            .expected()
            .unwrap_or_default()
            .iter()
            .map(spelled)
            .collect();
        let mut cause = error.description().to_owned();
        if !expected.is_empty() {
            cause += &format!(", expected {}", expected.join(" or "));
        }
        match error.unexpected().or(error.context()) {
            Some(span) => self
                .text
                .error_at(1 + line_ends(&self.source[..span.start()]), cause),
            None => self.text.error(cause),
        }
    }

    fn word(&self, event: Event) -> Result<Word<'a>, Error> {
        let (span, encoding): (_, Option<Encoding>) = (event.span(), event.encoding());
        let typed = &self.source[span.start()..span.end()];
        let raw = Raw::new_unchecked(typed, encoding, span);
        let (mut text, mut error) = (Cow::Borrowed(""), None);
        let kind = if event.kind() == EventKind::SimpleKey {
            raw.decode_key(&mut text, &mut error);
            ScalarKind::String
        } else {
            raw.decode_scalar(&mut text, &mut error)
        };
        error.map_or(Ok(Word { text, kind }), |error| Err(self.error(&error)))
    }
}

fn line_ends(text: &str) -> usize {
    text.bytes().filter(|&byte| byte == b'\n').count()
}

/// Where in the document the events have come to.
#[derive(Default)]
struct Walk<'a> {
    key: Vec<Cow<'a, str>>,
    /// The length of `key` at the start of each open table: the header's, and then inline ones.
    tables: Vec<usize>,
    /// How many lists are open.
    lists: usize,
    row: Vec<Word<'a>>,
    /// The line of the last item, from 0, and the offset that it was counted to.
    line: usize,
    counted: usize,
}

impl<'a> Walk<'a> {
    fn step(
        &mut self,
        document: &Document<'a>,
        event: Event,
        visit: Visit<'a, '_>,
    ) -> Result<(), Error> {
        let (kind, lists) = (event.kind(), self.lists);
        let item = match (kind, lists) {
            (EventKind::StdTableOpen | EventKind::ArrayTableOpen, _) => {
                self.key.clear();
                None
            }
            (EventKind::SimpleKey, 0) if self.key.len() < MAX_DEPTH => {
                self.key.push(document.word(event)?.text);
                None
            }
            (EventKind::StdTableClose, _) | (EventKind::InlineTableOpen, 0) => Some(Item::Table),
            (EventKind::Scalar, 0) => Some(Item::Value(document.word(event)?)),
            (EventKind::Scalar, 1) => Some(Item::Element(document.word(event)?)),
            (EventKind::Scalar, 2) if self.row.len() < MAX_DEPTH => {
                self.row.push(document.word(event)?);
                None
            }
            (EventKind::ArrayOpen, 0) => Some(Item::List),
            (EventKind::ArrayClose, 2) => Some(Item::Row(std::mem::take(&mut self.row))),
            (EventKind::ArrayOpen, 2..)
            | (EventKind::InlineTableOpen | EventKind::ArrayTableClose, _) => Some(Item::Other),
            _ => None,
        };
        if let Some(item) = item {
            let at = event.span().start().max(self.counted);
            self.line += line_ends(&document.source[self.counted..at]);
            self.counted = at;
            let key: Vec<&str> = self.key.iter().map(|part| &**part).collect();
            visit(&key, item, self.line + 1)?;
        }
        match (kind, lists) {
            (EventKind::StdTableClose | EventKind::ArrayTableClose, _) => {
                self.tables = vec![self.key.len()]
            }
            (EventKind::InlineTableOpen, 0) => self.tables.push(self.key.len()),
            (EventKind::InlineTableClose, 0) => _ = self.tables.pop(),
            (EventKind::ArrayOpen, _) => self.lists += 1,
            (EventKind::ArrayClose, _) => self.lists -= 1,
            _ => {}
        }
        if let (EventKind::Scalar | EventKind::InlineTableClose | EventKind::ArrayClose, 0) =
            (kind, self.lists)
        {
            self.key.truncate(self.tables.last().copied().unwrap_or(0));
        }
        Ok(())
    }
}
