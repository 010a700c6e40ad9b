//! Message passing over the Pioneer cluster interconnect.
//!
//! A program started by `pioneer run` calls [`initialize`], and uses the safe [`communicator`].
//! Libraries such as MPI build on the [`Endpoint`] beneath it, which sends and receives tagged
//! messages through its host's NIC.

#![deny(unsafe_code)]

pub mod communicator;
#[allow(unsafe_code)]
mod device;
#[allow(unsafe_code)]
mod driver;
mod endpoint;
mod error;

pub use communicator::initialize;
pub use driver::Region;
pub use endpoint::{
    Claim, Completion, CompletionKind, Endpoint, Envelope, INJECT_LIMIT, Selector, Status, Waker,
};
#[doc(hidden)]
pub use endpoint::{RECEIPT_SPACE, Receipt, out_of_line};
pub use error::{Error, Failure, OpenError};
pub use pioneer_protocol::HostId;
