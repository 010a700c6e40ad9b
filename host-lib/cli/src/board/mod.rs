//! The subcommands that work on switch boards.

#[cfg(feature = "probe")]
mod chip;
pub(crate) mod discover;
pub(crate) mod flash;
pub(crate) mod logs;
mod plan;
#[cfg_attr(not(feature = "probe"), path = "no_probe.rs")]
pub(crate) mod probe;

use std::path::PathBuf;

use anyhow::Result;
use pioneer_rig::Image;

/// The image that `--image` names, or the default one.
fn open_image(path: Option<PathBuf>) -> Result<(PathBuf, Image)> {
    let path = path.map_or_else(Image::find, Ok)?;
    let image = Image::open(&path)?;
    Ok((path, image))
}
