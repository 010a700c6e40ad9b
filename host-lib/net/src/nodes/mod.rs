//! The nodes that carry real traffic: soft switches, the ports of NICs, and stand-ins for switches
//! outside this process.

mod external;
mod nic;
mod output;
mod soft;
mod switch;

pub use external::ExternalSwitch;
pub use nic::NicNode;
pub use output::{Context, Output};
pub use soft::LocalSwitch;
pub use switch::SwitchNode;
