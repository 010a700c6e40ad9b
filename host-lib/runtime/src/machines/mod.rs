//! A fabric that spans several machines, joined by TCP cables.

mod connection;
mod handshake;
mod list;
mod listener;
mod members;
mod pairs;
mod search;
mod settings;
mod tcp;
#[cfg(test)]
mod tests;

pub use list::{Key, Machine, Machines, spare_ports};
pub(crate) use tcp::TcpCables;
