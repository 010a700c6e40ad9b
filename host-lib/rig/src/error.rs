//! What can go wrong with a board.

use std::fmt::Display;

/// A problem with a board, its image or its rig file. The text names the thing, the cause and,
/// where there is one, the way out.
#[derive(Debug, thiserror::Error)]
#[error("{thing}: {cause}")]
pub struct BoardError {
    thing: String,
    cause: String,
}

impl BoardError {
    /// A problem with `thing`.
    pub fn new(thing: impl Display, cause: impl Display) -> Self {
        Self {
            thing: thing.to_string(),
            cause: cause.to_string(),
        }
    }

    pub(super) fn board(name: &str, cause: impl Display) -> Self {
        Self::new(format_args!("board {name}"), cause)
    }
}
