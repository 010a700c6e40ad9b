//! A torus as OpenSM's `torus-2QoS.conf` describes it.

use std::fmt;

pub(super) const AXES: [char; 3] = ['x', 'y', 'z'];

/// A torus's size and orientation. It displays as the text of a `torus-2QoS.conf`, which
/// [`read_torus_config`](crate::files::read_torus_config) reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TorusConfig {
    /// The switches in a ring along x, y and z. 1 leaves a dimension out.
    pub(crate) radices: [u32; 3],
    /// Whether each dimension is open, with no cables that wrap around.
    pub(crate) mesh: [bool; 3],
    /// Ways to tie the coordinates to switches. The first whose switches are all there is used.
    pub(crate) seeds: Vec<TorusSeed>,
    /// The most hosts on a switch, or cables between two, plus one. Only OpenSM needs it, and only
    /// past 16.
    pub(crate) portgroup_max_ports: Option<u32>,
}

/// One switch, and which of its neighbours lie in which direction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TorusSeed {
    /// Links that all start at the seed's switch.
    pub(crate) links: Vec<SeedLink>,
    /// Where the origin is, as seen from the seed's switch.
    pub(crate) datelines: [i32; 3],
}

/// A line such as `xp_link 0x200000 0x200001`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SeedLink {
    /// 0 for x, 1 for y, 2 for z.
    pub(crate) dimension: usize,
    /// Whether the coordinate rises along the link.
    pub(crate) positive: bool,
    /// The GUID of the seed's switch.
    pub(crate) from: u64,
    /// The GUID of its neighbour.
    pub(crate) to: u64,
}

impl fmt::Display for TorusConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("torus")?;
        for (radix, mesh) in self.radices.iter().zip(self.mesh) {
            write!(f, " {radix}{}", if mesh { "m" } else { "" })?;
        }
        writeln!(f)?;
        for (index, seed) in self.seeds.iter().enumerate() {
            if index > 0 {
                writeln!(f, "next_seed")?;
            }
            for link in &seed.links {
                let axis = AXES[link.dimension];
                let sign = if link.positive { 'p' } else { 'm' };
                writeln!(f, "{axis}{sign}_link {:#x} {:#x}", link.from, link.to)?;
            }
            for (axis, dateline) in AXES.iter().zip(seed.datelines).filter(|&(_, at)| at != 0) {
                writeln!(f, "{axis}_dateline {dateline}")?;
            }
        }
        match self.portgroup_max_ports {
            Some(ports) => writeln!(f, "portgroup_max_ports {ports}"),
            None => Ok(()),
        }
    }
}
