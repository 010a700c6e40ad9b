//! A topology from its name: a built-in shape, or a file whose content shows its format.

use std::path::{Path, PathBuf};

use super::error::Error;
use super::text::Text;
use super::{db_csv, ibdm, iblinkinfo, ibnetdiscover, link_list, net_dump, toml};
use crate::{Builtin, BuiltinError, Topology};

/// What [`load`] needs beyond a topology's name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The hosts on each switch of a built-in shape. A file places its own hosts.
    pub hosts_per_switch: Option<usize>,
    /// The hosts that the fabric must have. A built-in shape gets just enough on each switch.
    pub min_hosts: Option<usize>,
    /// More folders to search for the `.ibnl` chassis that a `.topo` file names.
    pub ibnl_dirs: Vec<PathBuf>,
}

/// Makes the topology that a user names: a built-in shape such as `torus:4x4x2`, the path of a
/// file, or `-` for standard input.
///
/// ```
/// use pioneer_topology::files::{LoadOptions, load};
///
/// assert_eq!(load("ring:5", &LoadOptions::default())?.switches().len(), 5);
/// # Ok::<(), pioneer_topology::files::Error>(())
/// ```
///
/// # Errors
///
/// If the shape is malformed or too large; if the file cannot be read, is in no known format or has
/// a mistake, whose line is named; or if the topology does not fit `options`.
pub fn load(name: impl AsRef<Path>, options: &LoadOptions) -> Result<Topology, Error> {
    let path = name.as_ref();
    let topology = match path.to_str() {
        Some(spec) if Builtin::is_spec(spec) && !path.exists() => build(spec.parse()?, options)?,
        _ if options.hosts_per_switch.is_some() => {
            let cause = "a file places its own hosts: --hosts-per-switch is for built-in shapes";
            return Err(Error::in_file(path, cause));
        }
        _ => read(&Text::read(path)?, options)?,
    };
    let hosts = topology.hosts().len();
    match options.min_hosts {
        Some(wanted) if wanted > hosts => Err(Error::in_file(
            path,
            format!("it has room for {hosts} hosts, not {wanted}"),
        )),
        _ => Ok(topology),
    }
}

/// Reads what [`to_toml`](super::to_toml) wrote. Errors name `origin` as the file.
///
/// # Errors
///
/// If `text` is not a topology in that format.
pub fn from_toml(origin: &Path, text: &str) -> Result<Topology, Error> {
    toml::read(&Text::embedded(origin, text))
}

fn build(shape: Builtin, options: &LoadOptions) -> Result<Topology, BuiltinError> {
    shape.build(match (options.hosts_per_switch, options.min_hosts) {
        (None, Some(hosts)) => Some(shape.hosts_per_switch_for(hosts)?),
        (given, _) => given,
    })
}

/// The first line that only one format could hold decides.
fn read(text: &Text, options: &LoadOptions) -> Result<Topology, Error> {
    for line in text.lines() {
        if ibnetdiscover::recognises(line.text) {
            return ibnetdiscover::read(text);
        } else if let Some(list) = link_list::Format::of(line.text) {
            return link_list::read(text, list);
        } else if iblinkinfo::recognises(line.text) {
            return iblinkinfo::read(text);
        } else if net_dump::recognises(line.text) {
            return net_dump::read(text);
        } else if db_csv::recognises(line.text) {
            return db_csv::read(text);
        } else if ibdm::recognises(line.text) {
            return ibdm::read(text, &options.ibnl_dirs);
        } else if toml::recognises(line.text) {
            return toml::read(text);
        } else if let Some(what) = other_kind_of_file(line.text) {
            return Err(line.error(format!("this is {what}, not a topology")));
        }
    }
    Err(text.error(match text.lines().next() {
        None => "the file is empty",
        Some(_) => {
            "no topology found: expected the output of ibnetdiscover or iblinkinfo, ibdiagnet2's \
             net_dump or db_csv, an ibsim net, an IBDM .topo file, OpenSM's subnet.lst or \
             Pioneer's TOML"
        }
    }))
}

fn other_kind_of_file(line: &str) -> Option<&'static str> {
    match line.split_whitespace().next()? {
        "Unicast" | "dump_ucast_routes:" => Some("a dump of forwarding tables (for --lfts)"),
        "SYSTEM" | "TOPSYSTEM" => Some("an .ibnl chassis (for a .topo file to name)"),
        "xp_link" | "yp_link" | "zp_link" => Some("a torus-2QoS.conf (for --torus-config)"),
        _ => None,
    }
}
