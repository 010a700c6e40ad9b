//! A rank's side: timing its calls, and handing events to the fabric's process.

#[allow(unsafe_code)]
mod clock;
mod counter;
mod outstanding;
mod recorder;
#[allow(unsafe_code)]
pub(crate) mod ring;
mod stopwatch;

pub use recorder::Recorder;
