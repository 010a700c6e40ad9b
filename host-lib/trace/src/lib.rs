//! Records what the ranks of a job send and wait for, and reads it back.
//!
//! ```text
//! a rank's Recorder ──▶ its ring ──▶ the fabric's Collector ──▶ the file ──▶ Trace::read
//! ```
//!
//! `docs/trace-format.md` specifies the file. This crate serves the other Pioneer crates. Programs
//! use `pioneer run --trace`.

#![deny(unsafe_code)]

mod event;
#[cfg(feature = "files")]
mod file;
mod record;

pub use event::{Action, Envelope, Event};
#[cfg(feature = "files")]
pub use file::{
    Collector, Ending, Header, MAX_FILE_BYTES, Message, MessageId, Operation, Rank, ReadError,
    Span, Step, Trace, Writer, copy_whole_chunks,
};
pub use record::Recorder;
