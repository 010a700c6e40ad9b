//! The Pioneer NIC as an emulated PCI function, which meets `docs/registers.md`.
//!
//! A [`Function`] has configuration space, registers, bus-master DMA and one MSI-X vector, and no
//! thread of its own. Its engine is the soft NIC's. [`serve`] gives it to a vfio-user client, such
//! as QEMU.
//!
//! It trusts the client, which stands for the IOMMU, and nothing that the driver writes.
//!
//! This crate serves the `pioneer` program.

#![deny(unsafe_code)]

mod config_space;
mod dma;
mod fault;
mod function;
mod layout;
#[allow(unsafe_code)]
mod queues;
mod server;

pub use dma::Permissions;
pub use function::Function;
pub use server::serve;
