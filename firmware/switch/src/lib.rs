//! The Pioneer switch, with no heap, I/O or clock.
//!
//! Three layers, each around the one before:
//!
//! - [`Router`] opens and closes channels. It is all that a crosspoint needs.
//! - `Relay` also stores and forwards frames, passes datagrams on, and answers the manager.
//! - [`Switch`] also runs the link layer on every port. A chip runs this.

#![no_std]
#![forbid(unsafe_code)]

// Public only for the state-space tests: it may change in any release.
#[doc(hidden)]
pub mod relay;
pub mod router;
pub mod switch;

pub use router::Router;
pub use switch::Switch;
