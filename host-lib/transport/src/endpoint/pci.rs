//! Opens an endpoint on a PCI function.

use std::io;

use pioneer_protocol::HostId;
use pioneer_soft_nic::HostChoice;

use super::{Endpoint, environment};
use crate::OpenError;
use crate::device::boxed::DeviceBox;
use crate::device::pci::PciNic;
use crate::device::pci::vfio::Vfio;

impl Endpoint {
    /// `functions` are this machine's, with commas between them. Ranks take them in turn.
    pub(super) fn open_pci(
        functions: &str,
        host: HostId,
        choice: HostChoice,
    ) -> Result<Self, OpenError> {
        let functions: Vec<_> = functions.split(',').map(str::trim).collect();
        let function = functions[host.index() % functions.len()];
        let bus = match choice {
            HostChoice::Spawned => Err(io::Error::other(
                "a spawned process has none of its own; run this job without --nic pci",
            )),
            _ => Vfio::open(function),
        };
        let nic = bus.and_then(|bus| PciNic::open(bus, host, environment::ranks()));
        let nic = nic.map_err(|cause| OpenError::Pci {
            host,
            function: function.into(),
            cause,
        })?;
        Ok(Self::with_device(DeviceBox::new(nic)))
    }
}
