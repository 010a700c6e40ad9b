//! Servicing boards over the fabric, with no probe: their state, their logs and their updates.

mod key;
mod remote;
mod update;

pub use key::UpdateKey;
pub use remote::{Gateway, LogPosition, RemoteBoard};
pub use update::{Outcome, Progress, SignedImage};
