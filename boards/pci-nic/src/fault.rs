//! What the fault registers hold.

use pioneer_protocol::pci::Fault;

/// A fault, and the address or offset that it concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FaultAt(pub(crate) Fault, pub(crate) u64);

pub(crate) type Result<T = ()> = std::result::Result<T, FaultAt>;

/// Fails with `fault` unless the condition `holds`.
pub(crate) fn ensure(holds: bool, fault: Fault, detail: u64) -> Result {
    holds.then_some(()).ok_or(FaultAt(fault, detail))
}
