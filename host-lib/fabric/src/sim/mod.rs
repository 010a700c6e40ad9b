//! A discrete-event simulation of a fabric, with the real firmware's router in every switch and
//! the NIC's channel logic in every host.
//!
//! Switches store and forward whole frames. A link sends one frame or token at a time at its data
//! rate, gives its lanes turns, and puts tokens ahead of frames that have not started.
//!
//! ```
//! use pioneer_fabric::sim::{Options, simulate};
//! use pioneer_fabric::{Builtin, Manager, RouteOptions};
//!
//! let ring = "ring:5".parse::<Builtin>()?.build(None)?;
//! let mut manager = Manager::new(ring.clone(), RouteOptions::default())?;
//! let outcome = simulate(&ring, &mut manager, &Options::default(), &mut |_| {})?;
//! assert_eq!((outcome.messages_delivered, outcome.deadlocked), (500, false));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cable;
mod context;
mod counters;
mod event;
mod host;
mod lanes;
mod options;
mod outcome;
mod packet;
mod pattern;
mod prefetch;
mod requests;
mod routes_ahead;
mod routing;
mod send_queue;
mod simulation;
mod storage;
mod switch;
mod traffic;

pub(crate) use self::context::Context;
pub use self::options::{Error, Options};
pub use self::outcome::{Latency, LinkUse, Outcome};
pub(crate) use self::packet::Frame;
pub use self::pattern::simulate;
pub use self::routing::Routing;
pub(crate) use self::send_queue::SendQueue;
pub(crate) use self::simulation::{Hardware, Simulation, longest_frame};
pub use self::traffic::Traffic;
