//! The limit on open files. A fabric needs one for each rank and for each pair that talks across
//! machines, so it takes all it may. Programs keep the user's limit, which `select` depends on.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static USERS_LIMIT: OnceLock<Option<u64>> = OnceLock::new();

/// The soft limit that this process was started with. `None` is no limit.
pub(super) fn users_limit() -> Option<u64> {
    *USERS_LIMIT.get_or_init(|| getrlimit(Resource::Nofile).current)
}

/// Raises the soft limit to the hard one.
pub(super) fn raise_limit() {
    users_limit();
    set_limit(getrlimit(Resource::Nofile).maximum);
}

pub(super) fn set_limit(current: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where this is forbidden the job may still fit, and running out is reported then.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
