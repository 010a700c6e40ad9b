//! What every test of the program needs.

use std::process::Command;

/// The program under test.
pub(crate) fn pioneer() -> Command {
    Command::new(env!("CARGO_BIN_EXE_pioneer"))
}
