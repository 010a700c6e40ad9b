//! The wire formats and the link layer, through their public interface.

mod cable;
mod decoders;
mod formats;
mod golden;
mod link;
mod peer;
