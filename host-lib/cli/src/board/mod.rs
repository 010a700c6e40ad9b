//! The subcommands that work on switch boards.

#[cfg(feature = "probe")]
mod chip;
pub(crate) mod discover;
pub(crate) mod emulate;
pub(crate) mod flash;
mod identity;
pub(crate) mod logs;
mod plan;
#[cfg_attr(not(feature = "probe"), path = "no_probe.rs")]
pub(crate) mod probe;
pub(crate) mod update;

use std::path::PathBuf;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use pioneer_rig::Image;

/// A bar of bytes on standard error, whose message is the stage.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:9} [{bar:30}] {bytes}/{total_bytes}");
    let style = style.expect("the template is valid").progress_chars("=> ");
    ProgressBar::no_length().with_style(style)
}

/// The image that `--image` names, or the default one.
fn open_image(path: Option<PathBuf>) -> Result<Image> {
    let path = path.map_or_else(Image::find, Ok)?;
    Ok(Image::open(&path)?)
}
