//! Names come from other people's machines, so they are shown as text and never obeyed.

use std::fmt::{self, Display, Write};

/// Whether a terminal would act on `character`, or XML refuse it.
pub fn is_unprintable(character: char) -> bool {
    let code = u32::from(character);
    let reorders_text = matches!(code, 0x2028..=0x202e | 0x2066..=0x2069);
    let is_no_character = matches!(code, 0xfdd0..=0xfdef) || code & 0xfffe == 0xfffe;
    character.is_control() || reorders_text || is_no_character
}

/// `text` on one line, with each [unprintable](is_unprintable) character spelled as `\u{1b}`.
pub fn printable(text: &str) -> impl Display + '_ {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|character| {
            if is_unprintable(character) {
                write!(f, "{}", character.escape_unicode())
            } else {
                f.write_char(character)
            }
        })
    })
}
