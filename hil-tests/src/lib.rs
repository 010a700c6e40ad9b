//! A hardware-in-the-loop rig for Pioneer's switch boards, real or emulated.
//!
//! A scenario is an ordinary test. Its [`Rig`] boots one board for each switch of a topology, plays
//! the hosts and the cables, and checks that every byte sent arrives once and in order.
//!
//! ```no_run
//! use pioneer_hil::{Rig, topology};
//!
//! let mut rig = Rig::start(topology("ring:3"));
//! rig.send(0, 1, b"the short way");
//! rig.deliver();
//!
//! let cable = rig.cable("s0", "s1");
//! rig.cut(cable);
//! rig.send(0, 1, b"the long way round");
//! rig.deliver();
//! assert!(rig.log("s0").iter().any(|line| line.ends_with("is down")));
//! ```
//!
//! The boards run in QEMU, unless the variable `PIONEER_RIG` names a rig file or says `renode`.
//! Methods panic when something goes wrong. On any panic the rig prints the boards' logs and keeps its capture.

#![forbid(unsafe_code)]

mod bench;
mod evidence;
mod rig;
mod setup;
mod traffic;
mod turn;

use std::fmt::Display;

pub use bench::SerialBench;
pub use pioneer_fabric::discovery::{Map, MappedSwitch};
pub use pioneer_fabric::managed::{Impairment, Stats};
pub use pioneer_fabric::{CableId, Topology};
pub use pioneer_rig::Trunks;
pub use rig::Rig;
pub use setup::{Setup, topology};

/// Like `unwrap`, but it shows the error as its user should see it.
#[track_caller]
fn must<T>(outcome: Result<T, impl Display>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
