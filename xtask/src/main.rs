//! Set-up and developer chores.

#![forbid(unsafe_code)]

fn main() {}
