//! A torus's configuration, as programs hold it.

use std::fmt;

use pioneer_topology::files::torus::TorusFile;

/// A torus's size and orientation. It displays as the text of a `torus-2QoS.conf`, which
/// [`read_torus_config`](crate::files::read_torus_config) reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TorusConfig(pub(crate) TorusFile);

impl fmt::Display for TorusConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
