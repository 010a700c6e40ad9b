//! What is wrong with a file, and where.

use std::fmt::Display;
use std::path::Path;

use crate::{BuiltinError, printable};

/// Why a file cannot be used. It prints as `file:line: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// A cause quotes the file, which may hold anything.
    fn new(message: &str) -> Self {
        Self(printable(message).to_string())
    }

    #[doc(hidden)]
    pub fn in_file(path: &Path, cause: impl Display) -> Self {
        Self::new(&format!("{}: {cause}", path.display()))
    }

    pub(super) fn at(path: &Path, line: usize, cause: impl Display) -> Self {
        Self::new(&format!("{}:{line}: {cause}", path.display()))
    }
}

impl From<BuiltinError> for Error {
    fn from(error: BuiltinError) -> Self {
        Self(error.to_string())
    }
}
