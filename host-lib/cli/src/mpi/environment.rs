//! The variables that send an MPI's traffic through the provider.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use tracing::debug;

use super::Mpi;

/// If any of these is missing, a job runs but bypasses the fabric. They override the user's, since
/// a cluster's environment modules set the same variables for its own network.
const REQUIRED: &[(&str, &str)] = &[
    ("FI_PROVIDER", "pioneer"),
    ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_mtl_ofi_provider_include", "pioneer"),
];

/// These give way to the user's.
const DEFAULTS: &[(&str, &str)] = &[
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    // The provider already yields when ranks outnumber cores. A second yield doubles the cost.
    ("OMPI_MCA_mpi_yield_when_idle", "0"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    // Open MPI 5's launcher has the same setting, but will not start on loopback alone.
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    // Open MPI looks for ssh even when every rank is local, and stops if there is none.
    ("OMPI_MCA_plm", "isolated"),
];

/// Open MPI keeps its session files under these, so they go when the job's folder does.
const SCRATCH: &[&str] = &["OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"];

/// The variables for a job whose provider is in `folder` and whose fabric is at `socket`. They
/// suit either family, so a job whose MPI is not known works too.
pub(crate) fn environment(
    mpi: Option<&Mpi>,
    folder: &Path,
    socket: &Path,
) -> Vec<(&'static str, OsString)> {
    let owned = |&(name, value): &(&'static str, &str)| (name, OsString::from(value));
    // Open MPI 4 makes one-sided calls out of messages, and 5 out of libfabric's own.
    let one_sided = match mpi {
        Some(mpi) if mpi.is_open_mpi_4() => [("OMPI_MCA_btl", "self"), ("OMPI_MCA_osc", "pt2pt")],
        _ => [("OMPI_MCA_btl", "self,ofi"), ("OMPI_MCA_osc", "^ucx,sm")],
    };
    let defaults = (DEFAULTS.iter().chain(&one_sided).map(owned))
        .chain(SCRATCH.iter().map(|&name| (name, folder.into())))
        .filter(|(name, _)| env::var_os(name).is_none());
    (REQUIRED.iter().map(owned))
        .chain([
            ("FI_PROVIDER_PATH", folder.into()),
            ("PIONEER_FABRIC", socket.into()),
        ])
        .chain(defaults)
        .inspect(|(name, value)| debug!("setting {name}={}", value.display()))
        .collect()
}
