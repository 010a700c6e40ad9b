//! The engine's path to peers on other machines: a TCP connection for each pair.
//!
//! The channel is opened and closed by the firmware as any other, and its gate is checked before
//! each write. The fabric's process makes the connections and hands them to the rank. Both may write
//! to one, under the engine's lock; only the rank reads.

mod batching;
mod connections;
mod in_rank;
mod receive;
mod record;
mod retained;
mod send;

pub(crate) use connections::Connections;
pub(crate) use in_rank::RankTcp;
pub(crate) use receive::RECEIVE_BYTES;
pub use record::TCP_MESSAGE_BYTES;
pub use retained::TCP_RETAINED_BYTES;
