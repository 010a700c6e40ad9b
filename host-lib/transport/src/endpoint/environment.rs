//! How a process learns where its fabric is, and which host it sits on.

use std::env;
use std::path::PathBuf;

use pioneer_protocol::HostId;
use pioneer_soft_nic::HostChoice;

use crate::{Endpoint, OpenError};

/// The variables of each launcher, for the rank and for the size. A process inherits those of every
/// launcher around it, so the one that is usually innermost comes first: `pioneer run`'s own, Open
/// MPI's, those of Hydra and of Slurm's PMI-2, PMIx's, and Slurm's.
const LAUNCHERS: [(&str, Option<&str>); 5] = [
    ("PIONEER_RANK", Some("PIONEER_SIZE")),
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("PMI_RANK", Some("PMI_SIZE")),
    ("PMIX_RANK", None),
    ("SLURM_PROCID", Some("SLURM_NTASKS")),
];

/// The first of `variables` that is set, and its value.
fn first_of(mut variables: impl Iterator<Item = &'static str>) -> Option<(&'static str, String)> {
    variables.find_map(|variable| {
        let value = env::var_os(variable)?;
        Some((variable, value.to_string_lossy().into_owned()))
    })
}

fn rank() -> Option<(&'static str, String)> {
    first_of(LAUNCHERS.into_iter().map(|(rank, _)| rank))
}

/// The variable that says how many ranks the job has, and its value.
pub(crate) fn size() -> Option<(&'static str, String)> {
    first_of(LAUNCHERS.into_iter().filter_map(|(_, size)| size))
}

/// Whether the process may sit on another host than its rank's. `PIONEER_RANK` names a host.
pub(super) fn host_choice() -> HostChoice {
    let is_set = |variable| env::var_os(variable).is_some_and(|value| value != "0");
    if rank().is_some_and(|(variable, _)| variable == LAUNCHERS[0].0) {
        HostChoice::Exact
    } else if is_set("PMI_SPAWNED") || is_set("OMPI_PARENT_PORT") {
        HostChoice::Spawned
    } else {
        HostChoice::Preferred
    }
}

/// How many ranks the job has, or zero if its launcher does not say.
pub(super) fn ranks() -> u32 {
    let ranks = size().and_then(|(_, size)| size.trim().parse().ok());
    ranks.unwrap_or(0)
}

pub(super) fn fabric() -> Result<PathBuf, OpenError> {
    let socket = env::var_os("PIONEER_FABRIC").filter(|socket| !socket.is_empty());
    socket.map(PathBuf::from).ok_or(OpenError::NoFabric)
}

/// The addresses of this machine's PCI functions, if its ranks are to use those.
pub(super) fn pci_functions() -> Option<String> {
    let (_, functions) = first_of(["PIONEER_PCI"].into_iter())?;
    (!functions.is_empty()).then_some(functions)
}

/// Rank r sits on host r. A process that no launcher started is a job of one.
pub(super) fn host() -> Result<HostId, OpenError> {
    Ok(Endpoint::launched_host()?.unwrap_or(HostId(0)))
}

impl Endpoint {
    /// The host that a launcher has given this process. Only for `pioneer join`, which has to
    /// agree with the program that it starts. Fails if the launcher's variable is not a number.
    #[doc(hidden)]
    pub fn launched_host() -> Result<Option<HostId>, OpenError> {
        let Some((variable, value)) = rank() else {
            return Ok(None);
        };
        match value.trim().parse() {
            Ok(rank) => Ok(Some(HostId(rank))),
            Err(_) => Err(OpenError::BadRank { variable, value }),
        }
    }
}
