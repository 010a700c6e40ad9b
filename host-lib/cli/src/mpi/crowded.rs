//! MPICH's collectives when its ranks outnumber the cores.
//!
//! Each round of an algorithm then costs every rank a turn on a core, so few wide rounds are faster
//! than MPICH's many narrow ones. Reductions are left alone, since their order decides the last bit.

use std::num::NonZero;
use std::{env, thread};

use super::Mpi;

/// Beyond this many ranks, short messages between all pairs cost more than the rounds that they save.
const MOST_FLAT_RANKS: usize = 16;

const FLAT: &[(&str, &str)] = &[
    ("MPIR_CVAR_ALLTOALL_INTRA_ALGORITHM", "scattered"),
    ("MPIR_CVAR_BARRIER_INTRA_ALGORITHM", "k_dissemination"),
    ("MPIR_CVAR_BARRIER_DISSEM_KVAL", "8"),
    ("MPIR_CVAR_BCAST_INTRA_ALGORITHM", "tree"),
    ("MPIR_CVAR_BCAST_TREE_KVAL", "8"),
];

/// An all-to-all otherwise waits after every 32 peers.
const UNTHROTTLED: &[(&str, &str)] = &[("MPIR_CVAR_ALLTOALL_THROTTLE", "1024")];

impl Mpi {
    /// The launcher's options for `ranks` on this machine. They give way to the user's variables.
    pub(crate) fn crowded_arguments(&self, ranks: usize) -> Vec<&'static str> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        // An MPICH that lacks one of these algorithms would stop at its name.
        if ranks <= cores || !self.mentions("MPIR_CVAR_BARRIER_DISSEM_KVAL") {
            return Vec::new();
        }
        let settings = match ranks <= MOST_FLAT_RANKS {
            true => FLAT,
            false => UNTHROTTLED,
        };
        (settings.iter())
            .filter(|(name, _)| env::var_os(name).is_none())
            .flat_map(|&(name, value)| ["-genv", name, value])
            .collect()
    }
}
