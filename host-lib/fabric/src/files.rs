//! Reading the files that a fabric's owner already has, and writing our own.
//!
//! [`load`] tells a topology's format from its content. Every reader takes files as people save
//! them: in any common encoding, with any line ending, and amid a terminal's prompts and warnings.

use std::path::Path;

pub use pioneer_topology::files::{Error, LoadOptions, load, read_roots, to_toml};
use pioneer_topology::files::{Tables, torus};

use crate::progress::Meter;
use crate::routing::table::Table;
use crate::{Progress, Routes, Topology, TorusConfig};

/// Reads the forwarding tables of `topology`'s switches, as routes in one lane class.
///
/// Whatever the tables leave out, or hold in excess, is told in the routes' [`Routes::notes`].
///
/// # Errors
///
/// If the fabric's tables would be too large to hold, or the file cannot be read, holds no table,
/// is cut off or damaged, or names a switch that `topology` lacks.
pub fn read_tables(
    path: impl AsRef<Path>,
    topology: &Topology,
    progress: &mut dyn FnMut(Progress),
) -> Result<Routes, Error> {
    let path = path.as_ref();
    Table::check_size(topology).map_err(|cause| Error::in_file(path, cause))?;
    let mut meter = Meter::new(progress, "reading", topology.switches().len());
    let tables = Tables::read(path, topology, || meter.advance())?;
    let mut routes = Routes::empty(topology);
    for (switch, host, port) in tables.entries() {
        routes.set_port(switch, host, port);
    }
    routes.notes.extend(tables.notes);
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
