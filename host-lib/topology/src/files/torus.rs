//! A torus as OpenSM's `torus-2QoS.conf` describes it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::error::Error;
use super::scan;
use super::text::{Line, Text};

/// The names of the dimensions.
pub const AXES: [char; 3] = ['x', 'y', 'z'];

/// A torus's size and orientation. It displays as the text of a `torus-2QoS.conf`, which
/// [`read`] reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TorusFile {
    /// The switches in a ring along x, y and z. 1 leaves a dimension out.
    pub radices: [u32; 3],
    /// Whether each dimension is open, with no cables that wrap around.
    pub mesh: [bool; 3],
    /// Ways to tie the coordinates to switches. The first whose switches are all there is used.
    pub seeds: Vec<TorusSeed>,
    /// The most hosts on a switch, or cables between two, plus one. Only OpenSM needs it, and only
    /// past 16.
    pub portgroup_max_ports: Option<u32>,
}

/// One switch, and which of its neighbours lie in which direction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TorusSeed {
    /// Links that all start at the seed's switch.
    pub links: Vec<SeedLink>,
    /// Where the origin is, as seen from the seed's switch.
    pub datelines: [i32; 3],
}

/// A line such as `xp_link 0x200000 0x200001`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SeedLink {
    /// 0 for x, 1 for y, 2 for z.
    pub dimension: usize,
    /// Whether the coordinate rises along the link.
    pub positive: bool,
    /// The GUID of the seed's switch.
    pub from: u64,
    /// The GUID of its neighbour.
    pub to: u64,
}

impl fmt::Display for TorusFile {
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

/// Reads OpenSM's `torus-2QoS.conf`.
///
/// # Errors
///
/// If the file cannot be read, has a malformed line, or does not give the shape exactly once.
pub fn read(path: impl AsRef<Path>) -> Result<TorusFile, Error> {
    parse(&Text::read(path.as_ref())?)
}

/// As [`read`], of `text` that came from inside the file `origin`.
pub fn from_text(origin: &Path, text: &str) -> Result<TorusFile, Error> {
    parse(&Text::embedded(origin, text))
}

fn parse(text: &Text) -> Result<TorusFile, Error> {
    let mut config = TorusFile::default();
    let mut seed = TorusSeed::default();
    let mut has_shape = false;
    for line in text.lines() {
        let words: Vec<_> = line.uncommented().split_whitespace().collect();
        let Some((&keyword, values)) = words.split_first() else {
            continue;
        };
        let dimension = "xyz".find(keyword.chars().next().unwrap_or_default());
        match (
            keyword,
            dimension.map(|dimension| (dimension, &keyword[1..])),
        ) {
            ("torus" | "mesh", _) if has_shape => {
                return Err(line.error("the shape is given twice"));
            }
            ("torus" | "mesh", _) => {
                shape(line, keyword == "mesh", values, &mut config)?;
                has_shape = true;
            }
            ("next_seed", _) => config.seeds.push(std::mem::take(&mut seed)),
            (_, Some((dimension, direction @ ("p_link" | "m_link")))) => {
                let guid = |at: usize| values.get(at).copied().and_then(scan::guid);
                let (from, to) = guid(0).zip(guid(1)).ok_or_else(|| {
                    line.error(format!("expected two switch GUIDs after {keyword}"))
                })?;
                seed.links.push(SeedLink {
                    dimension,
                    positive: direction == "p_link",
                    from,
                    to,
                });
            }
            (_, Some((dimension, "_dateline"))) => {
                seed.datelines[dimension] = number(line, keyword, values)?;
            }
            ("portgroup_max_ports", _) => {
                config.portgroup_max_ports = Some(number(line, keyword, values)?)
            }
            // These order OpenSM's balancing and size its log.
            ("port_order" | "max_changes", _) => {}
            // A prompt or a banner has other characters in its first word.
            _ if keyword.chars().all(|c| c.is_ascii_lowercase() || c == '_')
                && (keyword.contains('_') || dimension.is_some()) =>
            {
                return Err(line.error(format!("unknown keyword {keyword}")));
            }
            _ => {}
        }
    }
    if !has_shape {
        return Err(text.error("no shape found: expected a line such as `torus 4 4 2`"));
    }
    config.seeds.push(seed);
    config.seeds.retain(|seed| !seed.links.is_empty());
    Ok(config)
}

fn number<T: FromStr>(line: Line<'_>, keyword: &str, values: &[&str]) -> Result<T, Error> {
    let number = values.first().and_then(|value| value.parse().ok());
    number.ok_or_else(|| line.error(format!("expected a whole number after {keyword}")))
}

fn shape(
    line: Line<'_>,
    is_mesh: bool,
    values: &[&str],
    config: &mut TorusFile,
) -> Result<(), Error> {
    let malformed = || line.error("expected three sizes of at least 1, as in `torus 4 4M 1`");
    for dimension in 0..3 {
        let value = values.get(dimension).ok_or_else(malformed)?;
        let digits = value.strip_suffix(['m', 'M', 't', 'T']).unwrap_or(value);
        config.radices[dimension] = digits
            .parse()
            .ok()
            .filter(|&radix| radix > 0)
            .ok_or_else(malformed)?;
        config.mesh[dimension] =
            value.ends_with(['m', 'M']) || is_mesh && !value.ends_with(['t', 'T']);
    }
    Ok(())
}
