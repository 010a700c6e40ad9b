//! The trace file: how the fabric's process writes it, and how it is read back.

mod chunk;
mod collector;
mod header;
mod matching;
mod model;
mod read;
mod writer;

pub use collector::Collector;
pub use header::{Ending, Header};
pub use model::{Message, MessageId, Operation, Rank, Span, Step, Trace};
pub use read::ReadError;
pub use writer::{Writer, copy_whole_chunks};

/// The largest trace that is written or read. Reading one takes about five times its size.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
