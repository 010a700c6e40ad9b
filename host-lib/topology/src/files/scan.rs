//! Taking a line apart from left to right, whatever became of the space between its fields.

/// The rest of a line. A method that does not find what it looks for consumes nothing.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self(text)
    }

    pub(super) fn rest(self) -> &'a str {
        // Cleaning has left no other kind of space.
        self.0.trim_ascii()
    }

    /// Consumes `literal`, in any case.
    #[inline]
    pub(super) fn eat(&mut self, literal: &str) -> bool {
        match self.rest().split_at_checked(literal.len()) {
            Some((start, rest)) if start.eq_ignore_ascii_case(literal) => {
                self.0 = rest;
                true
            }
            _ => false,
        }
    }

    /// Consumes everything up to the end of the next `literal`, and returns what came before it.
    #[inline]
    pub(super) fn until(&mut self, literal: &str) -> Option<&'a str> {
        // Preparing one of the library's searches costs more than a whole line takes this way.
        let (text, wanted) = (self.0.as_bytes(), literal.as_bytes());
        let is_at = |&at: &usize| {
            text[at] == wanted[0] && (wanted.len() == 1 || text[at..].starts_with(wanted))
        };
        let (before, rest) = self.0.split_at((0..text.len()).find(is_at)?);
        self.0 = &rest[wanted.len()..];
        Some(before)
    }

    /// Consumes `open`, anything, and `close`, and returns the middle.
    #[inline]
    pub(super) fn enclosed(&mut self, open: &str, close: &str) -> Option<&'a str> {
        let mut ahead = *self;
        let inside = ahead.eat(open).then(|| ahead.until(close))??;
        *self = ahead;
        Some(inside)
    }

    pub(super) fn decimal<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.number(10)
    }

    /// Consumes a hexadecimal number, with or without `0x`.
    pub(super) fn hex<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut ahead = *self;
        ahead.eat("0x");
        let value = ahead.number(16)?;
        *self = ahead;
        Some(value)
    }

    /// What follows the next `label`, which stays unconsumed.
    pub(super) fn after(mut self, label: &str) -> Option<Self> {
        self.until(label).map(|_| self)
    }

    fn number<T: TryFrom<u64>>(&mut self, radix: u32) -> Option<T> {
        let text = self.rest();
        let end = text
            .find(|c: char| !c.is_digit(radix))
            .unwrap_or(text.len());
        let value = u64::from_str_radix(&text[..end], radix)
            .ok()?
            .try_into()
            .ok()?;
        self.0 = &text[end..];
        Some(value)
    }
}

/// A GUID that is all of `word`.
pub(super) fn guid(word: &str) -> Option<u64> {
    let mut scanner = Scanner::new(word);
    scanner.hex().filter(|_| scanner.rest().is_empty())
}
