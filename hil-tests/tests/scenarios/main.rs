//! The scenarios, on the firmware's real image. One module a topic.
//!
//! On real boards they need `s0`, `s1` and `s2`, each with ports 0 to 2 wired to this machine.

mod channels;
mod discovery;
mod emulator;
mod faults;
mod load;
mod renode;
mod report;
mod serial;
mod service;
mod support;
mod turns;
