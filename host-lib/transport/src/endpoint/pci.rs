//! Opens an endpoint on a PCI function.

use pioneer_protocol::HostId;

use super::{Endpoint, environment};
use crate::OpenError;
use crate::device::boxed::DeviceBox;
use crate::device::pci::PciNic;
use crate::device::pci::vfio::Vfio;

impl Endpoint {
    /// `functions` are this machine's, with commas between them. Ranks take them in turn.
    pub(super) fn open_pci(functions: &str, host: HostId) -> Result<Self, OpenError> {
        let functions: Vec<_> = functions.split(',').map(str::trim).collect();
        let function = functions[host.index() % functions.len()];
        let nic =
            Vfio::open(function).and_then(|bus| PciNic::open(bus, host, environment::ranks()));
        let nic = nic.map_err(|cause| OpenError::Pci {
            host,
            function: function.into(),
            cause,
        })?;
        Ok(Self::with_device(DeviceBox::new(nic)))
    }
}
