//! A fabric that spans several machines, joined by TCP cables.

mod connection;
mod handshake;
mod list;
mod members;
mod pairs;
mod tcp;
#[cfg(test)]
mod tests;

pub use list::{Key, Machine, Machines};
pub(crate) use tcp::TcpCables;
