//! How a process learns where its fabric is, and which host it sits on.

use std::env;
use std::path::PathBuf;

use pioneer_protocol::HostId;

use crate::OpenError;

/// `pioneer run`'s own, then Hydra's, Open MPI's, PMIx's and Slurm's: the innermost launcher first.
const RANK_VARIABLES: [&str; 5] = [
    "PIONEER_RANK",
    "PMI_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];

pub(super) fn fabric() -> Result<PathBuf, OpenError> {
    let socket = env::var_os("PIONEER_FABRIC").filter(|socket| !socket.is_empty());
    socket.map(PathBuf::from).ok_or(OpenError::NoFabric)
}

/// Rank r sits on host r. A process that no launcher started is a job of one.
pub(super) fn host() -> Result<HostId, OpenError> {
    let found = RANK_VARIABLES
        .into_iter()
        .find_map(|variable| Some((variable, env::var_os(variable)?)));
    let Some((variable, value)) = found else {
        return Ok(HostId(0));
    };
    let value = value.to_string_lossy().into_owned();
    match value.trim().parse() {
        Ok(rank) => Ok(HostId(rank)),
        Err(_) => Err(OpenError::BadRank { variable, value }),
    }
}
