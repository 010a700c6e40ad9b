//! How a process learns where its fabric is, and which host it sits on.

use std::env;
use std::path::PathBuf;

use pioneer_protocol::HostId;

use crate::{Endpoint, OpenError};

/// `pioneer run`'s own, then Hydra's, Open MPI's, PMIx's and Slurm's: the innermost launcher first.
const RANK_VARIABLES: [&str; 5] = [
    "PIONEER_RANK",
    "PMI_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];

const SIZE_VARIABLES: [&str; 4] = [
    "PIONEER_SIZE",
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "SLURM_NTASKS",
];

/// The first of `variables` that is set, and its value.
fn first_of(variables: &[&'static str]) -> Option<(&'static str, String)> {
    variables.iter().find_map(|&variable| {
        let value = env::var_os(variable)?;
        Some((variable, value.to_string_lossy().into_owned()))
    })
}

/// The variable that says how many ranks the job has, and its value.
pub(crate) fn size() -> Option<(&'static str, String)> {
    first_of(&SIZE_VARIABLES)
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

/// Rank r sits on host r. A process that no launcher started is a job of one.
pub(super) fn host() -> Result<HostId, OpenError> {
    Ok(Endpoint::launched_host()?.unwrap_or(HostId(0)))
}

impl Endpoint {
    /// The host that a launcher has given this process. Only for `pioneer join`, which has to
    /// agree with the program that it starts. Fails if the launcher's variable is not a number.
    #[doc(hidden)]
    pub fn launched_host() -> Result<Option<HostId>, OpenError> {
        let Some((variable, value)) = first_of(&RANK_VARIABLES) else {
            return Ok(None);
        };
        match value.trim().parse() {
            Ok(rank) => Ok(Some(HostId(rank))),
            Err(_) => Err(OpenError::BadRank { variable, value }),
        }
    }
}
