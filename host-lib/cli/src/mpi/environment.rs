//! The variables that send an MPI's traffic through the provider.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use tracing::debug;

use super::Mpi;

/// If any of these is missing, a job runs but bypasses the fabric. They override the user's, since
/// a cluster's environment modules set the same variables for its own network.
const REQUIRED: &[(&str, &str)] = &[
    ("FI_PROVIDER", "pioneer"),
    ("I_MPI_FABRICS", "ofi"),
    ("I_MPI_OFI_PROVIDER", "pioneer"),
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

/// Open MPI 4 makes one-sided calls out of messages, with `pt2pt`. Its `sm` is there for shared
/// windows, and the provider's own component keeps it from the others.
const OPEN_MPI_4_WINDOWS: &[(&str, &str)] =
    &[("OMPI_MCA_btl", "self"), ("OMPI_MCA_osc", "^ucx,rdma")];
/// Open MPI 5 makes them out of libfabric's own, and its `sm` can be made the last choice.
const OPEN_MPI_5_WINDOWS: &[(&str, &str)] = &[
    ("OMPI_MCA_btl", "self,ofi"),
    ("OMPI_MCA_osc", "^ucx"),
    ("OMPI_MCA_osc_sm_priority", "0"),
];
/// These suit either version. They give up shared windows, lest `sm` take the others too.
const UNKNOWN_MPIS_WINDOWS: &[(&str, &str)] =
    &[("OMPI_MCA_btl", "self,ofi"), ("OMPI_MCA_osc", "^ucx,sm")];

/// What launchers tell their ranks. Slurm's own variables stay, since `srun` reads them.
const RANK_VARIABLES: &[&str] = &[
    "PIONEER_RANK",
    "PIONEER_SIZE",
    "PMI_RANK",
    "PMI_SIZE",
    "PMIX_RANK",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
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
    let is_open_mpi_4 = mpi.is_some_and(Mpi::is_open_mpi_4);
    let one_sided = match mpi {
        None => UNKNOWN_MPIS_WINDOWS,
        Some(_) if is_open_mpi_4 => OPEN_MPI_4_WINDOWS,
        Some(_) => OPEN_MPI_5_WINDOWS,
    };
    let defaults = (DEFAULTS.iter().chain(one_sided).map(owned))
        .chain(SCRATCH.iter().map(|&name| (name, folder.into())))
        .filter(|(name, _)| env::var_os(name).is_none());
    (REQUIRED.iter().map(owned))
        .chain([
            ("FI_PROVIDER_PATH", folder.into()),
            ("PIONEER_FABRIC", socket.into()),
        ])
        .chain(is_open_mpi_4.then(|| component_path(folder)))
        .chain(defaults)
        .inspect(|(name, value)| debug!("setting {name}={}", value.display()))
        .collect()
}

/// Where Open MPI 4 looks for components: in `folder`, and where it would have. It stops at the
/// first folder that does not exist.
fn component_path(folder: &Path) -> (&'static str, OsString) {
    const NAME: &str = "OMPI_MCA_mca_base_component_path";
    let usual = env::var_os(NAME).unwrap_or_else(|| "SYSTEM_DEFAULT:USER_DEFAULT".into());
    (NAME, [folder.into(), usual].join(":".as_ref()))
}

/// Keeps a command that starts a new job from handing on the rank that `pioneer` has in another.
pub(crate) fn forget_outer_launcher(command: &mut Command) {
    for name in RANK_VARIABLES {
        command.env_remove(name);
    }
}
