//! Run MPI jobs on Pioneer, flash its switches and check fabrics.

#![forbid(unsafe_code)]

fn main() {}
