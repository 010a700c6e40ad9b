//! A torus's configuration, as programs hold it.

use std::fmt;

use pioneer_topology::files::torus::TorusFile;

/// A torus's size and orientation. It displays as the text of a `torus-2QoS.conf`, which
/// [`read_torus_config`](crate::files::read_torus_config) reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TorusConfig(pub(crate) TorusFile);

impl TorusConfig {
    /// Why OpenSM's torus-2QoS could not route with it, if it could not.
    #[doc(hidden)]
    pub fn unfit_for_opensm(&self) -> Option<&'static str> {
        if self.0.radices.iter().filter(|&&radix| radix > 1).count() < 2 {
            Some("it needs two or three dimensions, and this is a ring or a line")
        } else if self.0.seeds.is_empty() {
            Some("no switch has the cables along every dimension that a seed needs")
        } else {
            None
        }
    }
}

impl fmt::Display for TorusConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
