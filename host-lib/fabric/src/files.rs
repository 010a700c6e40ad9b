//! Reading the files that a fabric's owner already has, and writing our own.
//!
//! [`load`] tells a topology's format from its content. Every reader takes files as people save
//! them: in any common encoding, with any line ending, and amid a terminal's prompts and warnings.

use std::path::Path;

pub use pioneer_topology::files::{Error, LoadOptions, load, read_roots, to_toml};
use pioneer_topology::files::{RoutedLid, Tables, torus};

use crate::progress::Meter;
use crate::routing::lids::{Lid, lid_count};
use crate::routing::table::Table;
use crate::{Progress, Routes, Topology, TorusConfig};

/// Reads the forwarding tables of `topology`'s switches, as routes in one lane class.
///
/// Whatever the tables leave out, or hold in excess, is told in the routes' [`Routes::notes`].
/// [`check`](crate::check) reports tables for switches that are gone, or with foreign GUIDs.
///
/// # Errors
///
/// If the fabric's tables would be too large to hold, or the file cannot be read, holds no table,
/// or is cut off or damaged.
pub fn read_tables(
    path: impl AsRef<Path>,
    topology: &Topology,
    progress: &mut dyn FnMut(Progress),
) -> Result<Routes, Error> {
    let path = path.as_ref();
    Table::check_size(topology).map_err(|cause| Error::in_file(path, cause))?;
    let mut meter = Meter::new(progress, "reading", topology.switches().len());
    let tables = Tables::read(path, topology, || meter.advance())?;
    // A LID that the topology gives a host and the tables lack has no route.
    let owners = || tables.lids.chunk_by(|a, b| a.owner == b.owner);
    let count = |lids: &[RoutedLid]| lids.len().max(lid_count(topology, lids[0].owner).into());
    Table::check_entries(topology, owners().map(count).sum(), "LIDs")
        .map_err(|cause| Error::in_file(path, cause))?;
    let mut routes = Routes::empty(topology);
    for lids in owners() {
        for offset in 0..count(lids) {
            let lid = Lid {
                owner: lids[0].owner,
                offset: offset as u16,
            };
            routes.set_ports(
                lid,
                lids.get(offset)
                    .into_iter()
                    .flat_map(|&lid| tables.ports(lid)),
            );
        }
    }
    routes.notes.extend(tables.notes);
    routes.mismatches = tables.mismatches;
    Ok(routes)
}

/// Reads OpenSM's `torus-2QoS.conf`.
///
/// # Errors
///
/// If the file cannot be read, has a malformed line, or does not give the shape exactly once.
pub fn read_torus_config(path: impl AsRef<Path>) -> Result<TorusConfig, Error> {
    torus::read(path).map(TorusConfig)
}

/// As [`read_torus_config`], of `text` that came from inside the file `origin`.
#[doc(hidden)]
pub fn torus_config_from_text(origin: &Path, text: &str) -> Result<TorusConfig, Error> {
    torus::from_text(origin, text).map(TorusConfig)
}
