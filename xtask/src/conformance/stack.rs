//! The MPIs that the suites run under.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::setup::Mpi;
use crate::setup::other_mpis::{install_open_mpi_5, open_mpi_5};

#[derive(Clone, Copy)]
pub(super) enum Stack {
    Mpich,
    OpenMpi4,
    OpenMpi5,
}

impl Stack {
    pub(super) fn install(self) -> Result<()> {
        match self {
            Self::Mpich => Mpi::Mpich.install(),
            Self::OpenMpi4 => Mpi::OpenMpi.install(),
            Self::OpenMpi5 => install_open_mpi_5(),
        }
    }

    pub(super) fn launcher(self) -> PathBuf {
        match self {
            Self::Mpich => Mpi::Mpich.program("mpiexec"),
            Self::OpenMpi4 => Mpi::OpenMpi.program("mpiexec"),
            Self::OpenMpi5 => open_mpi_5().join("bin/mpiexec"),
        }
    }

    /// Its `libmpi`, as `dlopen` wants it.
    pub(super) fn library(self) -> PathBuf {
        match self {
            Self::Mpich => Mpi::Mpich.program("../lib/libmpi.so.12"),
            Self::OpenMpi4 => "libmpi.so.40".into(),
            Self::OpenMpi5 => open_mpi_5().join("lib/libmpi.so.40"),
        }
    }

    /// Adds the launcher to `command`, set to use libfabric's `tcp` on loopback as `pioneer run`
    /// has it use Pioneer.
    pub(super) fn launch_over_tcp(self, command: &mut Command) {
        const OFI: &str = "--mca pml cm --mca mtl ofi";
        let options = match self {
            Self::Mpich => [Mpi::Mpich.on_loopback(), "", ""],
            Self::OpenMpi4 => [
                Mpi::OpenMpi.on_loopback(),
                OFI,
                "--mca btl self --mca osc pt2pt",
            ],
            // That provider has no atomics, which would excuse every one-sided test.
            Self::OpenMpi5 => [
                "--allow-run-as-root --oversubscribe",
                OFI,
                "--mca btl self,tcp --mca btl_tcp_if_include lo --mca osc ^ucx",
            ],
        };
        command.arg(self.launcher());
        command.args(options.iter().flat_map(|words| words.split_whitespace()));
        let provider = match self {
            // It starts on that provider only through libfabric's own adapter.
            Self::OpenMpi5 => "tcp;ofi_rxm",
            Self::Mpich | Self::OpenMpi4 => "tcp",
        };
        command.env("OMPI_MCA_mtl_ofi_provider_include", provider);
        command.envs([("FI_PROVIDER", provider), ("FI_TCP_IFACE", "lo")]);
        command.envs([("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1")]);
    }
}
