//! Finding and parsing `.ibnl` files, each of which describes the boards of one type of system.
//!
//! ```text
//! SYSTEM LEAF,LEAF:4x
//! NODE SW 24 MT47396 U1
//!     1 -> P1
//! TOPSYSTEM Rack
//! SUBSYSTEM LEAF leaf1
//!     P1 -> L1/P1
//! ```

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use super::arrow::Arrow;
use crate::files::error::Error;
use crate::files::netlist::Kind;
use crate::files::text::{Line, Text};

/// The largest real one is under 1 MiB, and parsing takes 30 times the size.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Where packages of ibutils put a folder `ibdm<version>/ibnl`.
const INSTALL_PREFIXES: [&str; 6] = [
    "/usr/lib",
    "/usr/lib64",
    "/usr/share",
    "/usr/local/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
];

/// A `SYSTEM` or the `TOPSYSTEM`.
pub(super) struct Board<'a> {
    pub(super) names: Vec<&'a str>,
    pub(super) parts: Vec<Part<'a>>,
}

/// A chip or a smaller board, and the wires that leave it.
pub(super) struct Part<'a> {
    pub(super) line: Line<'a>,
    pub(super) name: &'a str,
    pub(super) design: Design<'a>,
    pub(super) wires: Vec<(Line<'a>, Arrow<'a>)>,
}

#[derive(Clone, Copy)]
pub(super) enum Design<'a> {
    Chip { kind: Kind, ports: u8 },
    Board(&'a str),
}

/// The files that ibutils installs. They are megabytes, so they are read only if the user's own
/// folders lack a type.
static INSTALLED: LazyLock<Index> = LazyLock::new(|| {
    let is_ibdm = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"ibdm"))
    };
    let packages = INSTALL_PREFIXES
        .iter()
        .flat_map(|prefix| entries(Path::new(prefix)));
    Index::read(
        packages
            .filter(is_ibdm)
            .map(|path| path.join("ibnl"))
            .collect(),
    )
});

/// Every `.ibnl` file in reach. Only those that a topology names are parsed, so a broken one
/// harms no other.
pub(super) struct Library {
    /// The user's own folders, which come before the installed ones.
    own: Index,
}

impl Library {
    pub(super) fn open(topology: &Path, ibnl_dirs: &[PathBuf]) -> Self {
        let beside = topology
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        let mut folders = vec![beside.unwrap_or(Path::new(".")).to_owned()];
        folders.extend_from_slice(ibnl_dirs);
        folders.extend(
            env::var_os("IBDM_IBNL_PATH")
                .iter()
                .flat_map(env::split_paths),
        );
        Self {
            own: Index::read(folders),
        }
    }

    pub(super) fn has(&self, model: &str) -> bool {
        self.file(model).is_some()
    }

    pub(super) fn are_aliases(&self, a: &str, b: &str) -> bool {
        a == b || (self.file(a).zip(self.file(b))).is_some_and(|(a, b)| std::ptr::eq(a, b))
    }

    /// The boards in the file that describes `model`, which `line` of a topology asks for.
    pub(super) fn boards(&self, model: &str, line: Line<'_>) -> Result<Vec<Board<'_>>, Error> {
        if let Some(file) = self.file(model) {
            return parse(file);
        }
        let indexes = [&self.own, &INSTALLED];
        if let Some(error) = indexes
            .iter()
            .find_map(|index| index.unusable.get(Path::new(model)))
        {
            return Err(error.clone());
        }
        let folders = indexes.iter().flat_map(|index| &index.folders);
        let folders: Vec<_> = folders.map(|folder| folder.to_string_lossy()).collect();
        Err(line.error(format!(
            "no .ibnl file describes the chassis {model} (looked in {}); name its folder with \
             --ibnl-dir, or install ibutils",
            folders.join(", ")
        )))
    }

    fn file(&self, model: &str) -> Option<&Text> {
        self.own.file(model).or_else(|| INSTALLED.file(model))
    }
}

/// The `.ibnl` files of some folders.
#[derive(Default)]
struct Index {
    folders: Vec<PathBuf>,
    files: Vec<Text>,
    by_model: HashMap<String, usize>,
    /// Why a file cannot be used, by the stem of its name.
    unusable: HashMap<PathBuf, Error>,
}

impl Index {
    fn read(folders: Vec<PathBuf>) -> Self {
        let mut index = Self::default();
        let is_ibnl = |path: &PathBuf| {
            path.extension()
                .is_some_and(|ending| ending.eq_ignore_ascii_case("ibnl"))
                && path.is_file()
        };
        for path in folders
            .iter()
            .flat_map(|folder| entries(folder))
            .filter(is_ibnl)
        {
            match Text::read_at_most(&path, MAX_FILE_BYTES)
                .and_then(|text| Ok((models(&text)?, text)))
            {
                Ok((models, text)) => {
                    for model in models {
                        index.by_model.entry(model).or_insert(index.files.len());
                    }
                    index.files.push(text);
                }
                Err(error) => {
                    let stem = path.file_stem().unwrap_or_default();
                    index.unusable.insert(stem.into(), error);
                }
            }
        }
        Self { folders, ..index }
    }

    fn file(&self, model: &str) -> Option<&Text> {
        Some(&self.files[*self.by_model.get(model)?])
    }
}

/// A folder's entries in a fixed order; none if it cannot be read.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn models(text: &Text) -> Result<Vec<String>, Error> {
    let list = text
        .lines()
        .find_map(|line| line.uncommented().strip_prefix("TOPSYSTEM"));
    let list = list.ok_or_else(|| text.error("there is no TOPSYSTEM; is the file cut off?"))?;
    Ok(names(list).into_iter().map(str::to_owned).collect())
}

fn names(list: &str) -> Vec<&str> {
    list.split(',').map(str::trim).collect()
}

fn parse(text: &Text) -> Result<Vec<Board<'_>>, Error> {
    let mut boards: Vec<Board<'_>> = Vec::new();
    for line in text.lines() {
        let code = line.uncommented();
        let damaged = |form| line.error(format!("the line is cut off or damaged: expected {form}"));
        let words: Vec<_> = code.split_whitespace().collect();
        let (name, design) = match words[..] {
            ["NODE", kind, ports, _device, name] => {
                let kind = match kind {
                    "SW" => Kind::Switch,
                    "CA" | "HCA" => Kind::Adapter,
                    _ => return Err(damaged("SW or CA after NODE")),
                };
                let ports = ports.parse().map_err(|_| damaged("up to 255 ports"))?;
                (name, Design::Chip { kind, ports })
            }
            ["NODE", ..] => return Err(damaged("NODE SW|CA PORTS DEVICE NAME")),
            ["SUBSYSTEM", board, name] => (name, Design::Board(board)),
            ["SUBSYSTEM", ..] => return Err(damaged("SUBSYSTEM BOARD NAME")),
            _ => {
                if let Some(list) = code
                    .strip_prefix("TOPSYSTEM")
                    .or(code.strip_prefix("SYSTEM"))
                {
                    boards.push(Board {
                        names: names(list),
                        parts: Vec::new(),
                    });
                } else if let Some(arrow) = Arrow::parse(code) {
                    if !matches!(arrow.to.len(), 1 | 2) {
                        return Err(damaged("PORT -> CONNECTOR or PORT -> PART PORT"));
                    }
                    let part = boards.last_mut().and_then(|board| board.parts.last_mut());
                    let orphan = || line.error("a wire comes before any NODE or SUBSYSTEM");
                    part.ok_or_else(orphan)?.wires.push((line, arrow));
                }
                continue;
            }
        };
        let board = boards
            .last_mut()
            .ok_or_else(|| line.error("a part comes before any SYSTEM"))?;
        board.parts.push(Part {
            line,
            name,
            design,
            wires: Vec::new(),
        });
    }
    Ok(boards)
}
