//! Tests of the `pioneer` program, as its users run it. One module a topic.

mod boards;
mod fabric;
mod flash;
mod mpi;
mod run;
mod support;
mod usage;
