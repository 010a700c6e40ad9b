//! Message passing over the Pioneer cluster interconnect.
//!
//! A process started by `pioneer run` opens an [`Endpoint`], which sends and receives tagged
//! messages through its host's NIC.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod driver;
mod endpoint;
mod error;

pub use driver::Region;
pub use endpoint::{
    Claim, Completion, CompletionKind, Endpoint, Envelope, INJECT_LIMIT, Selector, Status, Waker,
};
pub use error::{Error, Failure, OpenError};
pub use pioneer_protocol::HostId;
