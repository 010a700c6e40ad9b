//! Tests of the `pioneer` program, as its users run it. One module a topic.

mod boards;
mod emulate;
mod fabric;
mod flash;
mod guest;
mod ip;
mod mpi;
mod p4;
mod run;
mod support;
mod trace;
mod update;
mod usage;
